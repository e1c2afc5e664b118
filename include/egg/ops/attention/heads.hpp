// One head of attention on rows. A tile of queries lies across the lanes, so its scores are the one
// matrix product, and its softmax needs no sum across lanes. The values then lie across the lanes,
// and each weight is broadcast. Only one tile's scores exist at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/attention_task.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/scratch_pool.hpp"
#include "egg/gemm/blocking.hpp"
#include "egg/gemm/packing.hpp"
#include "egg/ops/attention/lanes.hpp"
#include "egg/reference/gemm.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The weights of some queries. Those of query i for keys j and j + 1, where j is even, are side by
/// side at pairs[j · stride + 2i].
struct query_weights {
  const std::int16_t* pairs;
  std::size_t stride;
  const std::int32_t* reciprocals;
};

/// The outputs of the `Rows` queries from `first`, the last of which sees `keys`.
template <class Arch, std::size_t Rows, std::size_t Size>
EGG_KERNEL void mix_values(const head_task& task, extent<Size> size, const query_weights weights,
                           std::size_t first, std::size_t keys) {
  const std::size_t stride = task.v.stride;
  const auto mix = [&](std::size_t k, std::size_t count) EGG_INLINE_LAMBDA {
    wide<Arch> sums[Rows];
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA { sums[i] = Arch::zero(); });
    const std::int8_t* const values = task.v.data + k;
    for (std::size_t j = 0; j < keys; j += 2) {
      // After an odd number of keys, the last is read twice, and has no weight the second time.
      const std::int8_t* row = values + j * stride;
      const wide<Arch> both = Arch::zip(load_first<Arch>(row, count),
                                        load_first<Arch>(j + 1 < keys ? row + stride : row, count));
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        const i32<Arch> pair(Arch::word_at(weights.pairs + j * weights.stride + 2 * i));
        add_pair_products<Arch>(sums[i], both, {pair, pair});
      });
    }
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const i32<Arch> reciprocal(weights.reciprocals[i]);
      store_first<Arch>(task.out.row(first + i) + k, count,
                        weighted_means<Arch>(sums[i], {reciprocal, reciprocal}));
    });
  };
  const std::size_t whole = size.size() - size.size() % Arch::lanes;
#pragma GCC unroll 1
  for (std::size_t k = 0; k < whole; k += Arch::lanes) mix(k, Arch::lanes);
  if (whole < size.size()) mix(whole, size.size() - whole);
}

/// The int16 values that `attend_tile` needs: a panel of queries, then a vector of scores for each
/// key, to an even count.
template <class Arch>
EGG_INLINE constexpr std::size_t tile_scratch_size(std::size_t head_size, std::size_t keys) {
  return (round_up(head_size, cache_line) / 2 + round_up(keys, 2)) * Arch::lanes;
}

/// The `count` queries from `first`: at most `lanes`, and a multiple of `sums_together`.
template <class Arch, std::size_t Size>
EGG_KERNEL void attend_tile(const head_task& given, extent<Size> size, std::size_t first,
                            std::size_t count, std::int16_t* __restrict const scratch) {
  // A copy, so that no store of a score makes the loop read the task again.
  const head_task task = given;
  constexpr std::size_t lanes = Arch::lanes;
  const std::size_t own_key = task.keys - task.queries + first;  // of the first query
  auto* const panel = reinterpret_cast<std::int8_t*>(scratch);
  panel_norms<Arch> norms;
  pack_rows<Arch>({{task.q.row(first), task.q.stride}}, count, size.size(), panel, norms);

  std::int32_t per_query[lanes];
  for (std::size_t i = 0; i < lanes; ++i) per_query[i] = static_cast<std::int32_t>(i);
  const i16<Arch> query_of_lane = Arch::narrow(load<Arch>(per_query));
  const rescaler<Arch> rescale(task.divisor);
  std::int16_t* const scores = scratch + tile_scratch_size<Arch>(size.size(), 0);
  multiply<Arch>({{task.k}, own_key + count, panel, lanes, &norms}, size, [&](const patch& part) {
    for (std::size_t j = part.row; j < part.row + part.rows; ++j) {
      const wide<Arch> sums[1] = {load<Arch>(part.sums.row(j - part.row))};
      i16<Arch> score[1];
      rescale(sums, score);
      if (j >= own_key) {
        // A head's rows lie a whole width apart, too far for the processor to foresee. What follows
        // each row is the next head's.
        const std::size_t query = first + j - own_key;
        prefetch(task.v.row(j), 0, size.size());
        prefetch(task.out.row(query), 0, size.size());
        prefetch(task.k.row(j), size.size(), size.size());
        prefetch(task.q.row(query), size.size(), size.size());
        const i16<Arch> is_later =
            (query_of_lane - splat<Arch>(static_cast<int>(j - own_key))) >> 15;
        score[0] = xsimd::min(score[0], is_later ^ splat<Arch>(~hidden_score));
      }
      store<Arch>(scores + j * lanes, score[0]);
    }
  });

  store<Arch>(per_query, weigh_scores<Arch>(scores, own_key + count));
  constexpr std::size_t rows = sums_together<Arch>;
  for (std::size_t i = 0; i < count; i += rows) {
    mix_values<Arch, rows>(given, size, {scores + 2 * i, lanes, per_query + i}, first + i,
                           own_key + i + rows);
  }
}

/// One query alone, as in decoding, with its keys across the lanes.
template <class Arch, std::size_t Size>
EGG_KERNEL void attend_alone(const head_task& task, extent<Size> size, std::size_t query) {
  constexpr std::size_t lanes = Arch::lanes;
  const std::size_t keys = task.keys - task.queries + query + 1;
  const strided<const std::int8_t> rows = task.k;
  i16<Arch> q[max_head_size / lanes];
  for (std::size_t k = 0; k < size.size(); k += lanes) {
    q[k / lanes] = load_first<Arch>(task.q.row(query) + k, size.size() - k);
  }
  alignas(64) std::int16_t scores[max_window];
  const std::size_t padded = round_up(keys, lanes);
  store<Arch>(scores + padded - lanes, splat<Arch>(hidden_score));
  const scale divisor = task.divisor;
  std::int16_t top = hidden_score;
  constexpr std::size_t together = 4;
  for (std::size_t j = 0; j < keys; j += together) {
    i32<Arch> sums[together];
    const std::int8_t* key[together];
    for_each_row<together>([&](std::size_t i) EGG_INLINE_LAMBDA {
      sums[i] = i32<Arch>(0);
      key[i] = rows.row(min(j + i, keys - 1));
      prefetch(key[i], 4 * together * rows.stride, size.size());
      prefetch(task.v.data, (j + i) * task.v.stride, size.size());
    });
    for_each_vector<Arch>(size.size(), [&](std::size_t k, std::size_t count) EGG_INLINE_LAMBDA {
      for_each_row<together>([&](std::size_t i) EGG_INLINE_LAMBDA {
        sums[i] = Arch::add_dot_pairs(sums[i], q[k / lanes], load_first<Arch>(key[i] + k, count));
      });
    });
    for_each_row<together>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const auto score = static_cast<std::int16_t>(reference::rescale(sum_lanes(sums[i]), divisor));
      scores[min(j + i, keys - 1)] = score;
      top = max(top, score);
    });
  }
  i32<Arch> totals(0);
  for (std::size_t j = 0; j < padded; j += lanes) {
    const i16<Arch> weights = attention_weights<Arch>(splat<Arch>(top) - load<Arch>(scores + j));
    totals += Arch::dot_pairs(weights, splat<Arch>(1));
    store<Arch>(scores + j, weights);
  }
  const std::int32_t reciprocal = attention_reciprocal(sum_lanes(totals));
  mix_values<Arch, 1>(task, size, {scores, 1, &reciprocal}, query, keys);
}

/// `scratch` has `tile_scratch_size` values. If it is null, every query goes alone.
template <class Arch, std::size_t Size>
void head_attention(const head_task& task, std::int16_t* scratch) {
  const extent<Size> size(task.size);
  // What does not fill a tile goes first, where queries see the fewest keys.
  const std::size_t alone = scratch == nullptr ? task.queries : task.queries % sums_together<Arch>;
  std::size_t query = 0;
  for (; query < alone; ++query) {
    // Decoding's loops are so short that the usual size gains a third from being static.
    if (Size == dynamic && task.size == 64) {
      attend_alone<Arch>(task, extent<Size == dynamic ? 64 : Size>(task.size), query);
    } else {
      attend_alone<Arch>(task, size, query);
    }
  }
  while (query < task.queries) {
    const std::size_t count = (task.queries - query - 1) % Arch::lanes + 1;
    attend_tile<Arch>(task, size, query, count, scratch);
    query += count;
  }
}

/// Beside the frame of a product, this takes no more of the stack than `gemm` does.
inline constexpr std::size_t stack_scratch_size = 4096;

/// The heads from `first` on.
template <class Arch, std::size_t Size>
[[gnu::noinline]] void attend_heads(const attention_task& task, std::size_t first) {
  static_assert(tile_scratch_size<Arch>(max_head_size, max_window) <= pool::buffer_size);
  alignas(64) std::int16_t on_stack[stack_scratch_size];
  const bool is_long =
      task.first.queries >= sums_together<Arch> &&
      tile_scratch_size<Arch>(task.first.size, task.first.keys) > stack_scratch_size;
  const scratch_lease lease(is_long);
  for (std::size_t i = first; i < task.count(); ++i) {
    head_attention<Arch, Size>(task.head(i), is_long ? lease.data() : on_stack);
  }
}

}  // namespace egg::detail::inline EGG_TARGET
