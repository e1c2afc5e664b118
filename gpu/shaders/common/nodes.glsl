// The rules of reference/nodes.hpp and reference/rivals.hpp.
#ifndef EGG_NODES_GLSL
#define EGG_NODES_GLSL

#include "noise.glsl"

const uint rival_count = 4;
const uint sampled_classes = 5;

/// An example's row among all of a block's.
uint example_row(example_shape shape, uint example) {
  return example / shape.count * shape.members + example % shape.count;
}

/// A member's record of rivals. Its entries are a block's members apart.
address record_at(address records, place at, uint members) {
  return row_of(records, 4 * (sampled_classes + 1) * members, at.row) + 4 * at.col;
}

/// A member's random word, some positions and draws after those of the `node_noise`.
uint node_word(address noise, place at, uint draw, uint index) {
  node_noise_at first = node_noise_at(noise);
  const uint64_t key = (((first.position + at.row) * 256 + first.draw + draw) << 20) + index;
  return noise_word(noise_of(noise_kind_sign, first.stream, key), 0, 0,
                    uint(first.first_member) + at.col);
}

/// Its signs for the unit of outputs from `first`, for `sign_in`.
uint node_signs(address noise, place at, uint draw, uint first) {
  return node_word(noise, at, draw, first / 32) >> (first % 32);
}

int rival_term(int rise) {
  const int f = rise & 255;
  return (32768 + (f * (22777 + (f * (7412 + (f * 2579 >> 8)) >> 8)) >> 8)) << ((rise >> 8) + 4);
}

int rival_gain(int total, uint share_word) {
  const int ratio = (32768 + (((total >> 6) - 32768) * int(share_word & 0xffff) >> 12)) << 4;
  const int exponent = clamp(findMSB(uint(ratio)) - 15, 0, 7);
  const int t = (ratio >> exponent) - 32768;
  const int slope = 23560 - (t * (11054 - (t * (5210 - (t * 1332 >> 15)) >> 15)) >> 15);
  return (4 - exponent) * 16384 - (t * slope >> 15);
}

#endif
