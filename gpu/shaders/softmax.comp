#version 460
// The loss of reference/loss.hpp, one slice of the classes at a time.

#include "common/fixed_point.glsl"
#include "common/lanes.glsl"
#include "common/threads.glsl"

layout(constant_id = 0) const uint logit_bytes = 1;

TASK {
  row_shape shape;
  strided logits;
  uint64_t first_class;
  uint64_t classes;
  uint64_t all_classes;
  address targets;
  address slices;
  address losses;
  address row_losses;
}
task;

const uint class_slice = 1024;

int logit_at(uint row, uint index) {
  const address logits = task.logits.data + task.logits.stride * logit_bytes * row;
  return logit_bytes == 1 ? load_byte(logits, index) : load_half(logits, index);
}

/// A `slice_terms`: its total is long 0, its top half 4, and its target's logit half 5.
address terms_of(uint slice, uint row) {
  return task.slices + 16 * (task.shape.rows * slice + row);
}

/// The total is 2²⁴ or more.
int loss_from_terms(uint64_t total, int below_top) {
  const int exponent = 16 + findMSB(uint(total >> 16));
  const int fraction = int(total >> (exponent - 16)) & 0xffff;
  const int below = log2_table(fraction >> 8);
  const int rise = ((log2_table((fraction >> 8) + 1) - below) * (fraction & 255)) >> 8;
  return (exponent - softmax_top_bits) * q16_one + below + rise + below_top * (q16_one / 16);
}

int loss_from_slices(uint count, uint row, uint target) {
  int top = -32768;
  for (uint i = 0; i < count; ++i) top = max(top, load_half(terms_of(i, row), 4));
  uint64_t total = 0;
  for (uint i = 0; i < count; ++i) {
    const address terms = terms_of(i, row);
    total += (uint64_t(load_long(terms, 0)) * softmax_term(top - load_half(terms, 4))) >>
             softmax_top_bits;
  }
  return loss_from_terms(total, top - load_half(terms_of(target / class_slice, row), 5));
}

void run() {
  const row_lanes lanes = lanes_of_row(task.shape.rows, task.shape.features);
  const uint count = lanes.features > 0 ? uint(task.classes) : 0U;
  int top = -32768;
  for (uint i = lanes.index; i < count; i += lanes.count) top = max(top, logit_at(lanes.row, i));
  top = lane_max(lanes, top);
  uint64_t own = 0;
  for (uint i = lanes.index; i < count; i += lanes.count)
    own += softmax_term(top - logit_at(lanes.row, i));
  // A total is at most 2¹⁸ · 2²⁵.
  const uint64_t upper = uint(lane_sum(lanes, int(own >> 20)));
  const uint64_t total = (upper << 20) + uint(lane_sum(lanes, int(own) & 0xfffff));
  if (!is_first_lane(lanes)) return;

  const uint target = load_word(task.targets, lanes.row);
  const uint index = target - uint(task.first_class);  // wraps before the first
  const int logit = index < count ? logit_at(lanes.row, index) : 0;
  if (task.row_losses != 0) {
    store_int(task.row_losses, lanes.row, index < count ? loss_from_terms(total, top - logit) : -1);
    return;
  }
  const uint slice = uint(task.first_class) / class_slice;
  const address terms = terms_of(slice, lanes.row);
  store_long(terms, 0, int64_t(total));
  store_half(terms, 4, top);
  store_half(terms, 5, logit);
  if (task.first_class + count < task.all_classes) return;
  atomic_add(task.losses, lanes.row % task.shape.members,
             loss_from_slices(slice + 1, lanes.row, target));
}
