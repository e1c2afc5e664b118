#version 460
// Each member's loss and its record of rivals. Each lane of a row takes a run of its classes.

#include "common/lanes.glsl"
#include "common/nodes.glsl"
#include "common/threads.glsl"

shared uint64_t lane_totals[group_threads];
shared uint64_t lane_terms_before_target[group_threads];

void run() {
  const row_lanes lanes = lanes_of_row(task.shape.rows, task.shape.features);
  const uint classes = lanes.features > 0 ? uint(task.classes) : 0U;
  const uint first = lanes.index * ceil_div(classes, lanes.count);
  const uint end = min(first + ceil_div(classes, lanes.count), classes);
  const address logits = row_of(task.logits, 2 * task.shape.features, lanes.row);
  const uint target = load_word(task.targets, lanes.row);
  int top = -32768;
  for (uint c = first; c < end; ++c) top = max(top, load_half(logits, c));
  top = lane_max(lanes, top);
  uint64_t own = 0;
  uint64_t before_target = 0;
  for (uint c = first; c < end; ++c) {
    own += softmax_term(top - load_half(logits, c));
    if (c < target) before_target = own;
  }
  lane_totals[thread_index()] = own;
  lane_terms_before_target[thread_index()] = before_target;
  barrier();
  if (classes == 0) return;
  uint64_t total = 0;
  uint64_t start = 0;  // the sum of the earlier lanes' terms
  before_target = 0;
  for (uint lane = 0; lane < lanes.count; ++lane) {
    if (lane == lanes.index) start = total;
    total += lane_totals[thread_index() - lanes.index + lane];
    before_target += lane_terms_before_target[thread_index() - lanes.index + lane];
  }

  const uint members = task.shape.members;
  const place at = split_index(lanes.row, members);
  const address record = record_at(task.records, at, members);
  const uint random = node_word(task.noise, at, 0, 0);
  const int below_top = top - load_half(logits, target);
  const uint64_t target_term = softmax_term(below_top);
  const uint64_t others = total - target_term;
  if (is_first_lane(lanes)) {
    atomic_add(task.losses, at.col, loss_from_terms(total, below_top));
    for (uint j = others == 0 ? 0U : rival_count; j <= rival_count; ++j)
      store_word(record, j * members, target);
    store_word(record, sampled_classes * members,
               uint(((others << 12) + total / 2) / total) | random << 16);
  }
  // The points ascend, so one walk finds all that lie in this lane's run.
  uint64_t passed = start;
  for (uint k = 0, c = first; others != 0 && k < rival_count; ++k) {
    uint64_t point = (((k << 18) + (random >> 14)) * others) >> 20;
    if (point >= before_target) point += target_term;
    if (point < start || point >= start + own) continue;
    for (; c < end; ++c) {
      const uint term = softmax_term(top - load_half(logits, c));
      if (passed + term > point) break;
      passed += term;
    }
    store_word(record, k * members, c);
  }
}
