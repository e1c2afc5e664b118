// The key-value cache, laid out as `cache_view` says.
#ifndef EGG_CACHE_GLSL
#define EGG_CACHE_GLSL

#include "threads.glsl"

address keys_of(cache_view cache, uint head) {
  return row_of(cache.data, 2 * cache.window * cache.size, head);
}

address values_of(cache_view cache, uint head) {
  return keys_of(cache, head) + cache.window * cache.size;
}

address row_of(sequence_rows rows, uint sequence, uint position) {
  return rows.data + rows.sequence_stride * sequence + rows.position_stride * position;
}

#endif
