#version 460
// Scales each row of int16 so that its largest magnitude becomes the peak.

#include "common/fixed_point.glsl"
#include "common/lanes.glsl"
#include "common/threads.glsl"

void run() {
  const row_lanes lanes = lanes_of_row(task.shape.rows, task.shape.features);
  const address from = task.in_.data + 2 * task.in_.stride * lanes.row;
  int values[unit];
  int largest = 1;
  EACH_UNIT(k, lanes) {
    load_halves(from + 2 * k, values);
    UNROLLED(i, unit) largest = max(largest, abs(values[i]));
  }
  const int factor = (int(task.peak) << 23) / lane_max(lanes, largest);
  EACH_UNIT(k, lanes) {
    load_halves(from + 2 * k, values);
    UNROLLED(i, unit) values[i] = from_q23(values[i] * factor);
    store_bytes(row_of(task.out_, lanes.row) + k, values);
  }
}
