#version 460
// Adds rows of a sample to the sums that update the inputs' running mean.

#include "common/threads.glsl"

TASK {
  address samples;
  address sums;
  uint pairs;
  uint cols;
}
task;

void run() {
  const uint k = global_thread();
  if (k >= task.cols) return;
  int sum = load_int(task.sums, k);
  for (uint pair = 0; pair < task.pairs; ++pair) {
    sum += load_byte(task.samples, pair * whole_units(task.cols) + k);
  }
  store_int(task.sums, k, sum);
}
