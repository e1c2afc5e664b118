// Causal multi-head attention, and rotary positions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "egg/arch/native.hpp"
#include "egg/core/attention_task.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/overlap.hpp"
#include "egg/core/rope_table.hpp"
#include "egg/core/row_kernels.hpp"
#include "egg/ops/head_attention.hpp"
#include "egg/ops/short_attention.hpp"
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

template <class Arch, std::size_t Size = dynamic>
void attention_rows(const attention_task& task) {
  if constexpr (is_scalar<Arch>) {
    for (std::size_t i = 0; i < task.count(); ++i) reference::attention(task.head(i));
  } else {
    const std::size_t done = attend_short_heads<Arch>(task);
    if (done < task.count()) attend_heads<Arch, Size>(task, done);
  }
}

/// Row i takes the turns that start `i · head_size` after `turns`.
template <class Arch, std::size_t Size = dynamic>
EGG_KERNEL void rope_rows(const byte_rows& x, const std::int16_t* angles, std::size_t head_size) {
  const extent<Size> size(head_size);
  const std::size_t cols = x.cols();
  for (std::size_t i = 0; i < x.rows(); ++i, angles += size.size()) {
    std::int8_t* const row = x.row(i);
    if constexpr (is_scalar<Arch>) {
      reference::rope(row, cols, angles, size.size());
    } else {
      for (std::size_t k = 0; k < size.size(); k += Arch::lanes) {
        const std::size_t count = size.size() - k;
        const rotation<Arch> factors(load_first<Arch>(angles + k, count));
        for (std::size_t at = k; at < cols; at += size.size()) {
          const auto pairs = reinterpret_lanes<i32<Arch>>(load_first<Arch>(row + at, count));
          const i32<Arch> both = (rotated<Arch>(pairs, factors.first) & i32<Arch>(0xffff)) |
                                 (rotated<Arch>(pairs, factors.second) << 16);
          store_first<Arch>(row + at, count, clip_lanes<Arch>(as_pairs<Arch>(both)));
        }
      }
    }
  }
}

template <std::size_t HeadSize>
void require_static_head_size(std::size_t size) {
  static_assert(HeadSize == dynamic || (HeadSize >= head_unit && HeadSize <= max_head_size &&
                                        HeadSize % head_unit == 0),
                "a head's size must be a multiple of 8, from 8 to 1024");
  require(extents_agree(HeadSize, size), "the heads do not have the size that the template names");
}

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
template <class Arch = arch::native, std::size_t HeadSize = dynamic>
EGG_PER_TARGET void attention(matrix_view<const std::int8_t> q, matrix_view<const std::int8_t> k,
                              matrix_view<const std::int8_t> v, matrix_view<std::int8_t> out,
                              const attention_options& options = {}) {
  const detail::attention_task task = detail::checked_attention(q, k, v, out, options);
  detail::require_static_head_size<HeadSize>(task.first.size);
  if (task.first.queries == 0) return;
  if constexpr (detail::is_dispatched<Arch>) {
    Arch::kernels().attention(task);
  } else {
    detail::attention_rows<Arch, HeadSize>(task);
  }
}

/// Turns every head of row i of x, in place, by the angles of position `first_position` + i.
template <class Arch = arch::native, std::size_t HeadSize = dynamic>
EGG_PER_TARGET void rope(matrix_view<std::int8_t> x, const rope_table& table,
                         std::size_t first_position = 0) {
  detail::require_static_head_size<HeadSize>(table.head_size());
  detail::require(x.cols() % table.head_size() == 0, "rope: the head size must divide the width");
  detail::require(
      first_position <= table.positions() && x.rows() <= table.positions() - first_position,
      "rope: the rows reach past the table's positions");
  if (x.rows() == 0) return;
  if constexpr (detail::is_dispatched<Arch>) {
    Arch::kernels().rope(x, table.at(first_position).data(), table.head_size());
  } else {
    detail::rope_rows<Arch, HeadSize>(x, table.at(first_position).data(), table.head_size());
  }
}

}  // namespace egg
