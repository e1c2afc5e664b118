#version 460
// The layer norm of reference/layernorm.hpp.

#include "common/fixed_point.glsl"
#include "common/lanes.glsl"
#include "common/threads.glsl"

void run() {
  const uint features = task.shape.features;
  const row_lanes lanes = lanes_of_row(task.shape.rows, features);
  const uint member = lanes.row % task.shape.members;
  int own = 0;
  EACH_UNIT(k, lanes) {
    const uvec4 x = load_unit(row_of(task.in_, lanes.row) + k);
    UNROLLED(i, unit) own += abs(byte_of(x, i));
  }
  const uint total = uint(lane_sum(lanes, own));
  const int reciprocal = total <= features ? 32767 : int((features << 15) / total);
  EACH_UNIT(k, lanes) {
    const uvec4 x = load_unit(row_of(task.in_, lanes.row) + k);
    const uvec4 gain = load_unit(row_of(task.gain, member) + k);
    const uvec4 bias = task.bias.data != 0 ? load_unit(row_of(task.bias, member) + k) : uvec4(0);
    int values[unit];
    UNROLLED(i, unit) {
      const int normed = clip8((byte_of(x, i) * byte_of(gain, i) * reciprocal) >> 15);
      values[i] = clip8(normed + byte_of(bias, i));
    }
    store_bytes(row_of(task.out_, lanes.row) + k, values);
  }
}
