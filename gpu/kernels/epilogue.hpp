// All that happens to a fragment of 16 sums between the matmul and memory. The task chooses the
// passes, so every branch but the one on the size of x·b goes the same way in all threads.
#pragma once

#include "egg/reference/gemm.hpp"
#include "egg/reference/gru.hpp"
#include "gpu/kernels/threads.hpp"

namespace egg::detail::gpu {

/// A matmul's strides fit 32 bits, which makes this one instruction.
EGG_DEVICE const std::int8_t* row_of(rows_in rows, u32 index) {
  return rows.data + u64{index} * static_cast<u32>(rows.stride);
}

struct fragment {
  int values[unit];
  u32 row;
  u32 member;
  u32 col;
  const int* projections;  ///< the member's x·b, signed as its a is; terms are `tile_size` apart
};

/// One output's low-rank term, whatever its size.
EGG_RARELY int wide_low_rank_term(const int* projections, const std::int8_t* a, u32 cols, u32 rank,
                                  int multiplier, int shift) {
  std::int64_t term = 0;
  EGG_KEEP_LOOP
  for (u32 r = 0; r < rank; ++r) term += std::int64_t{projections[r * tile_size]} * a[r * cols];
  return static_cast<int>(clip((term * multiplier) >> shift, low_rank_limit));
}

EGG_DEVICE void add_low_rank(const matmul_task& task, fragment& at, const std::int8_t* a,
                             const packed<4>& first_a) {
  std::int64_t size = magnitude(at.projections[0]);
  EGG_KEEP_LOOP
  for (u32 r = 1; r < task.rank; ++r) size += magnitude(at.projections[r * tile_size]);
  if (size * task.multiplier > narrow_projection_limit) {
    unrolled([&](u32 i) {
      at.values[i] += wide_low_rank_term(at.projections, a + i, task.cols, task.rank,
                                         task.multiplier, task.shift);
    });
    return;
  }
  int terms[unit];
  const int first_factor = at.projections[0] * task.multiplier;
  unrolled([&](u32 i) { terms[i] = first_factor * first_a.byte(i); });
  EGG_KEEP_LOOP
  for (u32 r = 1; r < task.rank; ++r) {
    const int factor = at.projections[r * tile_size] * task.multiplier;
    const packed<4> next = load(a + r * task.cols);
    unrolled([&](u32 i) { terms[i] += factor * next.byte(i); });
  }
  unrolled([&](u32 i) { at.values[i] += terms[i] >> task.shift; });
}

/// Leaves values of int16, or values that clip to the same bytes.
EGG_DEVICE void divide(const matmul_task& task, fragment& at) {
  const scale divisor = task.divisor;
  if (task.sum_bias != nullptr) {
    unrolled([&](u32 i) {
      at.values[i] =
          reference::rescale(std::int64_t{at.values[i]} + task.sum_bias[at.col + i], divisor);
    });
  } else if (divisor.multiplier != q15_one || task.output == matmul_output::words) {
    unrolled([&](u32 i) { at.values[i] = reference::rescale(at.values[i], divisor); });
  } else {
    unrolled([&](u32 i) { at.values[i] >>= divisor.shift; });
  }
}

EGG_TABLE auto gelu_table = [] {
  table<std::int8_t, 2 * int8_limit + 1> result{};
  for (int x = -int8_limit; x <= int8_limit; ++x)
    result.at[x + int8_limit] = clip8(reference::gelu(x));
  return result;
}();

EGG_DEVICE void follow_with_gru(const matmul_task& task, const fragment& at, std::size_t offset) {
  const packed<4> state = load(task.state + offset);
  if (task.gated != nullptr) {
    store_bytes(task.gated + offset,
                [&](u32 i) { return reference::gated_state(at.values[i], state.byte(i)); });
    return;
  }
  const packed<4> forget = load(task.forget + offset);
  const packed<4> residual = task.residual != nullptr ? load(task.residual + offset) : packed<4>{};
  int next[unit];
  unrolled([&](u32 i) {
    next[i] = reference::blended_state(forget.byte(i), at.values[i], state.byte(i));
  });
  store_bytes(task.state + offset, [&](u32 i) { return next[i]; });
  if (task.residual == nullptr) return;
  store_bytes(task.residual + offset, [&](u32 i) { return clip8(residual.byte(i, next[i])); });
}

EGG_DEVICE void finish_fragment(const matmul_task& task, fragment& at) {
  const std::size_t offset = u64{at.row} * static_cast<u32>(task.out_stride) + at.col;
  if (task.output == matmul_output::gradient) {
    unrolled([&](u32 i) {
      if (at.col + i >= task.cols) return;
      atomic_add(static_cast<std::int64_t*>(task.out) + offset + i, at.values[i]);
    });
    return;
  }

  // These loads overlap only if they all come before the first use of any.
  const std::int8_t* a =
      task.rank > 0 ? row_of(task.a, at.member >> task.paired) + at.col : nullptr;
  const packed<4> first_a = a != nullptr ? load(a) : packed<4>{};
  const packed<4> addend = task.addend != nullptr ? load(task.addend + offset) : packed<4>{};
  const packed<4> bias =
      task.bias.data != nullptr ? load(row_of(task.bias, at.member) + at.col) : packed<4>{};

  if (a != nullptr) add_low_rank(task, at, a, first_a);
  if (task.output == matmul_output::sums) {
    packed<unit> sums;
    unrolled([&](u32 i) { sums.words[i] = static_cast<u32>(at.values[i]); });
    store(static_cast<std::int32_t*>(task.out) + offset, sums);
    return;
  }
  divide(task, at);
  if (task.output == matmul_output::words) {
    store_halves(static_cast<std::int16_t*>(task.out) + offset, [&](u32 i) {
      return saturate16(saturate16(addend.byte(i, at.values[i])) + bias.byte(i));
    });
    return;
  }

  if (task.addend != nullptr || task.bias.data != nullptr) {
    unrolled([&](u32 i) { at.values[i] = clip(at.values[i], int8_limit); });
    if (task.addend != nullptr)
      unrolled([&](u32 i) { at.values[i] = addend.byte(i, at.values[i]); });
    if (task.bias.data != nullptr)
      unrolled([&](u32 i) { at.values[i] = bias.byte(i, at.values[i]); });
  }
  unrolled([&](u32 i) { at.values[i] = min(max(at.values[i], task.floor), int8_limit); });
  if (task.gelu != 0)
    unrolled(
        [&](u32 i) { at.values[i] = gelu_table.at[static_cast<u32>(at.values[i] + int8_limit)]; });
  if (task.state != nullptr) follow_with_gru(task, at, offset);
  store_bytes(static_cast<std::int8_t*>(task.out) + offset, [&](u32 i) { return at.values[i]; });
}

}  // namespace egg::detail::gpu
