#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "egg/core/error.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/es/recorded_reads.hpp"
#include "egg/runtime/device.hpp"

namespace egg {

class optimizer;
class population;

/// What some members read in a step, for the estimators whose gradient depends on that. It keeps a
/// copy of whatever the optimiser's estimator needs, and ignores the rest.
class observations {
 public:
  /// Call it for each product with a matrix. `x` has a row for each member, which is zeros for one
  /// that takes no part in the product.
  EGG_PER_TARGET void inputs(parameter_id matrix, matrix_view<const std::int8_t> x) {
    const detail::tensor_info& info = info_of(matrix);
    detail::require_shape("observations: x", x, count_, info.cols);
    if (!detail::is_observed(info.source, detail::gradient_source::inputs)) return;
    reads_.add_inputs(matrix, x);
  }

  /// Call it for each look-up in an embedding, with a row's number for each member.
  EGG_PER_TARGET void rows(parameter_id embedding, std::span<const std::uint32_t> tokens) {
    const detail::tensor_info& info = info_of(embedding);
    detail::require(tokens.size() == count_, "observations: give one token for each member");
    detail::require(std::ranges::all_of(tokens, [&](std::uint32_t row) { return row < info.rows; }),
                    "observations: a token is not a row of the embedding");
    if (!detail::is_observed(info.source, detail::gradient_source::rows)) return;
    reads_.add_rows(embedding, tokens);
  }

  EGG_COPYABLE(observations);

 private:
  friend optimizer;
  friend population;

  EGG_PER_TARGET observations(const detail::member_origin& origin, std::size_t count)
      : origin_(origin), count_(count), reads_(count / 2) {}

  [[nodiscard]] EGG_PER_TARGET const detail::tensor_info& info_of(parameter_id id) const {
    detail::require(id.index < origin_.owner->parameter_count(), "observations: no such parameter");
    return origin_.owner->info(id);
  }

  detail::member_origin origin_;
  std::size_t count_;
  detail::recorded_reads reads_;
};

}  // namespace egg
