// The optimiser's step on one tile of weights, and what matmuls must then know of the new ones.
#pragma once

#include "egg/gemm/row_summaries.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/reference/update.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Every instruction set compiles the same loops.
struct update_op {
  static constexpr const char* name = "update";

  template <class Arch>
  static void run(const update_task& task) {
    reference::update(task);
  }
};

/// Only atoms with unsigned panels need a summary.
struct summarize_op {
  static constexpr const char* name = "summarize";

  template <class Arch>
  static void run_lanes(const const_rows& weights, row_summary& summary) {
    if constexpr (Arch::unsigned_panels) {
      summarize_rows<Arch>({weights.data(), weights.stride()}, weights.rows(), weights.cols(),
                           summary);
    }
  }
};

}  // namespace egg::detail::inline EGG_TARGET
