#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/runtime/checked_block.hpp"
#include "egg/runtime/cpu_device.hpp"
#include "egg/runtime/device.hpp"
#include "egg/runtime/reference_table.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A device that the reference shadows. The first operation whose result differs throws.
class checked_device final : public device {
 public:
  explicit checked_device(std::unique_ptr<device> tested, parity_observer observer = {})
      : tested_(std::move(tested)), oracle_(reference_table, 1), observer_(std::move(observer)) {}

  parameter_id add(const tensor_info& info) override {
    tensors_.push_back(info);
    oracle_.add(info);
    return tested_->add(info);
  }

  [[nodiscard]] std::size_t parameter_count() const override { return tensors_.size(); }
  [[nodiscard]] const tensor_info& info(parameter_id id) const override {
    return tensors_[id.index];
  }

  void assign(parameter_id id, slot part, std::span<const std::byte> bytes) override {
    oracle_.assign(id, part, bytes);
    tested_->assign(id, part, bytes);
  }

  [[nodiscard]] std::span<const std::byte> bytes(parameter_id id, slot part) const override {
    return tested_->bytes(id, part);
  }

  /// One block at a time, so that "the first difference" is always the same one.
  [[nodiscard]] int threads() const override { return 1; }
  [[nodiscard]] block_traits blocks() const override { return tested_->blocks(); }

  /// The reference needs a block for every four members, so there are few.
  [[nodiscard]] std::unique_ptr<block> make_block(const block_request& request) const override {
    block_request few = request;
    few.members = min<std::size_t>(request.members, 256);
    return std::make_unique<checked_block>(tested_->make_block(few), oracle_, tensors_, observer_);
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

  void update(std::span<const parameter_update> updates, std::span<const std::int8_t> fitness,
              gradient_sums pool) override {
    oracle_.update(updates, fitness, pool);
    tested_->update(updates, fitness, pool);
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      for (const slot part : {slot::master_bits, slot::input_mean})
        compare<std::int16_t>({i}, part, {});
      for (const slot part : {slot::momentum, slot::variance, slot::average}) {
        compare<std::int32_t>({i}, part, {});
      }
      compare<std::int8_t>({i}, slot::weights, observer_);
    }
  }

  void take_gradient(std::span<const parameter_update> updates,
                     std::span<const std::int8_t> fitness, std::uint64_t first_pair,
                     gradient_sums pool) override {
    std::vector<std::int64_t> expected(pool.sums.size());
    oracle_.take_gradient(updates, fitness, first_pair, {expected, pool.with_noise});
    tested_->take_gradient(updates, fitness, first_pair, pool);
    require_same("votes", pool.sums, std::span(expected), expected.size(), observer_);
  }

 private:
  template <class T>
  void compare(parameter_id id, slot part, const parity_observer& observer) const {
    require_same("update " + (traits_of(part).prefix + info(id).name), values<T>(id, part),
                 oracle_.values<T>(id, part), info(id).cols, observer);
  }

  std::unique_ptr<device> tested_;
  cpu_device oracle_;
  parity_observer observer_;
  std::vector<tensor_info> tensors_;
};

}  // namespace egg::detail::inline EGG_TARGET
