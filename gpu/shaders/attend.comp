#version 460
// A thread takes `part_size` features of one query's output. One pass finds the highest score, and
// the next mixes the values, so no score is stored.

#include "common/cache.glsl"
#include "common/fixed_point.glsl"
#include "common/threads.glsl"

layout(constant_id = 0) const uint part_size = 8;

const uint largest_part = 64;

uint own_q[largest_part / 4];

/// The thread's own part of q is in registers. The other parts follow it, round the head.
int score(address q, address key, uint own) {
  int sum = 0;
  if (part_size % unit == 0) {
    UNROLLED(k, part_size / unit) {
      const uvec4 words = load_unit(key + own + k * unit);
      UNROLLED(i, 4) sum += dot_bytes(own_q[4 * k + i], words[i]);
    }
  } else {
    UNROLLED(k, part_size / 4) sum += dot_bytes(own_q[k], load_word(key + own, k));
  }
  const uint size = task.cache.size;
  for (uint next = own + part_size; next < own + size; next += part_size) {
    const uint other = next < size ? next : next - size;
    if (part_size % unit == 0) {
      UNROLLED(k, part_size / unit)
      sum = dot_units(load_unit(q + other + k * unit), load_unit(key + other + k * unit), sum);
    } else {
      UNROLLED(k, part_size / 4)
      sum += dot_bytes(load_word(q + other, k), load_word(key + other, k));
    }
  }
  return rescale(sum, task.divisor);
}

void run() {
  const cache_view cache = task.cache;
  const place query = split_index(global_thread(), task.count);
  const place part = split_index(query.row, cache.size / part_size);
  const place head = split_index(part.row, cache.heads);
  if (head.row >= cache.sequences) return;
  const uint own = part.col * part_size;
  const uint count = task.first + query.col + 1;
  const address q = row_of(task.q, head.row, query.col) + head.col * cache.size;
  const address keys = keys_of(cache, part.row);
  UNROLLED(k, part_size / 4) own_q[k] = load_word(q + own, k);

  int top = -32768;
  for (uint t = 0; t < count; ++t) top = max(top, score(q, keys + t * cache.size, own));

  int mixed[largest_part];
  UNROLLED(i, part_size) mixed[i] = 0;
  uint total = 0;
  for (uint first = 0; first < count; first += 4) {
    // A weight of up to 4,096 is two digits in base 128, and each of those fits a signed byte.
    uint low = 0;
    uint high = 0;
    for (uint t = 0; t < 4 && first + t < count; ++t) {
      const int below_top = top - score(q, keys + (first + t) * cache.size, own);
      const uint weight = softmax_term(below_top) >> (softmax_top_bits - 12);
      total += weight;
      low |= (weight & 127) << (8 * t);
      high |= (weight >> 7) << (8 * t);
    }
    const address values = values_of(cache, part.row) + first * cache.size + 4 * own;
    UNROLLED(k, part_size / 4) {
      const uvec4 v = load_unit(values + k * unit);
      UNROLLED(i, 4) mixed[4 * k + i] += dot_bytes(low, v[i]) + 128 * dot_bytes(high, v[i]);
    }
  }
  const int reciprocal = int(((1U << 31) + total / 2) / total);
  UNROLLED(i, part_size) mixed[i] = from_q23((mixed[i] >> 8) * reciprocal);
  const address to = row_of(task.out_, head.row, query.col) + head.col * cache.size + own;
  UNROLLED(k, part_size / 4) {
    store_word(to, k,
               low_bytes(mixed[4 * k], mixed[4 * k + 1], mixed[4 * k + 2], mixed[4 * k + 3]));
  }
}
