#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "egg/runtime/batch_store.hpp"
#include "egg/train/node_plan.hpp"

namespace egg::detail::inline EGG_TARGET {

/// What decides one step's draws.
struct draw_options {
  std::uint64_t seed;
  std::uint64_t step;
  int sigma;
  std::int32_t discount;  ///< Q16
};

/// Node perturbation on one thread's block, whose members each read a text of their own.
class alignas(cache_line) node_runner {
 public:
  /// The plan and the store must outlive it.
  node_runner(const node_plan& passes, const parameter_store& store, const block_request& request)
      : plan_(&passes),
        store_(&store),
        kernels_(store.host_kernels()),
        block_(store.make_block(request)),
        members_(block_->members()),
        positions_(request.positions),
        clean_(passes.clean),
        sites_(passes.sites) {
    for (const buffer& each : passes.buffers) block_->allocate(each);
  }

  [[nodiscard]] block& members() { return *block_; }

  [[nodiscard]] batch batch_of(member_range some) {
    return {block_.get(), some, plan_->inputs, plan_->targets, plan_->states, plan_->ngram_inputs};
  }

  /// The clean pass, which gives the members their losses and their states. Then the draws of each
  /// site, whose credits go to the gradients.
  void score(member_range some, const draw_options& options) {
    first_member_ = some.first;
    count_ = some.count;
    options_ = options;
    run(plan_->start, 0);
    auto& sampler = std::get<rivals_op>(clean_.back());
    for (std::size_t t = 0; t < positions_; ++t) {
      sampler.noise = noise_at(0, t);
      run(clean_, t);
    }
    head_inputs_ = read_all(plan_->head.in, clean_rows_);
    read_ids(plan_->rivals, records_, 0);
    credit_head();
    for (std::size_t i = 0; i < sites_.size(); ++i) {
      draw(sites_[i], i + 1);
      credit(sites_[i], i + 1);
    }
  }

 private:
  /// The rivals have the first stream, and the sites those after it.
  [[nodiscard]] node_noise noise_at(std::size_t stream, std::size_t position) const {
    return {random_stream(options_.seed, purpose::draws, options_.step, stream), position, 0,
            first_member_};
  }

  void run(std::span<const operation> ops, std::size_t position) {
    for (const operation& op : ops) block_->run(op, {position, 1});
  }

  /// A row for each example: the first position's members, then the second's.
  const_rows read_all(const activations& values, aligned_buffer<std::int8_t>& into) {
    into.resize(max(into.size(), positions_ * count_ * values.features));
    const byte_rows all(into.data(), positions_ * count_, values.features);
    for (std::size_t t = 0; t < positions_; ++t)
      block_->read(values, t, byte_rows(all.row(t * count_), count_, values.features));
    return all;
  }

  /// Sets `into` from `first` on, leaving out the members that are not ours.
  void read_ids(const token_rows& ids, aligned_buffer<std::uint32_t>& into, std::size_t first) {
    const std::size_t lines = positions_ * ids.features;
    into.resize(first + lines * members_);
    block_->read(ids, {0, positions_}, std::span(into).subspan(first));
    for (std::size_t at = count_; count_ < members_ && at < lines * count_; ++at)
      into[first + at] = into[first + at / count_ * members_ + at % count_];
  }

  [[nodiscard]] const std::uint32_t* records_at(std::size_t position) const {
    return &records_[position * rival_record_size * count_];
  }

  [[nodiscard]] const_rows head_inputs_at(std::size_t position) const {
    return {head_inputs_.row(position * count_), count_, head_inputs_.cols()};
  }

  void credit_head() {
    const linear_op& head = plan_->head;
    credits_.resize(max(credits_.size(), sampled_classes * count_));
    for (std::size_t t = 0; t < positions_; ++t) {
      kernels_->on_rows<logit_credit_op>()(records_at(t), count_, credits_.data());
      layer_credit given{layer_credit::chosen,
                         {&head.weights.parameter, 1},
                         {credits_.data(), sampled_classes, count_},
                         head_inputs_at(t),
                         {records_at(t), sampled_classes, count_}};
      block_->credit(given);
      given.parameters = {&head.bias.parameter, 1};
      given.inputs = {};
      if (head.bias) block_->credit(given);
    }
  }

  /// Fills `gains_`, as positions × draws × members. A draw that reaches later positions runs
  /// through them all. Other sites take all draws of a position together, while its values are
  /// near.
  void draw(node_site& site, std::size_t stream) {
    const std::size_t width = head_inputs_.cols();
    const linear_op& head = plan_->head;
    const const_rows weights(store_->weights({head.weights.parameter}).data(), head.weights.size,
                             width);
    const auto divisor =
        static_cast<std::uint32_t>((std::uint64_t{q15_one} << head.divisor.shift) /
                                   static_cast<std::uint64_t>(head.divisor.multiplier));
    const std::size_t together = site.reaches_later ? 1 : site.draws;
    gains_.resize(positions_ * site.draws * count_);
    rows_.resize(max(rows_.size(), together * count_ * width));
    auto& perturbation = std::get<perturb_output_op>(site.ops[site.perturbation]);
    perturbation.sigma = options_.sigma;
    node_noise& noise = perturbation.noise = noise_at(stream, 0);
    for (std::size_t first = 0; first < site.draws; first += together) {
      run(site.start, 0);
      for (std::size_t t = 0; t < positions_; ++t) {
        noise.position = t;
        for (std::size_t i = 0; i < together; ++i) {
          noise.draw = first + i;
          run(site.ops, t);
          block_->read(site.head_input, t, byte_rows(&rows_[i * count_ * width], count_, width));
        }
        kernels_->on_rows<rival_gains_op>()({weights, divisor, records_at(t), head_inputs_at(t),
                                             rows_.data(), together,
                                             &gains_[(t * site.draws + first) * count_]});
      }
    }
  }

  /// A credit is the slope of the fitness in an output, in 2⁻¹⁴ bits for each int8 step.
  void credit(const node_site& site, std::size_t stream) {
    const std::size_t each = site.draws * count_;
    for (std::size_t at = gains_.size() - each; site.reaches_later && at-- > 0;) {
      gains_[at] +=
          static_cast<std::int32_t>(std::int64_t{gains_[at + each]} * options_.discount / q16_one);
    }
    const std::size_t examples = positions_ * count_;
    credits_.resize(max(credits_.size(), examples * site.features));
    const matrix_view all(credits_.data(), examples, site.features);
    node_noise noise = noise_at(stream, 0);
    for (; noise.position < positions_; ++noise.position) {
      kernels_->on_rows<node_credit_op>()(
          {noise,
           site.draws,
           &gains_[noise.position * each],
           q15_one / (options_.sigma * static_cast<std::int32_t>(site.draws)),
           {all.row(noise.position * count_), count_, site.features}});
    }

    for (const node_site::matrix_use& use : site.matrices)
      block_->credit({layer_credit::outputs, {&use.parameter, 1}, all, read_all(use.input, rows_)});
    for (const std::size_t& bias : site.biases)
      block_->credit({layer_credit::outputs, {&bias, 1}, all});
    if (site.tables.empty()) return;
    for (std::size_t i = 0; i < site.tables.size(); ++i)
      read_ids(site.table_rows[i], ids_, i * examples);
    block_->credit({layer_credit::looked_up,
                    site.tables,
                    all,
                    {},
                    {ids_.data(), site.tables.size(), examples}});
  }

  const node_plan* plan_;
  const parameter_store* store_;
  const kernel_table* kernels_;
  std::unique_ptr<block> block_;
  std::size_t members_;
  std::size_t positions_;
  // Copies, in which each call's noise is set.
  std::vector<operation> clean_;
  std::vector<node_site> sites_;

  std::size_t first_member_ = 0;
  std::size_t count_ = 0;  // the block's first members, which are the population's
  draw_options options_{};
  const_rows head_inputs_;  // of the clean pass, in `clean_rows_`
  aligned_buffer<std::int8_t> clean_rows_;
  aligned_buffer<std::int8_t> rows_;
  aligned_buffer<std::uint32_t> records_;
  aligned_buffer<std::uint32_t> ids_;
  aligned_buffer<std::int32_t> gains_;
  aligned_buffer<std::int16_t> credits_;
};

}  // namespace egg::detail::inline EGG_TARGET
