#version 460
// The loss of reference/loss.hpp, one slice of the classes at a time.

#include "common/fixed_point.glsl"
#include "common/lanes.glsl"
#include "common/threads.glsl"

layout(constant_id = 0) const uint logit_bytes = 1;

const uint class_slice = 1024;

int logit_at(uint row, uint index) {
  const address logits = task.logits.data + task.logits.stride * logit_bytes * row;
  return logit_bytes == 1 ? load_byte(logits, index) : load_half(logits, index);
}

address terms_of(uint slice, uint row) {
  return task.slices + slice_terms_size * (task.shape.rows * slice + row);
}

int loss_from_slices(uint count, uint row, uint target) {
  int top = -32768;
  for (uint i = 0; i < count; ++i) top = max(top, int(slice_terms_at(terms_of(i, row)).top));
  uint64_t total = 0;
  for (uint i = 0; i < count; ++i) {
    slice_terms_at terms = slice_terms_at(terms_of(i, row));
    total += (terms.total * softmax_term(top - int(terms.top))) >> softmax_top_bits;
  }
  return loss_from_terms(total,
                         top - int(slice_terms_at(terms_of(target / class_slice, row)).target));
}

void run() {
  const row_lanes lanes = lanes_of_row(task.shape.rows, task.shape.features);
  const uint count = lanes.features > 0 ? uint(task.classes.count) : 0U;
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
  const uint index = target - uint(task.classes.first);  // wraps before the first
  const int logit = index < count ? logit_at(lanes.row, index) : 0;
  if (task.row_losses != 0) {
    store_int(task.row_losses, lanes.row, index < count ? loss_from_terms(total, top - logit) : -1);
    return;
  }
  const uint slice = uint(task.classes.first) / class_slice;
  slice_terms_at terms = slice_terms_at(terms_of(slice, lanes.row));
  terms.total = total;
  terms.top = int16_t(top);
  terms.target = int16_t(logit);
  if (task.classes.first + count < task.classes.total) return;
  atomic_add(task.losses, lanes.row % task.shape.members,
             loss_from_slices(slice + 1, lanes.row, target));
}
