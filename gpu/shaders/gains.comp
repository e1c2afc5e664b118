#version 460
// A thread for each example in each draw: its gain, by the sampled softmax.

#include "common/nodes.glsl"
#include "common/threads.glsl"

void run() {
  const place of = split_index(global_thread(), task.shape.examples);
  if (of.row >= task.draws) return;
  const uint cols = task.shape.cols;
  const uint members = task.shape.members;
  const place at = split_index(of.col, task.shape.count);
  const uint64_t offset = uint64_t(example_row(task.shape, of.col)) * cols;
  const address record = record_at(task.records, at, members);
  int rises[sampled_classes];
  UNROLLED(j, sampled_classes) rises[j] = 0;
  for (uint k = 0; k < cols; k += unit) {
    const uvec4 clean = load_unit(task.clean + offset + k);
    uvec4 moved = uvec4(0);
    if (task.perturbed != 0) {
      moved = load_unit(task.perturbed + offset + k);
    } else {
      const uint signs = node_signs(task.noise, at, of.row, k);
      UNROLLED(i, unit) {
        const int value = clip8(byte_of(clean, i) + task.sigma * sign_in(signs, i));
        moved[i / 4] |= (uint(value) & 255) << (8 * (i % 4));
      }
    }
    UNROLLED(j, sampled_classes) {
      const uvec4 weights = load_unit(row_of(task.head, cols, load_word(record, j * members)) + k);
      rises[j] = dot_units(moved, weights, rises[j]) - dot_units(clean, weights, 0);
    }
  }
  const int limit = int(64 * task.divisor);
  const int factor = int(65536U / task.divisor);
  int total = 0;
  UNROLLED(j, rival_count) {
    const int sum = clamp(rises[j] - rises[rival_count], -limit, limit);
    total += rival_term(clamp((sum * factor + 2048) >> 12, -1024, 1024));
  }
  store_int(row_of(task.gains, 4 * task.shape.count, at.row * task.site_draws + of.row), at.col,
            rival_gain(total, load_word(record, sampled_classes * members)));
}
