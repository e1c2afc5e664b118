#version 460
// Adds rows of a sample to the sums that update the inputs' running mean.

#include "common/threads.glsl"

void run() {
  const uint k = global_thread();
  if (k >= task.cols) return;
  int sum = load_int(task.sums, k);
  for (uint pair = 0; pair < task.pairs; ++pair) {
    sum += load_byte(task.sample_, pair * whole_units(task.cols) + k);
  }
  store_int(task.sums, k, sum);
}
