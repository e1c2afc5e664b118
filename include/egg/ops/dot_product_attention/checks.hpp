// The checks of float attention's operands.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "egg/core/error.hpp"
#include "egg/core/heads_view.hpp"
#include "egg/core/overlap.hpp"

namespace egg::detail::inline EGG_TARGET {

[[noreturn, gnu::cold]] inline void refuse_attention(const std::string& cause) {
  throw error("scaled_dot_product_attention: " + cause);
}

struct heads_shape {
  std::size_t batch;
  std::size_t heads;
  std::size_t positions;
  std::size_t size;

  [[nodiscard]] std::string text() const {
    return std::to_string(batch) + " x " + std::to_string(heads) + " x " +
           std::to_string(positions) + " x " + std::to_string(size);
  }
};

/// With `broadcasts`, any dimension but the last may also be 1.
template <class T>
void require_heads_shape(const char* what, const heads_view<T>& view, const heads_shape& wanted,
                         bool broadcasts = false) {
  const auto fits = [&](std::size_t given, std::size_t needed) {
    return given == needed || (broadcasts && given == 1);
  };
  if (fits(view.batch(), wanted.batch) && fits(view.heads(), wanted.heads) &&
      fits(view.positions(), wanted.positions) && view.size() == wanted.size) {
    return;
  }
  const heads_shape given{view.batch(), view.heads(), view.positions(), view.size()};
  refuse_attention(std::string(what) + " is " + given.text() + ", but must be " + wanted.text() +
                   (broadcasts ? ", where any of the first three may be 1" : ""));
}

/// One head's bytes. Rows that overlap each other count as one run.
template <class T>
footprint footprint_of_head(const heads_view<T>& view, std::size_t index) {
  const auto start =
      reinterpret_cast<std::uintptr_t>(view.row(index / view.heads(), index % view.heads(), 0));
  const std::size_t width = view.size() * sizeof(T);
  const std::size_t stride = view.strides().position * sizeof(T);
  if (stride >= width) return {start, view.positions(), width, stride};
  const std::size_t run = (view.positions() - 1) * stride + width;
  return {start, 1, run, run};
}

/// Operands in different buffers cost a few comparisons. Those that interleave are compared head by
/// head.
template <class T>
void require_apart(const char* what, const heads_view<float>& out, const heads_view<T>& in) {
  if (in.is_empty()) return;
  const std::size_t out_heads = out.batch() * out.heads();
  const std::size_t in_heads = in.batch() * in.heads();
  if (footprint_of_head(out, 0).start >= footprint_of_head(in, in_heads - 1).end() ||
      footprint_of_head(in, 0).start >= footprint_of_head(out, out_heads - 1).end()) {
    return;
  }
  for (std::size_t i = 0; i < out_heads; ++i) {
    const footprint written = footprint_of_head(out, i);
    for (std::size_t j = 0; j < in_heads; ++j) {
      const footprint read = footprint_of_head(in, j);
      if (written.start < read.end() && read.start < written.end() && rows_meet(written, read))
        refuse_attention(std::string("out overlaps ") + what + ": give it memory of its own");
    }
  }
}

/// Each dimension must step over the whole of any with a smaller stride.
inline void require_distinct_rows(const heads_view<float>& out) {
  const std::size_t counts[] = {out.batch(), out.heads(), out.positions(), out.size()};
  const std::size_t strides[] = {out.strides().batch, out.strides().head, out.strides().position,
                                 1};
  for (std::size_t i = 0; i < 4; ++i) {
    if (counts[i] > 1 && strides[i] == 0) refuse_attention("a stride of out is zero");
    for (std::size_t j = 0; j < 4; ++j) {
      if (i != j && counts[i] > 1 && counts[j] > 1 && strides[j] <= strides[i] &&
          strides[i] < counts[j] * strides[j]) {
        refuse_attention("the strides of out make its rows overlap each other");
      }
    }
  }
}

inline bool is_same_view(const heads_view<float>& out, const heads_view<const float>& q) {
  return out.data() == q.data() && out.size() == q.size() &&
         out.strides().batch == q.strides().batch && out.strides().head == q.strides().head &&
         out.strides().position == q.strides().position;
}

}  // namespace egg::detail::inline EGG_TARGET
