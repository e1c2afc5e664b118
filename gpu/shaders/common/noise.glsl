// The seed law of core/seed_law.hpp and reference/noise.hpp.
#ifndef EGG_NOISE_GLSL
#define EGG_NOISE_GLSL

#include "fixed_point.glsl"

const uint factor_a = 0;
const uint factor_b = 1;

/// A `noise_spec` in registers, with sizes of 32 bits.
struct loaded_spec {
  uint64_t stream;
  uint kind;
  uint rank;
  uint b_size;
  int multiplier;
  int shift;
};

/// Unperturbed members have the rank 0.
loaded_spec spec_of(noise_source source) {
  if (source.spec == 0) return loaded_spec(0UL, noise_kind_sign, 0U, 0U, 0, 0);
  noise_spec_at spec = noise_spec_at(source.spec);
  return loaded_spec(spec.stream, uint(spec.kind), uint(spec.rank), uint(spec.b_size),
                     spec.multiplier, spec.shift);
}

uint64_t mix_in(uint64_t state, uint64_t field) {
  uint64_t bits = state ^ ((field + 1) * 0x9e3779b97f4a7c15UL);
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9UL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebUL;
  return bits ^ (bits >> 31);
}

uint fold(uint bits) { return bits ^ (bits >> 16); }

struct pair_noise {
  uint kind;
  uint low;
  uint high;
};

pair_noise noise_of(uint kind, uint64_t stream, uint64_t pair) {
  const uint64_t key = mix_in(stream, pair);
  return pair_noise(kind, fold(uint(key)), uint(key >> 32));
}

uint noise_word(pair_noise noise, uint side, uint term, uint index) {
  const uint spread = fold((((2 * term + side) << 24) + index) * 0x9e3779b9U);
  const uint bits = ((spread ^ noise.low) * 0x85ebca6bU) ^ noise.high;
  return fold((bits ^ (bits >> 13)) * 0xc2b2ae35U);
}

/// Each half of a word has its first element in its top bit.
int sign_in(uint word, uint element) { return 1 - 2 * int((word >> ((element % 32) ^ 15)) & 1); }

int graded_in(uint kind, uint word, uint element) {
  const int bits = half_in(word, element % 2);
  if (kind == noise_kind_uniform) return (bits * 28 + (1 << 14)) >> 15;
  return (bits & 31) + ((bits >> 5) & 31) + ((bits >> 10) & 31) + (bits >> 15) - 46;
}

int noise_element(pair_noise noise, uint side, uint term, uint element) {
  const uint word =
      noise_word(noise, side, term, element >> (noise.kind == noise_kind_sign ? 5 : 1));
  return noise.kind == noise_kind_sign ? sign_in(word, element)
                                       : graded_in(noise.kind, word, element);
}

/// Sixteen elements, from a multiple of 16.
void noise_unit(pair_noise noise, uint side, uint term, uint first, out int values[unit]) {
  if (noise.kind == noise_kind_sign) {
    const uint word = noise_word(noise, side, term, first / 32) >> (first % 32);
    UNROLLED(i, unit) values[i] = sign_in(word, i);
    return;
  }
  UNROLLED(i, unit / 2) {
    const uint word = noise_word(noise, side, term, first / 2 + i);
    values[2 * i] = graded_in(noise.kind, word, 0);
    values[2 * i + 1] = graded_in(noise.kind, word, 1);
  }
}

void store_factor(pair_noise noise, uint side, uint rank, uint first, uint size, address to) {
  for (uint r = 0; r < rank; ++r) {
    int values[unit];
    noise_unit(noise, side, r, first, values);
    store_bytes(row_of(to, size, r), values);
  }
}

/// clip(value + ((factor · term) >> shift)).
void store_perturbed(address to, uvec4 values, int terms[unit], int factor, int shift) {
  UNROLLED(i, unit) terms[i] = clip8(byte_of(values, i) + ((terms[i] * factor) >> shift));
  store_bytes(to, terms);
}

#endif
