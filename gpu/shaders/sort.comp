#version 460
// One pass of a bitonic sort. Every exchange is upward, so any count works.

#include "common/threads.glsl"

void run() {
  const uint lower = global_thread();
  const uint upper = lower ^ uint(task.partner);
  if (upper <= lower || upper >= task.count) return;
  const int64_t first = load_long(task.values, lower);
  const int64_t second = load_long(task.values, upper);
  if (first <= second) return;
  store_long(task.values, lower, second);
  store_long(task.values, upper, first);
}
