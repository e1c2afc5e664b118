#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "egg/estimators/observer.hpp"
#include "egg/runtime/member_weights.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Runs operations on a CPU, by turning their operands into a kernel's arguments.
///
/// On lanes it has one SIMD vector of pairs, which stay in cache through a whole model. That is how
/// a CPU trains. On rows it has any number of members and calls the public kernels: with one member
/// for sampling and short evaluations, and with the scalar kernels as the reference.
template <layout Layout>
class cpu_executor final : public block {
  static constexpr bool on_lanes = Layout == layout::lanes;

 public:
  cpu_executor(const kernel_table& kernels, member_weights<Layout> weights,
               std::shared_ptr<accumulator_pool> pool, std::size_t member_count, tiling chosen)
      : kernels_(&kernels),
        weights_(std::move(weights)),
        observer_(kernels, std::move(pool), member_count / 2),
        tiling_(chosen),
        losses_(member_count) {}

  [[nodiscard]] std::size_t members() const override { return losses_.size(); }
  [[nodiscard]] tiling tiles() const override { return tiling_; }

  std::size_t allocate(const buffer& shape) override {
    if (on_lanes) require_block_width(shape);
    const std::size_t row =
        on_lanes && shape.kind == buffer_kind::bytes ? 2 * shape.features : shape.row_bytes();
    buffers_.push_back(
        {aligned_buffer<std::byte>(shape.positions * members() * row), members() * row});
    return buffers_.size() - 1;
  }

  [[nodiscard]] bool supports(const operation& op) const override {
    return std::visit([]<class Op>(const Op& /*each*/) { return has_kernel<Op>; }, op);
  }

  void run(const operation& op, position_range at) override {
    std::visit([&](const auto& each) { this->run_op(each, at); }, op);
  }

  void write(activations to, std::size_t position, const_rows rows) override {
    if constexpr (on_lanes) {
      kernels_->on_lanes<to_lanes_op>()(argument(to, {{position}}), rows);
    } else {
      for (std::size_t m = 0; m < rows.rows(); ++m) {
        std::copy_n(rows.row(m), to.features, data<std::int8_t>(to, position) + m * to.features);
      }
    }
  }

  void read(activations from, std::size_t position, byte_rows rows) override {
    read_as(from, position, rows);
  }
  void read(activations from, std::size_t position, matrix_view<std::int16_t> rows) override {
    read_as(from, position, rows);
  }

  void write(token_rows to, position_range at, std::span<const std::uint32_t> ids) override {
    std::copy_n(ids.data(), at.count * to.features * members(), data<std::uint32_t>(to, at.first));
  }

  void read(token_rows from, position_range at, std::span<std::uint32_t> ids) override {
    std::copy_n(data<std::uint32_t>(from, at.first), at.count * from.features * members(),
                ids.data());
  }

  [[nodiscard]] std::span<const std::int64_t> losses() override { return losses_; }

  void observe(table_part table, token_rows tokens, position_range at) override {
    if (!observer_.wants(table.parameter, gradient_source::rows)) return;
    observer_.see_rows(table.parameter,
                       {data<std::uint32_t>(tokens, at.first), at.count * members()});
  }

  void observe(matrix_part weights, activations in, position_range at) override {
    if (!observer_.wants(weights.parameter, gradient_source::inputs)) return;
    for (std::size_t t = at.first; t < at.end(); ++t) {
      kernel<project_op>()(argument(in, {{t}}), weights_.matrix(weights, false),
                           observer_.see_input(weights.parameter),
                           argument(scratch_bytes{in.features}, {}));
      if (const auto sample = observer_.sample_of(weights.parameter, in.features))
        read(in, t, *sample);
    }
  }

  void accumulate(std::span<const std::int8_t> weights) override { observer_.accumulate(weights); }

  void credit(const layer_credit& given) override { observer_.credit(given); }

 private:
  struct storage {
    aligned_buffer<std::byte> bytes;
    std::size_t position_bytes;
  };

  /// The positions of one call of a kernel, among all those of its operation.
  struct call {
    position_range at{};
    position_range all = at;
  };

  /// Token ids have one layout, so an operation on them needs no kernel on lanes.
  template <class Op>
  static constexpr bool has_kernel = !on_lanes || has_lane_kernel<Op> || requires(Op op) {
    requires std::same_as<decltype(op.out), token_rows>;
  };

  template <class Op>
  [[nodiscard]] auto kernel() const {
    if constexpr (on_lanes && has_lane_kernel<Op>) {
      return kernels_->on_lanes<Op>();
    } else {
      return kernels_->on_rows<Op>();
    }
  }

  void start() override {
    std::ranges::fill(losses_, 0);
    weights_.begin(noise(), first_pair());
    observer_.begin(noise(), first_pair());
  }

  template <class Op>
  void run_op(const Op& op, position_range all) {
    if constexpr (requires { op.require_valid(all); }) op.require_valid(all);
    if constexpr (std::same_as<Op, embed_op>) observe(op.table, op.tokens, all);
    if constexpr (std::same_as<Op, linear_op>) {
      if (op.weights.first == 0) observe(op.weights, op.in, all);
    }
    if constexpr (has_kernel<Op>) {
      const bool together = on_lanes ? requires { Op::takes_positions_together; } : members() == 1;
      for (call now{{all.first, together ? all.count : 1}, all}; now.at.first < all.end();
           now.at.first += now.at.count) {
        Op::operands(op, [&](const auto&... each) {
          this->template kernel<Op>()(this->argument(each, now)...);
        });
      }
    } else {
      throw error(std::string(Op::name) + " has no kernel on lanes");
    }
  }

  template <class T>
  T* data(const buffer& held, std::size_t position) {
    storage& kept = buffers_[held.index];
    return reinterpret_cast<T*>(kept.bytes.data() + held.place_of(position) * kept.position_bytes);
  }

  // What each kind of operand becomes; see ops/descriptor.hpp.

  auto argument(const activations& held, const call& now) {
    auto* values = held ? data<std::int16_t>(held, now.at.first) : nullptr;
    if constexpr (on_lanes) {
      return lane_values{values, held.features, held.is_wide()};
    } else {
      return any_rows{values, held ? now.at.count * members() : 0, held.features, held.is_wide()};
    }
  }
  strided<std::uint32_t> argument(const token_rows& held, const call& now) {
    return {data<std::uint32_t>(held, now.at.first), members()};
  }
  std::int8_t* argument(const kv_cache& held, const call& /*now*/) {
    return data<std::int8_t>(held, 0);
  }
  const auto& argument(const matrix_part& part, const call& /*now*/) {
    return weights_.matrix(part, true);
  }
  const auto& argument(const table_part& part, const call& /*now*/) {
    return weights_.matrix(part, false);
  }
  auto argument(const vector_part& part, const call& /*now*/) { return weights_.vector(part); }
  static position_range argument(const current_positions& /*tag*/, const call& now) {
    return now.at;
  }

  static node_noise argument(node_noise noise, const call& now) {
    noise.position += now.at.first - now.all.first;
    return noise;
  }

  void* argument(const scratch_bytes& wanted, const call& /*now*/) {
    if (scratch_.size() < wanted.size * members()) scratch_.resize(wanted.size * members());
    return scratch_.data();
  }

  loss_sums argument(const member_losses& wanted, const call& now) {
    const std::size_t each = wanted.slices * members();
    if (terms_.size() < now.all.count * each) terms_.resize(now.all.count * each);
    return {&terms_[(now.at.first - now.all.first) * each], wanted.slices, losses_.data(),
            members()};
  }

  template <class Value>
  static Value argument(const Value& value, const call& /*now*/) {
    return value;
  }

  template <class T>
  void read_as(activations from, std::size_t position, matrix_view<T> rows) {
    if constexpr (on_lanes) {
      kernels_->on_lanes<from_lanes_op<T>>()(rows, argument(from, {{position}}));
    } else {
      const auto copy = [&](const auto* values) {
        for (std::size_t m = 0; m < rows.rows(); ++m, values += from.features) {
          for (std::size_t k = 0; k < from.features; ++k) rows(m, k) = static_cast<T>(values[k]);
        }
      };
      if (from.is_wide()) return copy(data<std::int16_t>(from, position));
      copy(data<std::int8_t>(from, position));
    }
  }

  const kernel_table* kernels_;
  member_weights<Layout> weights_;
  read_observer observer_;
  tiling tiling_;
  aligned_buffer<std::int64_t> losses_;
  std::vector<storage> buffers_;
  aligned_buffer<std::byte> scratch_;
  aligned_buffer<slice_terms> terms_;  // positions × members × slices
};

}  // namespace egg::detail::inline EGG_TARGET
