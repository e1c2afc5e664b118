#version 460
// Stores keys and values. A thread takes four features of four positions.

#include "common/cache.glsl"
#include "common/threads.glsl"

void run() {
  const cache_view cache = task.cache;
  const place word = split_index(global_thread(), cache.size / 4);
  const place quartet =
      split_index(word.row, ceil_div(task.first + task.count, 4) - task.first / 4);
  const place head = split_index(quartet.row, cache.heads);
  if (head.row >= cache.sequences) return;
  const uint first = (task.first / 4 + quartet.col) * 4;
  const uint source_word = head.col * cache.size / 4 + word.col;
  const address values = values_of(cache, quartet.row) + first * cache.size + unit * word.col;
  const bool is_whole = first >= task.first && first + 4 <= task.first + task.count;
  const uvec4 old = is_whole ? uvec4(0) : load_unit(values);
  int bytes[unit];
  UNROLLED(i, unit) bytes[i] = byte_of(old, i);
  UNROLLED(t, 4) {
    const uint given = first + t - task.first;  // wraps before the first
    if (given < task.count) {
      store_word(keys_of(cache, quartet.row) + (first + t) * cache.size, word.col,
                 load_word(row_of(task.k, head.row, given), source_word));
      const uint v = load_word(row_of(task.v, head.row, given), source_word);
      UNROLLED(i, 4) bytes[4 * i + t] = byte_in(v, i);
    }
  }
  store_bytes(values, bytes);
}
