// The rules of core/fixed_point.hpp and core/tables.hpp, which give their bounds.
#ifndef EGG_FIXED_POINT_GLSL
#define EGG_FIXED_POINT_GLSL

#include "threads.glsl"

const int int8_limit = 127;
const int q16_one = 65536;
const int softmax_top_bits = 25;

int clip8(int value) { return clamp(value, -int8_limit, int8_limit); }
int saturate16(int value) { return clamp(value, -32768, 32767); }
int from_q23(int value) { return clip8((value + (1 << 22)) >> 23); }

int64_t clip(int64_t value, int64_t limit) {
  return value > limit ? limit : value < -limit ? -limit : value;
}

int multiply_rounded(int value, scale divisor) {
  return (saturate16(value) * divisor.multiplier + (1 << 14)) >> 15;
}

int rescale(int sum, scale divisor) { return multiply_rounded(sum >> divisor.shift, divisor); }

// The host's own tables, as `shader_tables` lays them out.
int log2_table(int index) { return load_int(dispatch.tables, uint(index)); }
int reciprocal_root_table(uint index) { return load_int(dispatch.tables, 257 + index); }
int gelu(int value) { return load_int(dispatch.tables, uint(513 + int8_limit + value)); }

uint softmax_term(int below_top) {
  return load_word(dispatch.tables, 768 + (uint(below_top) & 15)) >> min(below_top >> 4, 31);
}

/// The total is 2²⁴ or more.
int loss_from_terms(uint64_t total, int below_top) {
  const int exponent = 16 + findMSB(uint(total >> 16));
  const int fraction = int(total >> (exponent - 16)) & 0xffff;
  const int below = log2_table(fraction >> 8);
  const int rise = ((log2_table((fraction >> 8) + 1) - below) * (fraction & 255)) >> 8;
  return (exponent - softmax_top_bits) * q16_one + below + rise + below_top * (q16_one / 16);
}

int64_t divide_by_root(int64_t value, uint square) {
  const int half_shift = (findMSB(square) - 6) / 2;
  return (value * reciprocal_root_table(square >> (2 * half_shift))) >> (12 + half_shift);
}

/// The gates of reference/gru.hpp.
int gated_state(int forget, int state) { return clip8(((forget + int8_limit) * state) >> 8); }
int blended_state(int forget, int candidate, int state) {
  return clip8(state + (((forget + int8_limit) * (candidate - state)) >> 8));
}

#endif
