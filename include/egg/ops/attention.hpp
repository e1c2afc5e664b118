// Causal multi-head attention.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "egg/arch/native.hpp"
#include "egg/core/attention_task.hpp"
#include "egg/core/overlap.hpp"
#include "egg/ops/attention/heads.hpp"
#include "egg/ops/attention/short_heads.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/ops/rope.hpp"
#include "egg/reference/attention.hpp"

namespace egg {

struct attention_options {
  std::size_t heads = 1;      ///< each has an equal share of the columns
  std::size_t sequences = 1;  ///< each has an equal share of every operand's rows
  /// For a key-value cache: how many of each sequence's rows of k and v are filled. By default,
  /// all.
  std::size_t length = dynamic;
};

namespace detail::inline EGG_TARGET {

/// On whole arrays of queries, keys and values.
struct attention_op {
  static constexpr const char* name = "attention";

  template <class Arch, std::size_t Size = dynamic>
  static void run(const attention_task& task) {
    if constexpr (is_scalar<Arch>) {
      for (std::size_t i = 0; i < task.count(); ++i) reference::attention(task.head(i));
    } else {
      const std::size_t done = attend_short_heads<Arch>(task);
      if (done < task.count()) attend_heads<Arch, Size>(task, done);
    }
  }

  static void self_test(auto& t) {
    constexpr std::size_t size = 40;
    const auto rows = [](const auto& view) {
      return strided<const std::int8_t>{view.data(), view.stride()};
    };
    const byte_rows out = t.output();
    t.template call<attention_op>(attention_task{{rows(t.input()),
                                                  rows(t.input(t.rows + 2)),
                                                  rows(t.input(t.rows + 2)),
                                                  {out.data(), out.stride()},
                                                  t.rows,
                                                  t.rows + 2,
                                                  size,
                                                  attention_scale(size)}});
  }
};

/// A model's attention. It appends the keys and values of its positions to each member's KV cache,
/// and each query sees that up to its own. Positions come in order, and may start again from zero.
struct attend_op {
  static constexpr const char* name = "attend";
  /// On lanes too it takes several positions in one call, and so loads each key once for them.
  static constexpr bool takes_positions_together = true;

  activations out;
  activations qkv;  ///< queries, keys and values, end to end
  kv_cache cache;
  std::size_t heads;
  scale divisor = attention_scale(out.features / heads);

  static void operands(auto& op, auto&& visit) {
    visit(op.out, op.qkv, op.cache, op.cache.positions, op.heads, op.divisor, current_positions{},
          scratch_bytes{attending_positions * op.cache.positions * sizeof(std::int16_t)});
  }

  void require_valid(position_range at) const {
    require_head_size(out.features / heads);
    require(at.end() <= cache.positions, "attend: the position is past the cache's end");
  }

  /// A member's cache is a row for each position: its key, then its value.
  template <class Arch>
  static void run(const byte_rows& y, const const_rows& x, std::int8_t* kept, std::size_t window,
                  std::size_t head_count, scale by, position_range at, void* /*scratch*/) {
    const std::size_t width = y.cols();
    for (std::size_t row = 0; row < x.rows(); ++row) {
      const std::size_t place = row / at.count * window + at.first + row % at.count;
      __builtin_memcpy(kept + place * 2 * width, x.row(row) + width, 2 * width);
    }
    const head_task first{{x.data(), x.stride()},
                          {kept, 2 * width},
                          {kept + width, 2 * width},
                          {y.data(), y.stride()},
                          at.count,
                          at.end(),
                          width / head_count,
                          by};
    attention_op::run<Arch>({first, head_count, x.rows() / at.count, window});
  }

  template <class Arch>
  static void run_lanes(lane_values y, lane_values x, std::int8_t* kept, std::size_t window,
                        std::size_t head_count, scale by, position_range at, void* scratch) {
    block_attention<Arch>({y.data, x.data, kept, window, at.first, head_count,
                           y.features / head_count, by, static_cast<std::int16_t*>(scratch),
                           at.count});
  }

  static void self_test(auto& t) {
    const kv_cache kept = t.cache(3, t.narrow);
    for (std::size_t position = 0; position < 3; ++position) {
      t.run(attend_op{t.output(t.narrow), t.input(3 * t.narrow), kept, t.narrow / head_unit},
            {position, 1});
    }
  }
};

/// A cache's unfilled rows are never read, so `out` may lie there.
inline void require_apart_from_cache(const char* message, const byte_rows& out,
                                     const const_rows& cache, std::size_t room, std::size_t keys) {
  if (!overlap(out, cache)) return;
  for (std::size_t first = 0; first < cache.rows(); first += room) {
    require(!overlap(out, cache.block(first, 0, keys, cache.cols())), message);
  }
}

inline attention_task checked_attention(const const_rows& q, const const_rows& k,
                                        const const_rows& v, const byte_rows& out,
                                        const attention_options& options) {
  if (options.heads == 0 || q.cols() % options.heads != 0) {
    throw error("attention: " + std::to_string(options.heads) + " heads do not divide the width " +
                std::to_string(q.cols()));
  }
  const std::size_t size = q.cols() / options.heads;
  require_head_size(size);
  require_shape("attention: k", k, k.rows(), q.cols());
  require_shape("attention: v", v, k.rows(), q.cols());
  require_shape("attention: out", out, q.rows(), q.cols());
  require(options.sequences > 0 && q.rows() % options.sequences == 0 &&
              k.rows() % options.sequences == 0,
          "attention: the sequences must divide the rows of q and of k");
  const std::size_t room = k.rows() / options.sequences;
  const std::size_t queries = q.rows() / options.sequences;
  const std::size_t keys = options.length == dynamic ? room : options.length;
  require(keys <= room, "attention: the length is more than a sequence's rows of k");
  require(keys <= max_window, "attention: a sequence may have 4096 keys at most");
  require(queries <= keys,
          "attention: each query needs its own key: give no more rows of q than k");
  require(is_same_or_apart(out, q),
          "attention: out overlaps q: it must be q itself, or lie apart from it");
  require_apart_from_cache("attention: out overlaps k: give it memory of its own", out, k, room,
                           keys);
  require_apart_from_cache("attention: out overlaps v: give it memory of its own", out, v, room,
                           keys);
  const head_task first{{q.data(), q.stride()},
                        {k.data(), k.stride()},
                        {v.data(), v.stride()},
                        {out.data(), out.stride()},
                        queries,
                        keys,
                        size,
                        attention_scale(size)};
  return {first, options.heads, options.sequences, room};
}

}  // namespace detail::inline EGG_TARGET

/// out = softmax(q kᵀ / √head size) v for each head, in Q4, where a query sees its own position and
/// earlier ones. The rows of q are the last positions of k and v: all of them for a whole window,
/// or one for a token against a cache, with the same result. `out` may be q, and otherwise overlaps
/// no input.
template <class Arch = arch::preferred, std::size_t HeadSize = dynamic>
EGG_PER_TARGET void attention(matrix_view<const std::int8_t> q, matrix_view<const std::int8_t> k,
                              matrix_view<const std::int8_t> v, matrix_view<std::int8_t> out,
                              const attention_options& options = {}) {
  const detail::attention_task task = detail::checked_attention(q, k, v, out, options);
  detail::require_static_head_size<HeadSize>(task.first.size);
  if (task.first.queries == 0) return;
  detail::run_kernel<detail::attention_op, Arch, HeadSize>(task);
}

}  // namespace egg
