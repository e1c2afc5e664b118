// The key-value cache, laid out as `cache_view` says.
#ifndef EGG_CACHE_GLSL
#define EGG_CACHE_GLSL

#include "threads.glsl"

struct cache_view {
  address data;
  uint sequences;
  uint heads;
  uint window;
  uint size;
};

address keys_of(cache_view cache, uint head) {
  return row_of(cache.data, 2 * cache.window * cache.size, head);
}

address values_of(cache_view cache, uint head) {
  return keys_of(cache, head) + cache.window * cache.size;
}

struct sequence_rows {
  address data;
  uint64_t sequence_stride;
  uint64_t position_stride;
};

address row_of(sequence_rows rows, uint sequence, uint position) {
  return rows.data + rows.sequence_stride * sequence + rows.position_stride * position;
}

#endif
