#version 460
// Loads a batch in the order of `data_order`. Members past the population's end read zeros.

#include "common/fixed_point.glsl"
#include "common/noise.glsl"
#include "common/threads.glsl"
#include "common/wide.glsl"

uint token_at(uint64_t position) {
  const address at = task.text.tokens + position * task.text.token_bytes;
  return task.text.token_bytes == 1 ? uint(load_byte(at, 0)) & 255 : load_word(at, 0);
}

/// The token from which that at a position is predicted.
uint input_at(uint64_t position) {
  const uint starts =
      load_word(task.text.follows_zero, uint(position >> 5)) >> (uint(position) % 32);
  return starts % 2 == 0 ? token_at(position - 1) : 0U;
}

/// As `ngram_hasher`, for `count` inputs from a position.
uint64_t ngram_hash(uint64_t position, uint count, uint64_t size) {
  uint64_t hash = 0;
  for (uint i = 0; i < count; ++i, ++position) {
    if (position >= size) position -= size;
    const uint token = input_at(position);
    hash = mix_in(token == 0 && task.zero_starts_document != 0 ? 0UL : hash, token);
  }
  return hash;
}

void run() {
  const place at = split_index(global_thread(), task.members);
  if (at.row > task.table_count * task.positions) return;
  data_order_at order = data_order_at(task.order);
  const uint64_t size = order.size_;
  const uint member = task.first_member + at.col;
  const uint group = task.group == 1 ? 0U : member / task.group;
  uint64_t position = times(widened(mix_in(order.stream_, group)), size).high + order.advance_;
  if (task.group == 1) {
    position += size / task.population * member + size % task.population * member / task.population;
    position %= size;
  }
  if (at.row > 0) {
    const place of = split_index(at.row - 1, task.positions);
    const uint back = of.row + 1;
    const uint64_t hash =
        ngram_hash((position + of.col + size - back % size) % size, back + 1, size);
    hashed_rows_at table = hashed_rows_at(row_of(task.tables, hashed_rows_size, of.row));
    store_word(row_of(table.out_, 4 * task.members, of.col), at.col,
               uint(((hash >> 32) * table.rows) >> 32));
    return;
  }
  const bool reads = at.col < task.count;
  uint64_t bytes = 0;
  for (uint t = 0; t < task.positions; ++t, ++position) {
    if (position >= size) position -= size;
    const uint target = reads ? token_at(position) : 0U;
    store_word(row_of(task.inputs, 4 * task.members, t), at.col, reads ? input_at(position) : 0U);
    store_word(row_of(task.targets, 4 * task.members, t), at.col, target);
    if (reads && task.text.text_bytes != 0) bytes += load_word(task.text.text_bytes, target);
  }
  if (bytes != 0) atomic_add(task.bytes, 0, int64_t(bytes));
}
