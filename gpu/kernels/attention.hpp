// Rotary positions, the key-value cache, and attention against it.
#pragma once

#include "egg/reference/attention.hpp"
#include "gpu/kernels/threads.hpp"

namespace egg::detail::gpu {

EGG_DEVICE void run(const rope_task& task) {
  const place at = unit_place(task.shape.features);
  if (at.row >= task.shape.rows) return;
  const auto size = static_cast<u32>(task.head_size);
  const std::int16_t* angles = task.angles + split_index(at.row, task.shape.members).row * size;
  std::int8_t* values = task.values.row(at.row) + at.col;
  const packed<4> x = load(values);
  int rotated[unit];
  unrolled<unit / head_unit>([&](u32 part) {
    const packed<4> own = load(angles + (at.col + part * head_unit) % size);
    unrolled<head_unit / 2>([&](u32 i) {
      const u32 k = part * u32{head_unit} + 2 * i;
      const int cosine = own.half(2 * i);
      const int sine = own.half(2 * i + 1);
      rotated[k] = reference::rotated(x.byte(k), -x.byte(k + 1), cosine, sine);
      rotated[k + 1] = reference::rotated(x.byte(k + 1), x.byte(k), cosine, sine);
    });
  });
  store_bytes(values, [&](u32 i) { return rotated[i]; });
}

EGG_DEVICE void run(const cache_task& task) {
  const cache_view& cache = task.cache;
  const place word = split_index(global_thread(), cache.size / 4);
  const place quartet = split_index(word.row, task.quartets());
  const place head = split_index(quartet.row, cache.heads);
  if (head.row >= cache.sequences) return;
  const u32 first = (task.first / 4 + quartet.col) * 4;
  const u32 feature = 4 * word.col;
  const u32 col = head.col * cache.size + feature;
  std::int8_t* values = cache.values(quartet.row) + first * cache.size + 4 * feature;
  const bool is_whole = first >= task.first && first + 4 <= task.first + task.count;
  const packed<4> old = is_whole ? packed<4>{} : load(values);
  int bytes[unit];
  unrolled<4>([&](u32 t) {
    const u32 given = first + t - task.first;  // wraps before the first
    packed<1> v{};
    if (given < task.count) {
      store(cache.keys(quartet.row) + (first + t) * cache.size + feature,
            load<1>(task.k.row(head.row, given) + col));
      v = load<1>(task.v.row(head.row, given) + col);
    }
    unrolled<4>(
        [&](u32 i) { bytes[4 * i + t] = given < task.count ? v.byte(i) : old.byte(4 * i + t); });
  });
  store_bytes(values, [&](u32 i) { return bytes[i]; });
}

/// Scores, softmax and mixing in one pass of a thread, after one that finds the highest score: an
/// integer softmax cannot be corrected as its maximum grows. Neighbouring threads have neighbouring
/// queries, so a warp reads each key and value once, and no score is ever stored.
template <u32 Part>
EGG_DEVICE void run(const attend_in_parts<Part>& given) {
  const attend_task& task = given.task;
  const cache_view& cache = task.cache;
  const place query = split_index(global_thread(), task.count);
  const place part = split_index(query.row, cache.size / Part);
  const place head = split_index(part.row, cache.heads);
  if (head.row >= cache.sequences) return;
  const u32 own = part.col * Part;
  const u32 count = task.first + query.col + 1;
  const std::int8_t* q = task.q.row(head.row, query.col) + head.col * cache.size;
  const std::int8_t* keys = cache.keys(part.row);
  // Between them, a head's threads ask for all of it at once, and do not wait for it line by line.
  prefetch(keys + (count - 1) * cache.size + own);
  prefetch(cache.values(part.row) + (count - 1) * cache.size + own);
  const auto own_q = load<Part / 4>(q + own);
  const auto score = [&](u32 position) {
    const std::int8_t* key = keys + position * cache.size;
    int sum = dot(own_q, load<Part / 4>(key + own), 0);
    EGG_KEEP_LOOP
    for (u32 k = Part; k < cache.size; k += head_unit) {
      const u32 other = own + k < cache.size ? own + k : own + k - cache.size;
      sum = dot(load<head_unit / 4>(q + other), load<head_unit / 4>(key + other), sum);
    }
    return sum;
  };

  int top = INT32_MIN;
  for (u32 position = 0; position < count; ++position) top = max(top, score(position));
  top = reference::rescale(top, task.divisor);

  int mixed[Part] = {};
  int total = 0;
  EGG_KEEP_LOOP
  for (u32 first = 0; first < count; first += 4) {
    u32 weights[2] = {};
    unrolled<4>([&](u32 t) {
      if (first + t >= count) return;
      const int weight =
          reference::attention_weight(top - reference::rescale(score(first + t), task.divisor));
      total += weight;
      weights[t / 2] |= static_cast<u32>(weight) << (16 * (t % 2));
    });
    const std::int8_t* values = cache.values(part.row) + first * cache.size + 4 * own;
    unrolled<Part / 4>([&](u32 k) {
      const packed<4> v = load(values + k * unit);
      unrolled<4>([&](u32 i) {
        mixed[4 * k + i] = dot_weights(weights[0], weights[1], v.words[i], mixed[4 * k + i]);
      });
    });
  }
  const int reciprocal = attention_reciprocal(total);
  store_bytes<Part>(task.out.row(head.row, query.col) + head.col * cache.size + own,
                    [&](u32 i) { return from_q23((mixed[i] >> 8) * reciprocal); });
}

}  // namespace egg::detail::gpu
