#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/backend/cpu_observer.hpp"
#include "egg/backend/cpu_tensor.hpp"
#include "egg/backend/device.hpp"
#include "egg/backend/kernel_table.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail {

/// A few dozen members, which stay in cache through a whole model.
class cpu_block final : public block {
 public:
  /// At most `noise_bytes` of noise are kept from token to token. The rest is remade for each use.
  cpu_block(const kernel_table& kernels, std::span<const cpu_tensor> tensors,
            std::shared_ptr<ballot_box> box, std::size_t noise_bytes)
      : kernels_(kernels),
        observer_(kernels, tensors, std::move(box)),
        noise_room_(noise_bytes),
        losses_(2 * kernels.block_pairs) {
    for (const cpu_tensor& tensor : tensors) {
      const tensor_info& info = tensor.info;
      parameter& added = parameters_.emplace_back();
      added.weights = {tensor.weights(), info.rows, info.cols, tensor.summary.get(), {}, nullptr};
      if (info.is_vector) added.perturbed.resize(info.cols * members());
      scratch_.resize(std::max(scratch_.size(), info.is_vector ? 0 : info.cols * members()));
    }
  }

  [[nodiscard]] std::size_t members() const override { return losses_.size(); }

  activations allocate(std::size_t features) override {
    require(features % feature_unit == 0, "a block's widths must be multiples of 16");
    buffers_.push_back({aligned_buffer<std::int16_t>(features * members()), features});
    return {buffers_.size() - 1};
  }

  void start(std::span<const noise_spec> noise, std::uint64_t first_pair) override {
    std::ranges::fill(losses_, 0);
    require(noise.empty() || noise.size() == parameters_.size(),
            "make a new block after adding a parameter");
    first_pair_ = first_pair;
    observer_.begin(noise, first_pair);
    std::size_t room = noise_room_;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      parameter& each = parameters_[i];
      const bool is_vector = !each.perturbed.empty();
      each.weights.noise = nullptr;
      each.remakes_noise = false;
      if (!noise.empty()) {
        each.weights.spec = noise[i];
        // A vector's noise is spent at once, so it is never kept.
        each.remakes_noise = is_vector || noise_size(noise[i]) > room;
        if (!each.remakes_noise) {
          room -= noise_size(noise[i]);
          make_noise(each.weights, each.noise);
        }
      }
      if (is_vector) kernels_.vector(each.perturbed.data(), with_noise({i}));
    }
  }

  void write(activations to, matrix_view<const std::int8_t> rows) override {
    kernels_.write(data(to), features(to), {rows.data(), rows.stride()}, rows.rows());
  }

  void read(activations from, matrix_view<std::int8_t> rows) override {
    kernels_.read_bytes(data(from), features(from), {rows.data(), rows.stride()}, rows.rows());
  }

  void read(activations from, matrix_view<std::int16_t> rows) override {
    kernels_.read(data(from), features(from), {rows.data(), rows.stride()}, rows.rows());
  }

  void embed(activations out, parameter_id table, std::span<const std::uint32_t> tokens) override {
    observe(table, tokens);
    kernels_.embed(data(out), with_noise(table), tokens.data());
  }

  void normalize(activations out, activations in, parameter_id gain) override {
    kernels_.normalize(data(out), data(in), perturbed(gain), features(in));
  }

  void product(activations out, activations in, parameter_id weights,
               const product_options& options) override {
    observe(weights, in);
    kernels_.product({.out = data(out),
                      .in = data(in),
                      .weights = &with_noise(weights),
                      .divisor = options.divisor,
                      .function = options.function,
                      .keep_int16 = options.keep_int16,
                      .addend = options.addend ? data(*options.addend) : nullptr,
                      .bias = options.bias ? perturbed(*options.bias) : nullptr,
                      .scratch = scratch_.data()});
  }

  void reset(activations state, std::span<const std::uint32_t> tokens) override {
    kernels_.reset(data(state), tokens.data(), features(state));
  }

  void gate(activations out, activations forget, activations state) override {
    kernels_.gate(data(out), data(forget), data(state), features(state));
  }

  void blend(activations state, activations residual, activations forget,
             activations candidate) override {
    kernels_.blend(data(state), data(residual), data(forget), data(candidate), features(state));
  }

  void cross_entropy(activations logits, std::span<const std::uint32_t> targets) override {
    kernels_.cross_entropy(data(logits), features(logits), targets.data(), losses_.data());
  }

  [[nodiscard]] std::span<const std::int64_t> losses() override { return losses_; }

  void observe(parameter_id table, std::span<const std::uint32_t> tokens) override {
    if (observer_.wants(table.index, credit_kind::rows)) observer_.see_rows(table.index, tokens);
  }

  void observe(parameter_id weights, activations in) override {
    if (!observer_.wants(weights.index, credit_kind::inputs)) return;
    observer_.see_inputs(weights.index, with_noise(weights), data(in), features(in));
  }

  void vote(std::span<const std::int8_t> fitness) override { observer_.vote(fitness); }

 private:
  struct parameter {
    block_weights weights{};
    aligned_buffer<std::int8_t> noise;       // of a matrix, where there is room to keep it
    aligned_buffer<std::int16_t> perturbed;  // each member's copy of a vector
    bool remakes_noise = false;
  };

  struct buffer {
    aligned_buffer<std::int16_t> values;
    std::size_t features;
  };

  std::size_t noise_size(const noise_spec& spec) const {
    return spec.rank * (spec.a_size + spec.b_size) * kernels_.noise_lanes;
  }

  void make_noise(block_weights& weights, aligned_buffer<std::int8_t>& storage) const {
    if (storage.size() < noise_size(weights.spec)) storage.resize(noise_size(weights.spec));
    kernels_.block_noise(weights.spec, first_pair_, storage.data());
    weights.noise = storage.data();
  }

  /// Valid until the next call.
  const block_weights& with_noise(parameter_id id) {
    parameter& chosen = parameters_[id.index];
    if (chosen.remakes_noise) make_noise(chosen.weights, shared_noise_);
    return chosen.weights;
  }

  std::int16_t* data(activations handle) { return buffers_[handle.index].values.data(); }
  std::size_t features(activations handle) const { return buffers_[handle.index].features; }
  const std::int16_t* perturbed(parameter_id vector) const {
    return parameters_[vector.index].perturbed.data();
  }

  kernel_table kernels_;
  cpu_observer observer_;
  std::size_t noise_room_;
  aligned_buffer<std::int64_t> losses_;
  std::vector<parameter> parameters_;
  std::vector<buffer> buffers_;
  aligned_buffer<std::int8_t> scratch_;
  aligned_buffer<std::int8_t> shared_noise_;
  std::uint64_t first_pair_ = 0;
};

}  // namespace egg::detail
