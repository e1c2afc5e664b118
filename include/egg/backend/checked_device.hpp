#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/backend/checked_block.hpp"
#include "egg/backend/cpu_device.hpp"
#include "egg/backend/device.hpp"
#include "egg/backend/reference_table.hpp"

namespace egg::detail {

/// A device that the reference shadows. The first operation whose result differs throws.
class checked_device final : public device {
 public:
  explicit checked_device(std::unique_ptr<device> tested, parity_observer observer = {})
      : tested_(std::move(tested)), oracle_(reference_table, 1), observer_(std::move(observer)) {}

  parameter_id add(const tensor_info& info, bool with_fractions) override {
    tensors_.push_back(info);
    oracle_.add(info, with_fractions);
    return tested_->add(info, with_fractions);
  }

  void assign(parameter_id id, std::span<const std::int8_t> weights,
              std::span<const std::int16_t> fractions) override {
    oracle_.assign(id, weights, fractions);
    tested_->assign(id, weights, fractions);
  }

  [[nodiscard]] std::span<const std::int8_t> weights(parameter_id id) const override {
    return tested_->weights(id);
  }

  [[nodiscard]] std::span<const std::int16_t> fractions(parameter_id id) const override {
    return tested_->fractions(id);
  }

  /// One block at a time, so that "the first difference" is always the same one.
  [[nodiscard]] int threads() const override { return 1; }

  [[nodiscard]] std::unique_ptr<block> make_block() const override {
    return std::make_unique<checked_block>(*tested_, oracle_, tensors_, observer_);
  }

  void member_noise(const noise_spec& spec, factor side, std::uint64_t first_member,
                    matrix_view<std::int8_t> out) const override {
    std::vector<std::int8_t> expected(out.rows() * out.cols());
    oracle_.member_noise(spec, side, first_member, {expected.data(), out.rows(), out.cols()});
    tested_->member_noise(spec, side, first_member, out);
    std::vector<std::int8_t> actual;
    for (std::size_t row = 0; row < out.rows(); ++row) {
      actual.insert(actual.end(), out.row(row), out.row(row) + out.cols());
    }
    require_same("noise", actual, expected, out.cols(), observer_);
  }

  void update(std::span<const parameter_update> updates,
              std::span<const std::int8_t> fitness) override {
    oracle_.update(updates, fitness);
    tested_->update(updates, fitness);
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const tensor_info& info = tensors_[i];
      require_same("update fractions of " + info.name, fractions({i}), oracle_.fractions({i}),
                   info.cols, {});
      require_same("update " + info.name, weights({i}), oracle_.weights({i}), info.cols, observer_);
    }
  }

 private:
  std::unique_ptr<device> tested_;
  cpu_device oracle_;
  parity_observer observer_;
  std::vector<tensor_info> tensors_;
};

}  // namespace egg::detail
