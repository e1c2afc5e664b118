#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/runtime/checked_executor.hpp"
#include "egg/runtime/cpu_device.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A device that the reference shadows. The first operation whose result differs throws.
class checked_device final : public device {
 public:
  explicit checked_device(std::unique_ptr<device> tested, parity_observer observer = {})
      : tested_(std::move(tested)),
        oracle_(reference_kernels(), 1),
        observer_(std::move(observer)) {}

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

  [[nodiscard]] const kernel_table* host_kernels() const override {
    return tested_->host_kernels();
  }

  /// One block at a time, so that "the first difference" is always the same one.
  [[nodiscard]] int threads() const override { return 1; }
  [[nodiscard]] block_traits blocks() const override { return tested_->blocks(); }

  /// It has no more members than one block of the reference may.
  [[nodiscard]] std::unique_ptr<block> make_block(const block_request& request) const override {
    block_request few = request;
    few.members = min(request.members, 2 * gradient_chunk_pairs);
    return checked(tested_->make_block(few));
  }

  /// For a block of the device under test.
  [[nodiscard]] std::unique_ptr<block> checked(std::unique_ptr<block> tested) const {
    std::unique_ptr<block> oracle = oracle_.make_rows(tested->members());
    return std::make_unique<checked_executor>(std::move(tested), std::move(oracle), *this,
                                              observer_);
  }

  /// The reference must see the text, the states and the fitness, so they stay on the host.
  [[nodiscard]] std::unique_ptr<batch_store> make_batch_store(
      const batch_plan& /*plan*/) const override {
    return nullptr;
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

  void update(std::span<const parameter_update> updates, const pair_weights& weights,
              gradient_sums sums) override {
    oracle_.update(updates, weights, sums);
    tested_->update(updates, weights, sums);
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      for (const slot part : {slot::master_bits, slot::input_mean})
        compare<std::int16_t>({i}, part, {});
      for (const slot part : {slot::momentum, slot::variance, slot::average}) {
        compare<std::int32_t>({i}, part, {});
      }
      compare<std::int64_t>({i}, slot::row_state, {});
      compare<std::int8_t>({i}, slot::weights, observer_);
    }
  }

  void take_gradient(std::span<const parameter_update> updates, const pair_weights& weights,
                     gradient_sums sums) override {
    std::vector<std::int64_t> expected(sums.sums.size());
    oracle_.take_gradient(updates, weights, {expected, sums.with_noise});
    tested_->take_gradient(updates, weights, sums);
    require_same("gradient", sums.sums, std::span(expected), expected.size(), observer_);
  }

  row_records take_records() override {
    oracle_.take_records();
    return tested_->take_records();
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
