// Attention in a block. Each member has its own keys and values, so nothing is broadcast: with a
// member to a lane, both products are vertical. A cache holds each side's heads in turn. A head is
// its keys and then its values, as bytes of `zip`ped pairs:
//
//   keys     position × pair of features
//   values   a few features at a time, each pair of positions × feature
//
// so both are read from first to last, once for each token.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/attention_task.hpp"
#include "egg/kernels/attention_lanes.hpp"

namespace egg::detail {

template <class Arch>
EGG_INLINE wide<Arch> load_pairs(const std::int8_t* bytes) {
  return {reinterpret_lanes<i32<Arch>>(load<Arch>(bytes)),
          reinterpret_lanes<i32<Arch>>(load<Arch>(bytes + Arch::lanes))};
}

template <class Arch>
EGG_INLINE void store_pairs(std::int8_t* bytes, wide<Arch> pairs) {
  store<Arch>(bytes, as_pairs<Arch>(pairs.low));
  store<Arch>(bytes + Arch::lanes, as_pairs<Arch>(pairs.high));
}

/// Features k and k + 1 of a plane.
template <class Arch>
EGG_INLINE wide<Arch> feature_pair(const std::int16_t* plane, std::size_t k) {
  return Arch::zip(load<Arch>(plane + k * Arch::lanes), load<Arch>(plane + (k + 1) * Arch::lanes));
}

/// A wide model's cache is far larger than the near caches.
inline constexpr std::size_t cache_lookahead = 2048;

/// Appends the key, and leaves the query's scores in the task's scratch.
template <class Arch>
EGG_KERNEL void score_cached_keys(const block_attention_task& task, const std::int16_t* query,
                                  const std::int16_t* key, std::int8_t* keys) {
  constexpr std::size_t lanes = Arch::lanes;
  const std::size_t size = task.size;
  wide<Arch> q[max_head_size / 2];
  for (std::size_t k = 0; k < size; k += 2) {
    q[k / 2] = feature_pair<Arch>(query, k);
    store_pairs<Arch>(keys + (task.position * size + k) * lanes, feature_pair<Arch>(key, k));
  }
  const rescaler<Arch> rescale(task.divisor);
  for (std::size_t j = 0; j <= task.position; ++j) {
    wide<Arch> partial[2] = {Arch::zero(), Arch::zero()};
    for (std::size_t k = 0; k < size; k += head_unit, keys += head_unit * lanes) {
      prefetch(keys, cache_lookahead, head_unit * lanes);
      for_each_row<head_unit / 2>([&](std::size_t i) EGG_INLINE_LAMBDA {
        add_pair_products<Arch>(partial[i % 2], q[k / 2 + i],
                                load_pairs<Arch>(keys + 2 * i * lanes));
      });
    }
    const wide<Arch> sums[1] = {partial[0] + partial[1]};
    i16<Arch> score[1];
    rescale(sums, score);
    store<Arch>(task.scratch + j * lanes, score[0]);
  }
}

/// Appends the value, and mixes the values by the weights in the task's scratch.
template <class Arch>
EGG_KERNEL void mix_cached_values(const block_attention_task& given, const std::int16_t* value,
                                  std::int8_t* values, const wide<Arch>& reciprocals,
                                  std::int16_t* out) {
  constexpr std::size_t lanes = Arch::lanes;
  constexpr std::size_t together = sums_together<Arch>;
  constexpr std::size_t pair_bytes = 2 * together * lanes;
  const block_attention_task task = given;
  const std::size_t last = task.position / 2;
  const std::size_t run_bytes = task.window / 2 * pair_bytes;
  for (std::size_t k = 0; k < task.size; k += together, values += run_bytes) {
    wide<Arch> sums[together];
    for_each_row<together>([&](std::size_t i) EGG_INLINE_LAMBDA { sums[i] = Arch::zero(); });
    const auto add = [&](std::size_t pair, auto values_of) EGG_INLINE_LAMBDA {
      const std::int16_t* at = task.scratch + 2 * pair * lanes;
      const wide<Arch> weights = {reinterpret_lanes<i32<Arch>>(load<Arch>(at)),
                                  reinterpret_lanes<i32<Arch>>(load<Arch>(at + lanes))};
      prefetch(values, run_bytes + pair * pair_bytes, pair_bytes);
      for_each_row<together>([&](std::size_t i) EGG_INLINE_LAMBDA {
        add_pair_products<Arch>(sums[i], weights,
                                values_of(values + pair * pair_bytes + 2 * i * lanes, i));
      });
    };
    for (std::size_t pair = 0; pair < last; ++pair) {
      add(pair, [](const std::int8_t* bytes, std::size_t /*feature*/)
                    EGG_INLINE_LAMBDA { return load_pairs<Arch>(bytes); });
    }
    add(last, [&](std::int8_t* bytes, std::size_t i) EGG_INLINE_LAMBDA {
      const i16<Arch> own = load<Arch>(value + (k + i) * lanes);
      const wide<Arch> pairs = task.position % 2 == 0
                                   ? Arch::zip(own, splat<Arch>(0))
                                   : Arch::zip(splat<Arch>(0), own) + load_pairs<Arch>(bytes);
      store_pairs<Arch>(bytes, pairs);
      return pairs;
    });
    for_each_row<together>([&](std::size_t i) EGG_INLINE_LAMBDA {
      store<Arch>(out + (k + i) * lanes, weighted_means<Arch>(sums[i], reciprocals));
    });
  }
}

template <class Arch, std::size_t Sides = block_sides>
void block_attention(const block_attention_task& task) {
  const std::size_t width = task.heads * task.size;
  const std::size_t head_bytes = task.window * task.size * Arch::lanes;
  std::int8_t* keys = task.cache;
  for (std::size_t side = 0; side < Sides; ++side) {
    for (std::size_t k = 0; k < width; k += task.size, keys += 2 * head_bytes) {
      const std::int16_t* query = task.qkv + plane_offset<Arch>(side, 3 * width, k);
      score_cached_keys<Arch>(task, query, query + width * Arch::lanes, keys);
      mix_cached_values<Arch>(task, query + 2 * width * Arch::lanes, keys + head_bytes,
                              weigh_scores<Arch>(task.scratch, task.position + 1),
                              task.out + plane_offset<Arch>(side, width, k));
    }
  }
}

/// reference::rope on the first `turned_features` of each member.
template <class Arch>
EGG_KERNEL void block_rope(std::int16_t* values, std::size_t features, std::size_t turned_features,
                           const std::int16_t* turns, std::size_t head_size) {
  for (std::size_t side = 0; side < block_sides; ++side) {
    for (std::size_t head = 0; head < turned_features; head += head_size) {
      std::int16_t* const plane = values + plane_offset<Arch>(side, features, head);
      for (std::size_t k = 0; k < head_size; k += 2) {
        const turn_factors<Arch> factors(as_pairs<Arch>(i32<Arch>(Arch::word_at(turns + k))));
        const wide<Arch> pairs = feature_pair<Arch>(plane, k);
        for_each_row<2>([&](std::size_t i) EGG_INLINE_LAMBDA {
          const i16<Arch> by = i == 0 ? factors.first : factors.second;
          store<Arch>(plane + (k + i) * Arch::lanes,
                      clip_lanes<Arch>(Arch::narrow(
                          {turned<Arch>(pairs.low, by), turned<Arch>(pairs.high, by)})));
        });
      }
    }
  }
}

}  // namespace egg::detail
