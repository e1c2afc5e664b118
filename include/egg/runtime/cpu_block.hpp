#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/rope_table.hpp"
#include "egg/core/tasks.hpp"
#include "egg/reference/loss.hpp"
#include "egg/runtime/block_checks.hpp"
#include "egg/runtime/cpu_observer.hpp"
#include "egg/runtime/cpu_tensor.hpp"
#include "egg/runtime/device.hpp"
#include "egg/runtime/kernel_table.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A few dozen members, which stay in cache through a whole model.
class cpu_block final : public block {
 public:
  /// At most `noise_bytes` of noise are kept from token to token. The rest is remade for each use.
  cpu_block(const kernel_table& kernels, std::span<const cpu_tensor> tensors,
            std::shared_ptr<accumulator_pool> box, std::size_t noise_bytes)
      : kernels_(kernels),
        observer_(kernels, tensors, std::move(box)),
        noise_room_(noise_bytes),
        losses_(2 * kernels.block_pairs) {
    for (const cpu_tensor& tensor : tensors) {
      const tensor_info& info = tensor.info;
      parameter& added = parameters_.emplace_back();
      added.weights = {tensor.weights(), info.rows, info.cols, tensor.summary.get(), {}, nullptr};
      scratch_.resize(std::max(scratch_.size(), info.is_vector ? 0 : info.cols * members()));
    }
  }

  [[nodiscard]] std::size_t members() const override { return losses_.size(); }

  [[nodiscard]] std::size_t positions_together() const override { return 1; }

  activations allocate_run(std::size_t features, std::size_t positions) override {
    require_block_width(features);
    buffers_.push_back({aligned_buffer<std::int16_t>(positions * features * members()), features});
    return {buffers_.size() - 1, 0, positions};
  }

  token_rows allocate_tokens(std::size_t positions) override {
    tokens_.emplace_back(positions * members());
    return {tokens_.size() - 1, 0, positions};
  }

  kv_cache allocate_cache(std::size_t window, std::size_t width) override {
    require_cache_window(window);
    const std::size_t even = round_up(window, 2);
    caches_.push_back({aligned_buffer<std::int8_t>(cache_bytes(even, width) * members()), even});
    scores_.resize(std::max(scores_.size(), attending_positions * even * members()));
    return {caches_.size() - 1};
  }

  void start(std::span<const noise_spec> noise, std::uint64_t first_pair) override {
    std::ranges::fill(losses_, 0);
    require_noise_for_all(noise, parameters_.size());
    first_pair_ = first_pair;
    observer_.begin(noise, first_pair);
    is_perturbed_ = !noise.empty();
    room_left_ = noise_room_;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      parameters_[i].weights.noise = nullptr;
      parameters_[i].is_made = false;
      if (is_perturbed_) parameters_[i].weights.spec = noise[i];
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

  void write(token_rows to, std::span<const std::uint32_t> tokens) override {
    std::copy_n(tokens.data(), to.positions * members(), data(to));
  }

  void copy(token_rows to, token_rows from) override {
    std::copy_n(data(from), from.positions * members(), data(to));
  }

  void number(token_rows out, std::size_t first) override {
    for (std::size_t t = 0; t < out.positions; ++t) std::fill_n(data(out, t), members(), first + t);
  }

  void transform(token_rows out, token_rows ids, const token_rule& rule) override {
    const std::uint32_t* window = tokens_[ids.index].data();
    for (std::size_t t = 0; t < out.positions; ++t) {
      for (std::size_t m = 0; m < members(); ++m) {
        data(out, t)[m] =
            reference::transformed_token(rule, {window + m, members()}, ids.first + t);
      }
    }
  }

  void embed(activations out, parameter_id table, token_rows tokens) override {
    observe(table, tokens);
    const block_weights& rows = with_noise(table);
    for (std::size_t t = 0; t < out.positions; ++t)
      kernels_.embed(data(out, t), rows, data(tokens, t));
  }

  void normalize(activations out, activations in, parameter_id gain,
                 std::optional<parameter_id> bias) override {
    const std::size_t size = features(in);
    for (std::size_t t = 0; t < out.positions; ++t) {
      kernels_.normalize(data(out, t), data(in, t), perturbed(gain, 0, size), size);
      if (bias) kernels_.add(data(out, t), perturbed(*bias, 0, size), size);
    }
  }

  void product(activations out, activations in, parameter_id weights,
               const matmul_options& options) override {
    const std::size_t first = options.first_row;
    const std::size_t size = features(out);
    require_matrix_rows(first, size, parameters_[weights.index].weights.rows);
    const std::int16_t* bias = options.bias ? perturbed(*options.bias, first, size) : nullptr;
    const block_weights& rows = rows_with_noise(weights, first, size);
    for (std::size_t t = 0; t < out.positions; ++t) {
      if (first == 0 && observer_.wants(weights.index, gradient_source::inputs)) {
        observer_.see_inputs(weights.index, rows, data(in, t), features(in));
      }
      kernels_.product({.out = data(out, t),
                        .in = data(in, t),
                        .weights = &rows,
                        .divisor = options.divisor,
                        .function = options.function,
                        .keep_int16 = options.keep_int16,
                        .addend = options.addend ? data(*options.addend, t) : nullptr,
                        .bias = bias,
                        .scratch = scratch_.data()});
    }
    if (const auto& gate = options.gate) {
      kernels_.gate(data(gate->gated), data(out), data(gate->state), size);
    } else if (const auto& blend = options.blend) {
      kernels_.blend(data(blend->state), data(blend->residual), data(blend->forget), data(out),
                     size);
    }
  }

  void reset(activations state, token_rows tokens) override {
    for (std::size_t t = 0; t < state.positions; ++t) {
      kernels_.reset(data(state, t), data(tokens, t), features(state));
    }
  }

  void add(activations out, activations in) override {
    kernels_.add(data(out), data(in), out.positions * features(out));
  }

  void rescale(activations values, std::size_t size, int peak) override {
    for (std::size_t t = 0; t < values.positions; ++t) {
      kernels_.rescale(data(values, t), features(values), size, peak);
    }
  }

  void rope(activations qkv, const rope_table& angles, std::size_t first) override {
    for (std::size_t t = 0; t < qkv.positions; ++t) {
      kernels_.rope(data(qkv, t), features(qkv), features(qkv) / 3 * 2, angles.at(first + t).data(),
                    angles.head_size());
    }
  }

  void attend(activations out, activations qkv, kv_cache cache, std::size_t first,
              std::size_t heads) override {
    cache_buffer& kept = caches_[cache.index];
    const std::size_t size = features(out) / heads;
    require_head_size(size);
    require_cached_positions(first, out.positions, kept.window);
    if (std::exchange(head_size_, size) != size) score_divisor_ = attention_scale(size);
    kernels_.attention({data(out), data(qkv), kept.bytes.data(), kept.window, first, heads, size,
                        score_divisor_, scores_.data(), out.positions});
  }

  void cross_entropy(activations logits, const class_range& classes, token_rows targets) override {
    const std::size_t count = members();
    const std::size_t rows = logits.positions * count;
    const std::size_t slices = ceil_div(classes.total, class_slice);
    slice_terms_.resize(slices * rows);
    for (std::size_t t = 0; t < logits.positions; ++t) {
      slice_terms* terms = &slice_terms_[t * count];
      const std::uint32_t* wanted = data(targets, t);
      kernels_.softmax_terms(data(logits, t), features(logits), classes, wanted,
                             terms + classes.first / class_slice * rows);
      for (std::size_t m = 0; classes.first + classes.count == classes.total && m < count; ++m) {
        losses_[m] += reference::loss_from_slices(terms + m, slices, rows, wanted[m]);
      }
    }
  }

  [[nodiscard]] std::span<const std::int64_t> losses() override { return losses_; }

  void observe(parameter_id table, token_rows tokens) override {
    if (!observer_.wants(table.index, gradient_source::rows)) return;
    observer_.see_rows(table.index, {data(tokens), tokens.positions * members()});
  }

  void observe(parameter_id weights, activations in) override {
    if (!observer_.wants(weights.index, gradient_source::inputs)) return;
    for (std::size_t t = 0; t < in.positions; ++t) {
      observer_.see_inputs(weights.index, with_noise(weights), data(in, t), features(in));
    }
  }

  void accumulate(std::span<const std::int8_t> fitness) override { observer_.accumulate(fitness); }

 private:
  struct parameter {
    block_weights weights{};
    aligned_buffer<std::int8_t> noise;       // of a matrix, where there is room to keep it
    aligned_buffer<std::int16_t> perturbed;  // each member's copy of a vector, or of a part of it
    bool is_made = false;                    // either of them, whole and for these members
  };

  struct buffer {
    aligned_buffer<std::int16_t> values;
    std::size_t features;
  };

  struct cache_buffer {
    aligned_buffer<std::int8_t> bytes;
    std::size_t window;
  };

  std::size_t noise_size(const noise_spec& spec) const {
    return spec.rank * (spec.a_size + spec.b_size) * kernels_.noise_lanes;
  }

  void make_noise(block_weights& weights, noise_start start,
                  aligned_buffer<std::int8_t>& storage) const {
    if (!is_perturbed_) return;
    if (storage.size() < noise_size(weights.spec)) storage.resize(noise_size(weights.spec));
    kernels_.block_noise(weights.spec, start, first_pair_, storage.data());
    weights.noise = storage.data();
  }

  // What these three return is valid until the next call of any of them, but for a vector's copy,
  // which lasts until that vector's next.

  const block_weights& with_noise(parameter_id id) {
    parameter& chosen = parameters_[id.index];
    if (chosen.is_made || !is_perturbed_) return chosen.weights;
    chosen.is_made = noise_size(chosen.weights.spec) <= room_left_;
    if (chosen.is_made) room_left_ -= noise_size(chosen.weights.spec);
    make_noise(chosen.weights, {}, chosen.is_made ? chosen.noise : shared_noise_);
    return chosen.weights;
  }

  const block_weights& rows_with_noise(parameter_id id, std::size_t first, std::size_t count) {
    const block_weights& whole = parameters_[id.index].weights;
    if (count == whole.rows) return with_noise(id);
    part_summary_ = *whole.summary;
    if (part_summary_.corrections != nullptr) part_summary_.corrections += first;
    if (part_summary_.chunks != nullptr) part_summary_.chunks += summary_chunks(first, whole.cols);
    part_ = {whole.values + first * whole.cols, count, whole.cols, &part_summary_, whole.spec, {}};
    part_.spec.a_size = count;
    make_noise(part_, {first, 0}, shared_noise_);
    return part_;
  }

  const std::int16_t* perturbed(parameter_id vector, std::size_t first, std::size_t count) {
    parameter& chosen = parameters_[vector.index];
    const bool is_whole = count == chosen.weights.cols;
    if (!chosen.is_made || !is_whole) {
      part_ = {chosen.weights.values + first, 1, count, nullptr, chosen.weights.spec, {}};
      part_.spec.a_size = part_.spec.b_size = count;
      make_noise(part_, {first, first}, shared_noise_);
      if (chosen.perturbed.size() < count * members()) chosen.perturbed.resize(count * members());
      kernels_.vector(chosen.perturbed.data(), part_);
      chosen.is_made = is_whole;
    }
    return chosen.perturbed.data();
  }

  std::int16_t* data(activations handle, std::size_t position = 0) {
    return buffers_[handle.index].values.data() +
           (handle.first + position) * features(handle) * members();
  }
  std::uint32_t* data(token_rows handle, std::size_t position = 0) {
    return tokens_[handle.index].data() + (handle.first + position) * members();
  }
  std::size_t features(activations handle) const { return buffers_[handle.index].features; }

  kernel_table kernels_;
  cpu_observer observer_;
  std::size_t noise_room_;
  aligned_buffer<std::int64_t> losses_;
  std::vector<parameter> parameters_;
  std::vector<buffer> buffers_;
  std::vector<aligned_buffer<std::uint32_t>> tokens_;
  std::vector<cache_buffer> caches_;
  aligned_buffer<std::int16_t> scores_;
  std::size_t head_size_ = 0;  // what `score_divisor_` is for; its root is slow
  scale score_divisor_;
  aligned_buffer<slice_terms> slice_terms_;  // slices × positions × members
  block_weights part_{};
  row_summary part_summary_{};
  aligned_buffer<std::int8_t> scratch_;
  aligned_buffer<std::int8_t> shared_noise_;
  std::size_t room_left_ = 0;
  std::uint64_t first_pair_ = 0;
  bool is_perturbed_ = false;
};

}  // namespace egg::detail::inline EGG_TARGET
