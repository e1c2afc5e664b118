#version 460
// Adds each position's input to each pair's b̃; see reference/projection.hpp.

#include "common/fixed_point.glsl"
#include "common/lanes.glsl"
#include "common/threads.glsl"

const uint sampled_pairs = 32;

/// The mean of a pair's inputs.
void load_inputs(uint pair, uint position, uint first, out int values[unit]) {
  const address own = row_of(task.in_, 2 * (position * task.pairs + pair)) + first;
  const uvec4 plus = load_unit(own);
  const uvec4 minus = load_unit(own + task.in_.stride);
  UNROLLED(i, unit) values[i] = (byte_of(plus, i) + byte_of(minus, i)) >> 1;
}

void load_centred(uint pair, uint position, uint first, out int values[unit]) {
  load_inputs(pair, position, first, values);
  UNROLLED(i, unit) {
    const int centre = (7 * load_half(task.mean, min(first + i, task.cols - 1)) + 1024) >> 11;
    values[i] = first + i < task.cols ? clip8(values[i] - centre) : 0;
  }
}

void project(row_lanes lanes, uint position, uint term) {
  const uint64_t first = uint64_t(lanes.row * task.rank + term) * whole_units(task.cols);
  int centred[unit];
  int along = 0;
  int quarter_norm = 0;
  EACH_UNIT(k, lanes) {
    load_centred(lanes.row, position, k, centred);
    const uvec4 b = load_unit(task.b + first + k);
    UNROLLED(i, unit) {
      along += byte_of(b, i) * centred[i];
      quarter_norm += (centred[i] * centred[i]) >> 2;
    }
  }
  along = lane_sum(lanes, along);
  const uint reciprocal = task.root / (uint(lane_sum(lanes, quarter_norm)) + task.cols);
  const int factor = int(clip((int64_t(along) * int(reciprocal)) >> 12, 32767L));
  const bool is_new = task.is_first != 0 && position == 0;
  EACH_UNIT(k, lanes) {
    if (lanes.features > lanes.count * unit) load_centred(lanes.row, position, k, centred);
    const address own = task.sums + 2 * (first + k);
    int sums[unit];
    load_halves(own, sums);
    UNROLLED(i, unit)
    sums[i] = saturate16((is_new ? 0 : sums[i]) + ((factor * centred[i] + 64) >> 7));
    store_halves(own, sums);
  }
}

void run() {
  const row_lanes lanes = lanes_of_row(task.pairs, whole_units(task.cols));
  if (task.sample_ != 0 && lanes.row < sampled_pairs) {
    EACH_UNIT(k, lanes) {
      int values[unit];
      load_inputs(lanes.row, 0, k, values);
      UNROLLED(i, unit) values[i] = clip8(values[i]);
      store_bytes(row_of(task.sample_, lanes.features, lanes.row) + k, values);
    }
  }
  // The sums saturate, so positions come in order.
  for (uint t = 0; t < task.positions; ++t) {
    for (uint r = 0; r < task.rank; ++r) project(lanes, t, r);
  }
}
