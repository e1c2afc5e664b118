// Attention in a block. Each member has its own keys and values, so nothing is broadcast: with a
// member to a lane, both products are vertical. A cache holds each sign's heads in turn. A head is
// its keys and then its values, as bytes of `zip`ped pairs:
//
//   keys     position × pair of features
//   values   a few features at a time, each pair of positions × feature
//
// so both are read from first to last, once for a few tokens together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/attention_task.hpp"
#include "egg/ops/attention/lanes.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch, class T>
EGG_INLINE wide<Arch> load_pairs(const T* values) {
  return {reinterpret_lanes<i32<Arch>>(load<Arch>(values)),
          reinterpret_lanes<i32<Arch>>(load<Arch>(values + Arch::lanes))};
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

/// One head of the members of one sign, for the tokens from `position` on.
struct cached_head {
  const std::int16_t* query;  ///< the first token's; its key and value are `part` further each
  std::size_t part;
  std::int16_t* out;
  std::size_t out_stride;  ///< from one token to the next, which in the input is three times this
  std::int8_t* keys;
  std::int8_t* values;
  std::size_t position;
};

/// Appends the keys, and leaves each query's scores in its part of the task's scratch. `q` has room
/// for the queries.
template <class Arch, std::size_t Tokens>
EGG_KERNEL void score_cached_keys(const block_attention_task& task, const cached_head head,
                                  wide<Arch>* const q) {
  constexpr std::size_t lanes = Arch::lanes;
  const std::size_t size = task.size;
  for (std::size_t t = 0; t < Tokens; ++t) {
    const std::int16_t* query = head.query + 3 * t * head.out_stride;
    for (std::size_t k = 0; k < size; k += 2) {
      q[k / 2 * Tokens + t] = feature_pair<Arch>(query, k);
      store_pairs<Arch>(head.keys + ((head.position + t) * size + k) * lanes,
                        feature_pair<Arch>(query + head.part, k));
    }
  }
  const rescaler<Arch> rescale(task.divisor);
  const std::int8_t* keys = head.keys;
  for (std::size_t j = 0; j < head.position + Tokens; ++j) {
    // One token alone has two sums, so that neither waits for itself.
    constexpr auto chains = max<std::size_t>(Tokens, 2);
    wide<Arch> sums[chains];
    for_each_row<chains>([&](std::size_t i) EGG_INLINE_LAMBDA { sums[i] = Arch::zero(); });
    for (std::size_t k = 0; k < size; k += head_unit, keys += head_unit * lanes) {
      prefetch(keys, cache_lookahead, head_unit * lanes);
      for_each_row<head_unit / 2>([&](std::size_t i) EGG_INLINE_LAMBDA {
        const wide<Arch> key = load_pairs<Arch>(keys + 2 * i * lanes);
        for_each_row<Tokens>([&](std::size_t t) EGG_INLINE_LAMBDA {
          add_pair_products<Arch>(sums[Tokens == 1 ? i % 2 : t], key, q[(k / 2 + i) * Tokens + t]);
        });
      });
    }
    if constexpr (Tokens == 1) sums[0] = sums[0] + sums[1];
    for_each_row<Tokens>([&](std::size_t t) EGG_INLINE_LAMBDA {
      const wide<Arch> sum[1] = {sums[t]};
      i16<Arch> score[1];
      rescale(sum, score);
      if (j > head.position + t) score[0] = splat<Arch>(hidden_score);
      store<Arch>(task.scratch + (t * task.window + j) * lanes, score[0]);
    });
  }
}

/// Appends the values of `sums_together` features from `first`, whose run of the cache is `values`.
template <class Arch, std::size_t Tokens>
EGG_INLINE void append_values(const cached_head& head, std::size_t first, std::int8_t* values) {
  constexpr std::size_t together = sums_together<Arch>;
  for (std::size_t t = 0; t < Tokens; ++t) {
    const std::size_t position = head.position + t;
    const std::int16_t* value = head.query + 3 * t * head.out_stride + 2 * head.part;
    for_each_row<together>([&](std::size_t i) EGG_INLINE_LAMBDA {
      std::int8_t* bytes = values + 2 * (position / 2 * together + i) * Arch::lanes;
      const i16<Arch> own = load<Arch>(value + (first + i) * Arch::lanes);
      store_pairs<Arch>(bytes, position % 2 == 0
                                   ? Arch::zip(own, splat<Arch>(0))
                                   : Arch::zip(splat<Arch>(0), own) + load_pairs<Arch>(bytes));
    });
  }
}

/// Appends the values, and mixes them by the softmax of the scores in the task's scratch.
template <class Arch, std::size_t Tokens>
EGG_KERNEL void mix_cached_values(const block_attention_task& given, const cached_head head) {
  constexpr std::size_t lanes = Arch::lanes;
  constexpr std::size_t together = sums_together<Arch>;
  constexpr std::size_t features = together / Tokens;
  constexpr std::size_t pair_bytes = 2 * together * lanes;
  const block_attention_task task = given;
  const std::size_t pairs = ceil_div(head.position + Tokens, 2);
  const std::size_t run_bytes = task.window / 2 * pair_bytes;
  wide<Arch> reciprocals[Tokens];
  for (std::size_t t = 0; t < Tokens; ++t) {
    reciprocals[t] =
        weigh_scores<Arch>(task.scratch + t * task.window * lanes, head.position + Tokens);
  }
  for (std::size_t k = 0; k < task.size; k += features) {
    std::int8_t* values = head.values + k / together * run_bytes + 2 * (k % together) * lanes;
    if (k % together == 0) append_values<Arch, Tokens>(head, k, values);
    wide<Arch> sums[together];
    for_each_row<together>([&](std::size_t i) EGG_INLINE_LAMBDA { sums[i] = Arch::zero(); });
    for (std::size_t pair = 0; pair < pairs; ++pair, values += pair_bytes) {
      prefetch(values, run_bytes, 2 * features * lanes);
      wide<Arch> weights[Tokens];
      for_each_row<Tokens>([&](std::size_t t) EGG_INLINE_LAMBDA {
        weights[t] = load_pairs<Arch>(task.scratch + (t * task.window + 2 * pair) * lanes);
      });
      for_each_row<features>([&](std::size_t i) EGG_INLINE_LAMBDA {
        const wide<Arch> value = load_pairs<Arch>(values + 2 * i * lanes);
        for_each_row<Tokens>([&](std::size_t t) EGG_INLINE_LAMBDA {
          add_pair_products<Arch>(sums[i * Tokens + t], value, weights[t]);
        });
      });
    }
    for_each_row<together>([&](std::size_t i) EGG_INLINE_LAMBDA {
      store<Arch>(head.out + i % Tokens * head.out_stride + (k + i / Tokens) * lanes,
                  weighted_means<Arch>(sums[i], reciprocals[i % Tokens]));
    });
  }
}

/// A head takes all the tokens, so that its part of the cache is fetched once for them.
/// `MostFeatures` bounds a head's size. On 32 lanes each takes 64 bytes of the stack.
template <class Arch, std::size_t Signs = pair_signs, std::size_t MostFeatures = max_head_size>
void block_attention(const block_attention_task& task) {
  wide<Arch> queries[MostFeatures / 2];
  const std::size_t width = task.heads * task.size;
  const std::size_t head_bytes = task.window * task.size * Arch::lanes;
  std::int8_t* keys = task.cache;
  for (std::size_t sign = 0; sign < Signs; ++sign) {
    for (std::size_t k = 0; k < width; k += task.size, keys += 2 * head_bytes) {
      for (std::size_t t = 0; t < task.count;) {
        const cached_head head{task.qkv + plane_offset<Arch>(t * Signs + sign, 3 * width, k),
                               width * Arch::lanes,
                               task.out + plane_offset<Arch>(t * Signs + sign, width, k),
                               plane_offset<Arch>(Signs, width),
                               keys,
                               keys + head_bytes,
                               task.position + t};
        if (t + attending_positions <= task.count &&
            attending_positions * task.size <= MostFeatures) {
          score_cached_keys<Arch, attending_positions>(task, head, queries);
          mix_cached_values<Arch, attending_positions>(task, head);
          t += attending_positions;
        } else {
          score_cached_keys<Arch, 1>(task, head, queries);
          mix_cached_values<Arch, 1>(task, head);
          ++t;
        }
      }
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET
