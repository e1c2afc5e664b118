#version 460
// Twice each member's rank, where members that tie share the mean of theirs.

#include "common/threads.glsl"

int count_below(int64_t value) {
  uint low = 0;
  uint high = uint(task.count);
  while (low < high) {
    const uint middle = (low + high) / 2;
    if (load_long(task.sorted, middle) < value) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return int(low);
}

void run() {
  const uint member = global_thread();
  if (member >= task.count) return;
  const int64_t loss = load_long(task.losses, member);
  store_long(task.ranks, member, count_below(loss) + count_below(loss + 1) - 1);
}
