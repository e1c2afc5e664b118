#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "egg/backend/device.hpp"
#include "egg/core/error.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/tasks.hpp"

namespace egg {

class optimizer;
class population;

/// What some members read in a step, for the estimators that credit only that. It keeps a copy of
/// whatever the optimiser's estimator needs, and ignores the rest.
class observations {
 public:
  /// Call it for each product with a matrix. `x` has a row for each member.
  void inputs(parameter_id matrix, matrix_view<const std::int8_t> x) {
    const detail::tensor_info& info = info_of(matrix);
    detail::require_shape("observations: x", x, count_, info.cols);
    if (!detail::is_credited(info.credit, detail::credit_kind::inputs)) return;
    const std::size_t stride = padded_cols(matrix);
    std::vector<std::int8_t>& copy = inputs_[matrix.index].emplace_back(count_ * stride);
    for (std::size_t m = 0; m < count_; ++m) std::copy_n(x.row(m), info.cols, &copy[m * stride]);
  }

  /// Call it for each look-up in an embedding, with a row's number for each member.
  void rows(parameter_id embedding, std::span<const std::uint32_t> tokens) {
    const detail::tensor_info& info = info_of(embedding);
    detail::require(tokens.size() == count_, "observations: give one token for each member");
    detail::require(std::ranges::all_of(tokens, [&](std::uint32_t row) { return row < info.rows; }),
                    "observations: a token is not a row of the embedding");
    if (!detail::is_credited(info.credit, detail::credit_kind::rows)) return;
    rows_[embedding.index].emplace_back(tokens.begin(), tokens.end());
  }

 private:
  friend optimizer;
  friend population;

  observations(const detail::member_origin& origin, std::size_t count)
      : origin_(origin), count_(count) {}

  [[nodiscard]] const detail::tensor_info& info_of(parameter_id id) const {
    detail::require(id.index < origin_.owner->parameter_count(), "observations: no such parameter");
    return origin_.owner->info(id);
  }

  [[nodiscard]] std::size_t padded_cols(parameter_id id) const {
    return detail::round_up(origin_.owner->info(id).cols, detail::feature_unit);
  }

  [[nodiscard]] bool covers(parameter_id id) const {
    return inputs_.contains(id.index) || rows_.contains(id.index);
  }

  /// Shows a block what was recorded, as if its members had read it there, and has them vote.
  void vote(std::span<const detail::noise_spec> noise, std::span<const std::int8_t> shaped) const {
    const auto block = origin_.owner->make_block({.members = count_});
    std::map<std::size_t, detail::activations> staging;
    for (const auto& [index, calls] : inputs_)
      staging[index] = block->allocate(padded_cols({index}));
    std::vector<std::uint32_t> tokens(block->members());
    const detail::token_rows held = block->allocate_tokens(1);
    for (std::size_t done = 0; done < count_; done += block->members()) {
      const std::size_t members = std::min(block->members(), count_ - done);
      block->begin(noise, (origin_.first + done) / 2);
      for (const auto& [index, calls] : inputs_) {
        const std::size_t cols = padded_cols({index});
        for (const std::vector<std::int8_t>& x : calls) {
          block->write(staging[index], {&x[done * cols], members, cols});
          block->observe({index}, staging[index]);
        }
      }
      for (const auto& [index, calls] : rows_) {
        for (const std::vector<std::uint32_t>& read : calls) {
          std::copy_n(&read[done], members, tokens.begin());
          block->write(held, tokens);
          block->observe({index}, held);
        }
      }
      block->vote(shaped.subspan(done / 2, members / 2));
    }
  }

  detail::member_origin origin_;
  std::size_t count_;
  std::map<std::size_t, std::vector<std::vector<std::int8_t>>> inputs_;
  std::map<std::size_t, std::vector<std::vector<std::uint32_t>>> rows_;
};

}  // namespace egg
