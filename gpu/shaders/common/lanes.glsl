// The lanes of a row: the threads that share it. They meet in shared memory, so a subgroup may have
// any size. The whole group must reach each sum, so threads past the last row stay, with nothing to
// visit.
#ifndef EGG_LANES_GLSL
#define EGG_LANES_GLSL

#include "threads.glsl"

struct row_lanes {
  uint row;
  uint index;  ///< this thread's
  uint count;
  uint features;
};

// The first feature of each of a thread's units.
#define EACH_UNIT(k, lanes) \
  for (uint k = lanes.index * unit; k < lanes.features; k += lanes.count * unit)

row_lanes lanes_of_row(uint64_t rows, uint features) {
  uint count = 1;
  while (count < 16 && count * unit < features) count *= 2;
  const place at = split_index(global_thread(), count);
  return row_lanes(at.row < rows ? at.row : 0U, at.col, count, at.row < rows ? features : 0U);
}

bool is_first_lane(row_lanes lanes) { return lanes.index == 0 && lanes.features > 0; }

shared int partials[group_threads];

int reduce(row_lanes lanes, int value, bool takes_max) {
  partials[thread_index()] = value;
  barrier();
  for (uint other = 1; other < lanes.count; ++other) {
    const int theirs = partials[thread_index() ^ other];
    value = takes_max ? max(value, theirs) : value + theirs;
  }
  barrier();
  return value;
}

int lane_sum(row_lanes lanes, int value) { return reduce(lanes, value, false); }
int lane_max(row_lanes lanes, int value) { return reduce(lanes, value, true); }

#endif
