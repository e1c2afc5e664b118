#version 460
// `next_input_mean` of reference/projection.hpp.

#include "common/threads.glsl"

void run() {
  const uint k = global_thread();
  if (k >= task.cols) return;
  const uint64_t step_number = update_step_at(task.step).number;
  const int window = step_number < 16 ? int(step_number) + 1 : 16;
  const int mean = load_half(task.mean, k);
  store_half(task.mean, k,
             mean + (load_int(task.sums, k) * 256 / int(task.inputs) - mean) / window);
  store_int(task.sums, k, 0);
}
