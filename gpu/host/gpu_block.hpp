#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "egg/runtime/block_checks.hpp"
#include "gpu/host/fused_launches.hpp"
#include "gpu/host/members.hpp"

namespace egg::detail::gpu {

struct block_shape {
  std::size_t members;
  std::size_t together;  ///< the positions that an operation takes at once
  std::size_t fused;     ///< and that a fused one takes
  bool may_fuse;
};

/// Thousands of members, whole tiles of them. An operation is one launch for all its positions.
class gpu_block final : public block {
 public:
  gpu_block(std::shared_ptr<parameters> shared, const block_shape& size)
      : shared_(std::move(shared)),
        work_(&shared_->work),
        members_(size.members),
        size_(size),
        noise_(*shared_, members_ / 2),
        observer_(*shared_, noise_, members_ / 2),
        fused_(*shared_, noise_, members_, size.may_fuse),
        losses_(*work_, members_) {}

  [[nodiscard]] std::size_t members() const override { return members_; }
  [[nodiscard]] std::size_t positions_together() const override { return size_.together; }
  [[nodiscard]] std::size_t positions_fused() const override { return size_.fused; }

  activations allocate_run(std::size_t features, std::size_t positions) override {
    require_block_width(features);
    const auto guard = work_->lock();
    buffers_.push_back({{*work_, positions * members_ * features}, features});
    return {buffers_.size() - 1, 0, positions};
  }

  token_rows allocate_tokens(std::size_t positions) override {
    const auto guard = work_->lock();
    tokens_.emplace_back(*work_, positions * members_);
    return {tokens_.size() - 1, 0, positions};
  }

  kv_cache allocate_cache(std::size_t window, std::size_t width) override {
    require_cache_window(window);
    const auto guard = work_->lock();
    const std::size_t padded = round_up(window, 4);
    caches_.push_back({{*work_, cache_bytes(padded, width) * members_}, padded});
    return {caches_.size() - 1};
  }

  void start(std::span<const noise_spec> noise, std::uint64_t first_pair) override {
    const auto guard = work_->lock();
    noise_.start(noise, first_pair);
    observer_.start();
    work_->clear(losses_.data(), members_);
  }

  void write(activations to, matrix_view<const std::int8_t> rows) override {
    std::vector<std::int8_t> packed(rows.rows() * features(to));
    for (std::size_t m = 0; m < rows.rows(); ++m) {
      std::copy_n(rows.row(m), features(to), &packed[m * features(to)]);
    }
    const auto guard = work_->lock();
    work_->write<std::int8_t>(output(to).data, packed);
  }

  void read(activations from, matrix_view<std::int8_t> rows) override { read_as(from, rows); }
  void read(activations from, matrix_view<std::int16_t> rows) override { read_as(from, rows); }

  void write(token_rows to, std::span<const u32> tokens) override {
    const auto guard = work_->lock();
    work_->write(data(to), tokens.first(to.positions * members_));
  }

  void copy(token_rows to, token_rows from) override {
    const auto guard = work_->lock();
    work_->copy<u32>(data(to), data(from), from.positions * members_);
  }

  void number(token_rows out, std::size_t first) override {
    const auto guard = work_->lock();
    work_->add(token_task{data(out), nullptr, nullptr, 0, 0, 0, narrow(members_), narrow(first),
                          narrow(out.positions)},
               out.positions * members_);
  }

  void transform(token_rows out, token_rows ids, const token_rule& rule) override {
    const auto guard = work_->lock();
    work_->add(token_task{data(out), tokens_[ids.index].data(),
                          factors_.assign(*work_, {rule.factors, rule.span}), narrow(rule.span),
                          rule.modulus, rule.digit, narrow(members_), narrow(ids.first),
                          narrow(out.positions)},
               out.positions * members_);
  }

  void embed(activations out, parameter_id table, token_rows tokens) override {
    const auto guard = work_->lock();
    observe(table, tokens);
    work_->add(embed_task{shape(out), noise_.source(table),
                          noise_.factor_of(table, factor::b, 0, features(out)).data,
                          shared_->tensors[table.index].weights(), data(tokens), output(out).data},
               unit_threads(shape(out)));
  }

  void normalize(activations out, activations in, parameter_id gain,
                 std::optional<parameter_id> bias) override {
    const auto guard = work_->lock();
    work_->add(
        normalize_task{shape(in), input(in), noise_.vector_of(gain, 0, features(in)),
                       bias ? noise_.vector_of(*bias, 0, features(in)) : rows_in{}, output(out)},
        team_threads(shape(in)));
  }

  void product(activations out, activations in, parameter_id weights,
               const matmul_options& options) override {
    const auto guard = work_->lock();
    const tensor& matrix = shared_->tensors[weights.index];
    const std::size_t first = options.first_row;
    const std::size_t cols = features(out);
    const std::size_t depth = matrix.info.cols;
    require_matrix_rows(first, cols, matrix.info.rows);
    if (first == 0) observe(weights, in);

    matmul_task task = plain_matmul(input(in), {matrix.weights() + first * depth, depth},
                                    in.positions * members_, cols, depth);
    task.members = narrow(members_);
    if (noise_.is_on()) {
      const noise_spec& spec = noise_.spec(weights);
      task.a = noise_.factor_of(weights, factor::a, first, cols);
      task.b = noise_.factor_of(weights, factor::b, 0, depth);
      task.rank = narrow(spec.rank);
      task.paired = 1;
      task.multiplier = spec.multiplier;
      task.shift = spec.shift;
    }
    task.divisor = options.divisor;
    set_activation(task, options.function);
    if (options.addend) task.addend = input(*options.addend).data;
    if (options.bias) task.bias = noise_.vector_of(*options.bias, first, cols);
    if (const auto& gate = options.gate) {
      task.gated = output(gate->gated).data;
      task.state = bytes(gate->state).data;
    } else if (const auto& blend = options.blend) {
      task.state = bytes(blend->state).data;
      task.residual = bytes(blend->residual).data;
      task.forget = bytes(blend->forget).data;
    }
    task.output = options.keep_int16 ? matmul_output::words : matmul_output::bytes;
    task.out = options.keep_int16 ? static_cast<void*>(words(out)) : output(out).data;
    task.out_stride = cols;
    work_->multiply(task);
  }

  void reset(activations state, token_rows tokens) override {
    const auto guard = work_->lock();
    work_->add(reset_task{shape(state), data(tokens), bytes(state).data}, shape(state).rows);
  }

  void add(activations out, activations in) override {
    const auto guard = work_->lock();
    work_->add(add_task{shape(out), input(in).data, bytes(out).data}, unit_threads(shape(out)));
  }

  void rescale(activations values, std::size_t size, int peak) override {
    const auto guard = work_->lock();
    require(buffers_[values.index].is_wide && size % unit == 0,
            "rescale: give what `keep_int16` left, in runs of a multiple of 16");
    const row_shape runs = shape_of(shape(values).rows * features(values) / size, members_, size);
    work_->add(rescale_task{runs, {words(values), size}, {output(values).data, size}, peak},
               team_threads(runs));
  }

  void rope(activations qkv, const rope_table& angles, std::size_t first) override {
    const auto guard = work_->lock();
    const std::span all(angles.at(first).data(),
                        std::to_address(angles.at(first + qkv.positions - 1).end()));
    const row_shape rotated = shape_of(shape(qkv).rows, members_, features(qkv) / 3 * 2);
    work_->add(rope_task{rotated, bytes(qkv), rope_table_.assign(*work_, all), angles.head_size()},
               unit_threads(rotated));
  }

  void attend(activations out, activations qkv, kv_cache cache, std::size_t first,
              std::size_t heads) override {
    const auto guard = work_->lock();
    const cache_buffer& kept = caches_[cache.index];
    const std::size_t width = features(out);
    require_head_size(width / heads);
    require_cached_positions(first, out.positions, kept.window);
    const cache_view view{kept.bytes.data(), narrow(members_), narrow(heads), narrow(kept.window),
                          narrow(width / heads)};
    const auto third = [&](std::size_t index) {
      return sequence_rows<const std::int8_t>{input(qkv).data + index * width, 3 * width,
                                              3 * width * members_};
    };
    const u32 count = narrow(out.positions);
    for (const launch& each : attention_launches({view, third(1), third(2), narrow(first), count},
                                                 {view,
                                                  third(0),
                                                  {output(out).data, width, width * members_},
                                                  narrow(first),
                                                  count,
                                                  attention_scale(view.size)})) {
      work_->add(each);
    }
  }

  void cross_entropy(activations logits, const class_range& classes, token_rows targets) override {
    const auto guard = work_->lock();
    const auto add_losses = [&]<class Logit>(const Logit* values) {
      const std::size_t terms = ceil_div(classes.total, class_slice) * shape(logits).rows;
      work_->add(softmax_task<Logit>{shape(logits),
                                     {values, features(logits)},
                                     classes,
                                     data(targets),
                                     slices_.reserve(*work_, terms),
                                     losses_.data(),
                                     nullptr},
                 team_threads(shape(logits)));
    };
    if (buffers_[logits.index].is_wide) {
      add_losses(words(logits));
    } else {
      add_losses(input(logits).data);
    }
  }

  [[nodiscard]] std::span<const std::int64_t> losses() override {
    const auto guard = work_->lock();
    read_losses_.resize(members_);
    work_->read<std::int64_t>(read_losses_, losses_.data());
    return read_losses_;
  }

  [[nodiscard]] bool fused_gru(activations x, activations state, const gru_weights& weights,
                               std::optional<token_rows> resets) override {
    const auto guard = work_->lock();
    return fused_.add_gru({bytes(x), x.positions}, weights, bytes(state).data,
                          resets ? data(*resets) : nullptr);
  }

  [[nodiscard]] bool fused_mlp(activations x, const mlp_weights& weights) override {
    const auto guard = work_->lock();
    return fused_.add_mlp({bytes(x), x.positions}, weights);
  }

  [[nodiscard]] bool fused_head(activations x, const head_weights& weights,
                                token_rows targets) override {
    const auto guard = work_->lock();
    return fused_.add_head({bytes(x), x.positions}, weights, data(targets), losses_.data());
  }

  void observe(parameter_id table, token_rows tokens) override {
    const auto guard = work_->lock();
    observer_.see_rows(table, data(tokens), tokens.positions);
  }

  void observe(parameter_id weights, activations in) override {
    const auto guard = work_->lock();
    observer_.see_inputs(weights, input(in), in.positions);
  }

  void accumulate(std::span<const std::int8_t> fitness) override {
    const auto guard = work_->lock();
    accumulate_on_device(fitness_.assign(*work_, fitness), fitness.size());
  }

  // For a residence, which keeps on the device what the calls above take from the host.

  void accumulate_on_device(const std::int8_t* fitness, std::size_t pairs) {
    observer_.accumulate(fitness, pairs);
  }
  [[nodiscard]] const std::int64_t* losses_on_device() const { return losses_.data(); }
  [[nodiscard]] u32* data(token_rows handle) const {
    return tokens_[handle.index].data() + handle.first * members_;
  }
  [[nodiscard]] rows_out bytes(activations handle) const {
    const buffer& held = buffers_[handle.index];
    require(!held.is_wide, "these activations are int16: rescale them first");
    return {held.bytes.data() + offset(handle), held.features};
  }

 private:
  /// Activations are bytes, but for what `keep_int16` last left.
  struct buffer {
    array<std::int8_t> bytes;
    std::size_t features;
    array<std::int16_t> words{};
    bool is_wide = false;
  };

  struct cache_buffer {
    array<std::int8_t> bytes;
    std::size_t window;
  };

  [[nodiscard]] std::size_t features(activations handle) const {
    return buffers_[handle.index].features;
  }
  [[nodiscard]] std::size_t offset(activations handle) const {
    return handle.first * members_ * features(handle);
  }
  [[nodiscard]] row_shape shape(activations handle) const {
    return shape_of(handle.positions * members_, members_, features(handle));
  }

  [[nodiscard]] rows_in input(activations handle) const {
    return {bytes(handle).data, features(handle)};
  }

  rows_out output(activations handle) {
    buffers_[handle.index].is_wide = false;
    return bytes(handle);
  }

  std::int16_t* words(activations handle) {
    buffer& held = buffers_[handle.index];
    held.is_wide = true;
    return held.words.reserve(*work_, held.bytes.size()) + offset(handle);
  }

  template <class T>
  void read_as(activations from, matrix_view<T> rows) {
    const auto guard = work_->lock();
    const auto fetch = [&]<class Held>(const Held* values) {
      std::vector<Held> packed(rows.rows() * features(from));
      work_->read<Held>(packed, values);
      for (std::size_t i = 0; i < packed.size(); ++i) {
        rows(i / features(from), i % features(from)) = static_cast<T>(packed[i]);
      }
    };
    if (buffers_[from.index].is_wide) {
      fetch(words(from));
    } else {
      fetch(input(from).data);
    }
  }

  std::shared_ptr<parameters> shared_;
  queue* work_;
  std::size_t members_;
  block_shape size_;
  block_noise noise_;
  block_observer observer_;
  fused_launches fused_;
  std::vector<buffer> buffers_;
  std::vector<array<u32>> tokens_;
  std::vector<cache_buffer> caches_;
  array<std::int64_t> losses_;
  std::vector<std::int64_t> read_losses_;
  array<slice_terms> slices_;
  array<std::int16_t> rope_table_;
  array<u32> factors_;
  array<std::int8_t> fitness_;
};

}  // namespace egg::detail::gpu
