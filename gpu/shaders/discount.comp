#version 460
// Adds to each of a draw's gains the discounted one of the next position.

#include "common/threads.glsl"

void run() {
  if (global_thread() >= task.each) return;
  int later = 0;
  for (uint t = task.positions; t > 0; --t) {
    const address gains = row_of(task.gains, 4 * task.each, t - 1);
    const int part = int((int64_t(abs(later)) * task.discount) >> 16);
    later = load_int(gains, global_thread()) + (later < 0 ? -part : part);
    store_int(gains, global_thread(), later);
  }
}
