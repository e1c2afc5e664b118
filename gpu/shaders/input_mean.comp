#version 460
// `next_input_mean` of reference/projection.hpp.

#include "common/threads.glsl"

TASK {
  address update_step;
  address sums;
  address mean;
  uint inputs;
  uint cols;
}
task;

void run() {
  const uint k = global_thread();
  if (k >= task.cols) return;
  const uint64_t step_number = uint64_t(load_long(task.update_step, 1));
  const int window = step_number < 16 ? int(step_number) + 1 : 16;
  const int mean = load_half(task.mean, k);
  store_half(task.mean, k,
             mean + (load_int(task.sums, k) * 256 / int(task.inputs) - mean) / window);
  store_int(task.sums, k, 0);
}
