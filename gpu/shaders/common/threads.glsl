// What every shader starts with: its task, a thread's place, and memory by address.
#ifndef EGG_THREADS_GLSL
#define EGG_THREADS_GLSL

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#ifdef PACKED_DOT
#extension GL_EXT_spirv_intrinsics : require
#endif

#define address uint64_t
// Leaves no loop, so that arrays stay in registers.
#define UNROLLED(i, count) [[unroll]] for (uint i = 0; i < count; ++i)

// The build generates this from the tasks in gpu/kernels/, and defines TASK_FIELDS for each shader.
#include "tasks.glsl"

layout(std430, binding = 1) uniform arguments{TASK_FIELDS} task;

const uint group_threads = 256;
const uint unit = 16;

layout(local_size_x = group_threads) in;

layout(push_constant) uniform dispatch_arguments {
  address tables;
  address alarm;
  uint first_group;
  uint alarm_code;
}
dispatch;

uint thread_index() { return gl_LocalInvocationIndex; }
uint group_index() { return dispatch.first_group + gl_WorkGroupID.x; }
uint global_thread() { return group_index() * group_threads + thread_index(); }

uint ceil_div(uint value, uint divisor) { return (value + divisor - 1) / divisor; }
uint whole_units(uint size) { return ceil_div(size, unit) * unit; }

/// A thread's number as two coordinates.
struct place {
  uint row;
  uint col;
};

place split_index(uint index, uint cols) { return place(index / cols, index % cols); }

/// The row of this thread's unit, and its first feature.
place unit_place(uint features) {
  const place at = split_index(global_thread(), ceil_div(features, unit));
  return place(at.row, at.col * unit);
}

/// The address of a row, where the values are bytes.
address row_of(strided rows, uint index) { return rows.data + rows.stride * index; }
address row_of(address data, uint stride, uint index) { return data + uint64_t(stride) * index; }

layout(buffer_reference, buffer_reference_align = 1) buffer byte_at { int8_t value; };
layout(buffer_reference, buffer_reference_align = 2) buffer half_at { int16_t value; };
layout(buffer_reference, buffer_reference_align = 4) buffer word_at { uint value; };
layout(buffer_reference, buffer_reference_align = 8) buffer long_at { int64_t value; };
layout(buffer_reference, buffer_reference_align = 16) buffer unit_at { uvec4 value; };
layout(buffer_reference, buffer_reference_align = 8) buffer halves_at {
  uint low;
  uint high;
};

// An index counts values of the size that is moved.
int load_byte(address from, uint index) { return int(byte_at(from + index).value); }
int load_half(address from, uint index) { return int(half_at(from + 2UL * index).value); }
uint load_word(address from, uint index) { return word_at(from + 4UL * index).value; }
int load_int(address from, uint index) { return int(load_word(from, index)); }
int64_t load_long(address from, uint index) { return long_at(from + 8UL * index).value; }
uvec4 load_unit(address from) { return unit_at(from).value; }

void store_byte(address to, uint index, int value) { byte_at(to + index).value = int8_t(value); }
void store_half(address to, uint index, int value) {
  half_at(to + 2UL * index).value = int16_t(value);
}
void store_word(address to, uint index, uint value) { word_at(to + 4UL * index).value = value; }
void store_int(address to, uint index, int value) { store_word(to, index, uint(value)); }
void store_long(address to, uint index, int64_t value) { long_at(to + 8UL * index).value = value; }
void store_unit(address to, uvec4 value) { unit_at(to).value = value; }

/// Returns the sum before.
uint atomic_add_word(address to, uint index, uint term) {
  word_at sum = word_at(to + 4UL * index);
  return atomicAdd(sum.value, term);
}

/// Metal has no 64-bit atomic sum. Whoever wraps the low word carries, so any order is exact.
void atomic_add(address to, uint index, int64_t term) {
  halves_at sum = halves_at(to + 8UL * index);
  const uint low = uint(term);
  const uint before = atomicAdd(sum.low, low);
  const uint high = uint(term >> 32) + (before + low < low ? 1U : 0U);
  if (high != 0) atomicAdd(sum.high, high);
}

int byte_in(uint word, uint index) { return int(word << (24 - 8 * index)) >> 24; }
int half_in(uint word, uint index) { return int(word << (16 - 16 * index)) >> 16; }
int byte_of(uvec4 words, uint index) { return byte_in(words[index / 4], index % 4); }

uint low_bytes(int first, int second, int third, int fourth) {
  return (uint(first) & 255) | (uint(second) & 255) << 8 | (uint(third) & 255) << 16 |
         uint(fourth) << 24;
}

void store_bytes(address to, int values[unit]) {
  uvec4 words = uvec4(0);
  UNROLLED(i, 4) {
    words[i] = low_bytes(values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]);
  }
  store_unit(to, words);
}

void load_halves(address from, out int values[unit]) {
  UNROLLED(part, 2) {
    const uvec4 words = load_unit(from + part * unit);
    UNROLLED(i, 8) values[8 * part + i] = half_in(words[i / 2], i % 2);
  }
}

void store_halves(address to, int values[unit]) {
  UNROLLED(part, 2) {
    uvec4 words = uvec4(0);
    UNROLLED(i, 4) {
      words[i] = (uint(values[8 * part + 2 * i]) & 0xffff) | uint(values[8 * part + 2 * i + 1])
                                                                 << 16;
    }
    store_unit(to + part * unit, words);
  }
}

#ifdef PACKED_DOT
// OpSDot, with the capabilities DotProductInput4x8BitPacked and DotProduct. The format is 0.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6018, 6019 ],
                  id = 4450) int packed_dot(uint first, uint second, spirv_literal int format);

int dot_bytes(uint first, uint second) { return packed_dot(first, second, 0); }
#else
int dot_bytes(uint first, uint second) {
  return byte_in(first, 0) * byte_in(second, 0) + byte_in(first, 1) * byte_in(second, 1) +
         byte_in(first, 2) * byte_in(second, 2) + byte_in(first, 3) * byte_in(second, 3);
}
#endif

int dot_units(uvec4 first, uvec4 second, int sum) {
  UNROLLED(i, 4) sum += dot_bytes(first[i], second[i]);
  return sum;
}

/// A shader's own work.
void run();

// Mesa's llvmpipe gives a thread 65,535 rounds for all its loops, and then silently ends each loop
// after one. So a last loop of several rounds shows whether all before it were whole.
void main() {
  run();
  if (dispatch.alarm == 0) return;
  // It takes the bits one by one, which no compiler can work out beforehand.
  const uint bits = dispatch.alarm_code | 6;
  uint seen = 0;
  for (uint rest = bits; rest != 0; rest &= rest - 1) seen += rest & ~(rest - 1);
  if (seen != bits) store_word(dispatch.alarm, 0, dispatch.alarm_code);
}

#endif
