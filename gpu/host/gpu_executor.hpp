#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gpu/host/fused_launches.hpp"
#include "gpu/host/gpu_draw_scorer.hpp"
#include "gpu/host/members.hpp"

namespace egg::detail::gpu {

struct block_shape {
  std::size_t members;
  tiling tiles;
  u32 fused_widths;
};

/// Thousands of members, whole tiles of them. An operation is one launch for all its positions, and
/// is supported where there is a `launch_op` for it.
class gpu_executor final : public block {
 public:
  gpu_executor(std::shared_ptr<parameters> shared, const block_shape& size)
      : shared_(std::move(shared)),
        work_(&shared_->work),
        members_(size.members),
        tiling_(size.tiles),
        factors_(*shared_, members_ / 2),
        observer_(*shared_, factors_, members_ / 2),
        fused_(*shared_, factors_, members_, size.fused_widths),
        credits_(*shared_),
        buffers_(members_),
        losses_(*work_, members_) {}

  [[nodiscard]] std::size_t members() const override { return members_; }
  [[nodiscard]] tiling tiles() const override { return tiling_; }

  std::size_t allocate(const buffer& shape) override {
    require_block_width(shape);
    const auto guard = work_->lock();
    return buffers_.add(*work_, shape);
  }

  [[nodiscard]] bool supports(const operation& op) const override {
    return std::visit([](const auto& each) { return has_launch(each); }, op);
  }

  void run(const operation& op, position_range at) override {
    const auto guard = work_->lock();
    std::visit(
        [&](const auto& each) {
          if constexpr (requires { this->launch_op(each, at); }) {
            this->launch_op(each, at);
          } else {
            throw error(std::string(each.name) + " has no kernel on a GPU");
          }
        },
        op);
  }

  /// A matmul's epilogue can open a GRU's gate, or blend its state and add that to the stream. It
  /// may not write the matmul's input.
  [[nodiscard]] std::size_t run_fused(std::span<const operation> ops, position_range at) override {
    const auto guard = work_->lock();
    if (const std::size_t count = sum_tables(ops, at); count > 0 || at.count != 1) return count;
    if (const auto [f, gate] = leading<linear_op, gru_gate_op>(ops);
        f != nullptr && gate->in[0] == f->out && gate->in[1] != f->out && gate->out != f->out &&
        gate->out != f->in) {
      matmul_task task = matmul_of(*f, at);
      task.gated = bytes(gate->out, at).data;
      task.state = bytes(gate->in[1], at).data;
      work_->multiply(task);
      return 2;
    }
    const auto [c, blend, add] = leading<linear_op, gru_blend_op, add_op>(ops);
    if (c == nullptr) return 0;
    const activations h = blend->out;
    if (*blend != gru_blend_op{h, {blend->in[0], c->out, h}} ||
        *add != add_op{add->out, {add->out, h}} || h == c->in || add->out == c->in ||
        add->out == c->out || blend->in[0] == c->out) {
      return 0;
    }
    matmul_task task = matmul_of(*c, at);
    task.state = bytes(h, at).data;
    task.residual = bytes(add->out, at).data;
    task.forget = bytes(blend->in[0], at).data;
    work_->multiply(task);
    return 3;
  }

  [[nodiscard]] bool run_stage(std::span<const operation> ops, position_range at) override {
    const auto guard = work_->lock();
    if (const auto gru = as_gru(ops)) {
      return fused_.add_gru({bytes(gru->x, at), at.count}, *gru, bytes(gru->state, at).data,
                            gru->resets ? data<u32>(gru->resets, at.first) : nullptr);
    }
    if (const auto mlp = as_mlp(ops))
      return fused_.add_mlp({bytes(mlp->norm->in, at), at.count}, *mlp);
    const auto head = as_head(ops);
    return head && fused_.add_head({bytes(head->norm->in, at), at.count}, *head,
                                   data<u32>(head->loss->targets, at.first), losses_.data());
  }

  void write(activations to, std::size_t position, const_rows rows) override {
    std::vector<std::int8_t> packed(rows.rows() * to.features);
    for (std::size_t m = 0; m < rows.rows(); ++m)
      std::copy_n(rows.row(m), to.features, &packed[m * to.features]);
    const auto guard = work_->lock();
    work_->write<std::int8_t>(data<std::int8_t>(to, position), packed);
  }

  void read(activations from, std::size_t position, byte_rows rows) override {
    read_as(from, position, rows);
  }
  void read(activations from, std::size_t position, matrix_view<std::int16_t> rows) override {
    read_as(from, position, rows);
  }

  void write(token_rows to, position_range at, std::span<const u32> ids) override {
    const auto guard = work_->lock();
    work_->write(data<u32>(to, at.first), ids.first(at.count * to.features * members_));
  }

  void read(token_rows from, position_range at, std::span<u32> ids) override {
    const auto guard = work_->lock();
    work_->read<u32>(ids.first(at.count * from.features * members_), data<u32>(from, at.first));
  }

  [[nodiscard]] std::span<const std::int64_t> losses() override {
    const auto guard = work_->lock();
    read_losses_.resize(members_);
    work_->read<std::int64_t>(read_losses_, losses_.data());
    return read_losses_;
  }

  void observe(table_part table, token_rows tokens, position_range at) override {
    const auto guard = work_->lock();
    observer_.see_rows({table.parameter}, data<u32>(tokens, at.first), at.count);
  }

  void observe(matrix_part weights, activations in, position_range at) override {
    const auto guard = work_->lock();
    observer_.see_inputs({weights.parameter}, bytes(in, at), at.count);
  }

  void accumulate(std::span<const std::int8_t> weights) override {
    const auto guard = work_->lock();
    accumulate_on_device(weights_.assign(*work_, weights), weights.size());
  }

  void credit(const layer_credit& given) override {
    const auto guard = work_->lock();
    credits_.add(given);
  }

  [[nodiscard]] std::unique_ptr<draw_scorer> make_scorer() override {
    return std::make_unique<gpu_draw_scorer>(*shared_, buffers_);
  }

  // For a batch store, which keeps on the device what the calls above take from the host.

  void accumulate_on_device(const std::int8_t* weights, std::size_t pairs) {
    observer_.accumulate(weights, pairs);
  }
  [[nodiscard]] const std::int64_t* losses_on_device() const { return losses_.data(); }
  template <class T>
  [[nodiscard]] T* data(const buffer& held, std::size_t position = 0) const {
    return buffers_.data<T>(held, position);
  }
  [[nodiscard]] rows_out bytes(const activations& held, position_range at = {}) const {
    require(!held.is_wide(), "these activations are int16: rescale them first");
    return {data<std::int8_t>(held, at.first), held.features};
  }

 private:
  template <class Op>
  static bool has_launch(const Op& op) {
    return requires(gpu_executor& self) { self.launch_op(op, position_range{}); };
  }

  void start() override {
    const auto guard = work_->lock();
    factors_.start(noise(), first_pair());
    observer_.start();
    work_->clear(losses_.data(), members_);
  }

  [[nodiscard]] row_shape shape(const activations& held, position_range at) const {
    return shape_of(at.count * members_, members_, held.features);
  }

  void launch_op(const position_op& op, position_range at) {
    work_->add(token_task{data<u32>(op.out, at.first), nullptr, nullptr, 0, 0, 0, narrow(members_),
                          narrow(at.first), narrow(at.count)},
               at.count * members_);
  }

  void launch_op(const transform_op& op, position_range at) {
    const token_rule& rule = op.rule;
    work_->add(
        token_task{data<u32>(op.out, at.first), data<u32>(op.in),
                   transform_.assign(*work_, {rule.factors, rule.span}), narrow(rule.span),
                   rule.modulus, rule.digit, narrow(members_), narrow(at.first), narrow(at.count)},
        at.count * members_);
  }

  void launch_op(const embed_op& op, position_range at) {
    const parameter_id table{op.table.parameter};
    observe(op.table, op.tokens, at);
    work_->add(embed_task{shape(op.out, at), factors_.source(table),
                          factors_.factor_of(table, factor::b, 0, op.out.features).data,
                          shared_->tensors[table.index].weights(), data<u32>(op.tokens, at.first),
                          bytes(op.out, at).data},
               unit_threads(shape(op.out, at)));
  }

  /// Unperturbed members look up and add any number of tables in one launch.
  std::size_t sum_tables(std::span<const operation> ops, position_range at) {
    const std::optional<table_sum> sum = factors_.is_on() ? std::nullopt : leading_table_sum(ops);
    if (!sum) return 0;
    std::vector<summed_table> tables;
    tables.reserve(sum->terms.size());
    for (const auto& [look_up, total] : sum->terms) {
      tables.push_back({shared_->tensors[look_up->table.parameter].weights(),
                        data<u32>(look_up->tokens, at.first), bytes(look_up->out, at).data,
                        total ? bytes(total, at).data : nullptr});
    }
    const row_shape rows = shape(sum->terms.front().first->out, at);
    work_->add(table_sum_task{rows, sum->start ? bytes(sum->start, at).data : nullptr,
                              work_->stage<summed_table>(tables), tables.size()},
               unit_threads(rows));
    return sum->operations;
  }

  void launch_op(const layernorm_op& op, position_range at) {
    work_->add(normalize_task{shape(op.in, at), bytes(op.in, at), factors_.vector_of(op.gain),
                              factors_.vector_of(op.bias), bytes(op.out, at)},
               row_threads(shape(op.in, at)));
  }

  matmul_task matmul_of(const linear_op& op, position_range at) {
    const parameter_id weights{op.weights.parameter};
    const tensor& matrix = shared_->tensors[weights.index];
    const std::size_t first = op.weights.first;
    const std::size_t cols = op.out.features;
    const std::size_t depth = matrix.info.cols;
    require_within(op.weights, matrix.info.rows);
    if (first == 0) observe(op.weights, op.in, at);

    matmul_task task = plain_matmul(bytes(op.in, at), {matrix.weights() + first * depth, depth},
                                    at.count * members_, cols, depth);
    task.members = narrow(members_);
    if (factors_.is_on()) {
      const noise_spec& spec = factors_.spec(weights);
      task.a = factors_.factor_of(weights, factor::a, first, cols);
      task.b = factors_.factor_of(weights, factor::b, 0, depth);
      task.rank = narrow(spec.rank);
      task.paired = 1;
      task.multiplier = spec.multiplier;
      task.shift = spec.shift;
    }
    task.divisor = op.divisor;
    set_activation(task, op.function);
    if (op.addend) task.addend = bytes(op.addend, at).data;
    task.bias = factors_.vector_of(op.bias);
    task.output = op.out.is_wide() ? matmul_output::words : matmul_output::bytes;
    task.out = data<std::byte>(op.out, at.first);
    task.out_stride = cols;
    return task;
  }

  void launch_op(const linear_op& op, position_range at) { work_->multiply(matmul_of(op, at)); }

  void launch_op(const reset_op& op, position_range at) {
    work_->add(
        reset_task{shape(op.out, at), data<u32>(op.tokens, at.first), bytes(op.out, at).data},
        members_);
  }

  void launch_op(const copy_op& op, position_range at) {
    if (op.out == op.in[0]) return;
    work_->copy(bytes(op.out, at), bytes(op.in[0], at), at.count * members_, op.out.features);
  }

  void launch_elementwise(elementwise_rule rule, const activations& out,
                          std::span<const activations> in, position_range at) {
    work_->add(elementwise_task{shape(out, at), rule, bytes(in[0], at).data, bytes(in[1], at).data,
                                bytes(in.back(), at).data, bytes(out, at).data},
               unit_threads(shape(out, at)));
  }

  void launch_op(const add_op& op, position_range at) {
    launch_elementwise(elementwise_rule::add, op.out, op.in, at);
  }
  void launch_op(const gru_gate_op& op, position_range at) {
    launch_elementwise(elementwise_rule::gru_gate, op.out, op.in, at);
  }
  void launch_op(const gru_blend_op& op, position_range at) {
    launch_elementwise(elementwise_rule::gru_blend, op.out, op.in, at);
  }

  void launch_op(const rescale_op& op, position_range at) {
    require(op.in.is_wide() && op.size % unit == 0,
            "rescale: give int16 values, in runs of a multiple of 16");
    const row_shape runs =
        shape_of(at.count * members_ * op.in.features / op.size, members_, op.size);
    work_->add(rescale_task{runs,
                            {data<std::int16_t>(op.in, at.first), op.size},
                            {bytes(op.out, at).data, op.size},
                            op.peak},
               row_threads(runs));
  }

  void launch_op(const rope_op& op, position_range at) {
    const row_shape rotated = shape_of(at.count * members_, members_, op.angles.features);
    const std::span angles(op.angles.at(at.first), op.angles.at(at.end()));
    work_->add(
        rope_task{rotated, bytes(op.out, at), angles_.assign(*work_, angles), op.angles.head_size},
        unit_threads(rotated));
  }

  void launch_op(const attend_op& op, position_range at) {
    op.require_valid(at);
    const std::size_t width = op.out.features;
    const cache_view view{data<std::int8_t>(op.cache), narrow(members_), narrow(op.heads),
                          narrow(op.cache.positions), narrow(width / op.heads)};
    const auto third = [&](std::size_t index) {
      return sequence_rows<const std::int8_t>{bytes(op.qkv, at).data + index * width, 3 * width,
                                              3 * width * members_};
    };
    const u32 first = narrow(at.first);
    const u32 count = narrow(at.count);
    for (const launch& each : attention_launches({view, third(1), third(2), first, count},
                                                 {view,
                                                  third(0),
                                                  {bytes(op.out, at).data, width, width * members_},
                                                  first,
                                                  count,
                                                  op.divisor})) {
      work_->add(each);
    }
  }

  void launch_op(const cross_entropy_op& op, position_range at) {
    const row_shape rows = shape(op.logits, at);
    const auto add_losses = [&]<class Logit>(const Logit* values) {
      const std::size_t terms = ceil_div(op.classes.total, class_slice) * rows.rows;
      work_->add(softmax_task<Logit>{rows,
                                     {values, op.logits.features},
                                     op.classes,
                                     data<u32>(op.targets, at.first),
                                     slices_.reserve(*work_, terms),
                                     losses_.data(),
                                     nullptr},
                 row_threads(rows));
    };
    if (op.logits.is_wide()) {
      add_losses(data<std::int16_t>(op.logits, at.first));
    } else {
      add_losses(data<std::int8_t>(op.logits, at.first));
    }
  }

  void launch_op(const perturb_output_op& op, position_range at) {
    work_->add(perturb_task{shape(op.out, at), work_->stage_one(op.noise),
                            data<std::int8_t>(op.in, at.first), data<std::int8_t>(op.out, at.first),
                            op.sigma, activation_floor(op.function),
                            op.function == activation::gelu ? 1U : 0U, op.in.is_wide() ? 1U : 0U},
               unit_threads(shape(op.out, at)));
  }

  void launch_op(const rivals_op& op, position_range at) {
    work_->add(rivals_task{shape(op.logits, at), work_->stage_one(op.noise),
                           data<std::int16_t>(op.logits, at.first), data<u32>(op.targets, at.first),
                           data<u32>(op.out, at.first), losses_.data(), op.classes},
               row_threads(shape(op.logits, at)));
  }

  template <class T>
  void read_as(activations from, std::size_t position, matrix_view<T> rows) {
    const auto guard = work_->lock();
    const auto fetch = [&]<class Held>(const Held* values) {
      std::vector<Held> packed(rows.rows() * from.features);
      work_->read<Held>(packed, values);
      for (std::size_t i = 0; i < packed.size(); ++i) {
        rows(i / from.features, i % from.features) = static_cast<T>(packed[i]);
      }
    };
    if (from.is_wide()) return fetch(data<std::int16_t>(from, position));
    fetch(data<std::int8_t>(from, position));
  }

  std::shared_ptr<parameters> shared_;
  queue* work_;
  std::size_t members_;
  tiling tiling_;
  block_noise factors_;
  block_observer observer_;
  fused_launches fused_;
  credit_launches credits_;
  block_buffers buffers_;
  array<std::int64_t> losses_;
  std::vector<std::int64_t> read_losses_;
  array<slice_terms> slices_;
  array<std::int16_t> angles_;
  array<u32> transform_;
  array<std::int8_t> weights_;
};

}  // namespace egg::detail::gpu
