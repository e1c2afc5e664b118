// How threads divide one product.
#pragma once

#include <cstddef>

#include "egg/core/extent.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/core/workers.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Work is counted in multiply-adds. Fetching a weight costs about as much as four of them, and
/// staging a term of x as much as sixteen.
inline constexpr std::size_t cost_of_weight = 4;
inline constexpr std::size_t cost_of_term = 16;
/// With less than this, a few microseconds' worth, a thread takes longer to wake than to work.
inline constexpr std::size_t least_thread_cost = 400'000;

/// A grid of parts, each of at most `rows` × `cols`.
struct partition {
  std::size_t rows;
  std::size_t cols;
};

EGG_INLINE constexpr std::size_t cost_of(partition part, std::size_t depth) {
  return (part.rows * part.cols + cost_of_weight * part.cols + cost_of_term * part.rows) * depth;
}

/// The grid of at most `threads` parts whose largest part costs least.
inline partition best_partition(std::size_t rows, std::size_t cols, std::size_t depth,
                                std::size_t threads) {
  partition best{rows, cols};
  threads = min(threads, cost_of(best, depth) / least_thread_cost);
  for (std::size_t down = 1; down <= threads; ++down) {
    const partition tried{min(rows, round_up(ceil_div(rows, down), 4)),
                          min(cols, round_up(ceil_div(cols, threads / down), column_unit))};
    if (cost_of(tried, depth) < cost_of(best, depth)) best = tried;
  }
  return best;
}

/// Calls `run(task)` for each part of a whole product.
template <class Run>
void share_product(const gemm_task& task, const workers& threads, const Run& run) {
  const patch whole = task.part;
  if (whole.rows == 0 || whole.cols == 0) return;
  if (threads.count() == 1) return run(task);
  const partition grid =
      best_partition(whole.rows, whole.cols, task.depth, static_cast<std::size_t>(threads.count()));
  const std::size_t across = ceil_div(whole.cols, grid.cols);
  threads.share(ceil_div(whole.rows, grid.rows) * across, [&](std::size_t index) {
    gemm_task own = task;
    own.part.row = index / across * grid.rows;
    own.part.col = index % across * grid.cols;
    own.part.rows = min(grid.rows, whole.rows - own.part.row);
    own.part.cols = min(grid.cols, whole.cols - own.part.col);
    run(own);
  });
}

}  // namespace egg::detail::inline EGG_TARGET
