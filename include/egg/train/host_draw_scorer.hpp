#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "egg/runtime/parameter_store.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The scorer of a CPU, and of any block that has none of its own.
class host_draw_scorer final : public draw_scorer {
 public:
  host_draw_scorer(const parameter_store& store, block& members)
      : store_(&store), kernels_(store.host_kernels()), block_(&members) {}

  void begin(const clean_pass& clean) override {
    clean_ = clean;
    const linear_op& head = clean.head;
    const std::size_t count = clean.count;
    head_inputs_ = read_all(head.in, clean_rows_);
    head_weights_ = {store_->weights({head.weights.parameter}).data(), head.weights.size,
                     head.in.features};
    divisor_ = clean.divisor();
    read_ids(clean.rivals, records_, 0);
    credits_.resize(max(credits_.size(), sampled_classes * count));
    for (std::size_t t = 0; t < clean.positions; ++t) {
      kernels_->on_rows<logit_credit_op>()(records_at(t), count, credits_.data());
      layer_credit given{layer_credit::chosen,
                         {&head.weights.parameter, 1},
                         {credits_.data(), sampled_classes, count},
                         head_inputs_at(t),
                         {records_at(t), sampled_classes, count}};
      block_->credit(given);
      given.parameters = {&head.bias.parameter, 1};
      given.inputs = {};
      if (head.bias) block_->credit(given);
    }
  }

  /// The draws of one position are scored together if they come so, since they share rivals.
  void score(const node_site& site, std::size_t draw, position_range at) override {
    const std::size_t count = clean_.count;
    const std::size_t width = head_inputs_.cols();
    const bool is_together = !site.reaches_later && at.count == 1;
    const std::size_t first = is_together ? 0 : draw;
    const std::size_t draws = draw + 1 - first;
    gains_.resize(clean_.positions * site.draws * count);
    rows_.resize(max(rows_.size(), draws * count * width));
    for (std::size_t t = at.first; t < at.end(); ++t) {
      block_->read(site.head_input, t,
                   byte_rows(&rows_[(draws - 1) * count * width], count, width));
      if (is_together && draws < site.draws) continue;
      kernels_->on_rows<rival_gains_op>()({head_weights_, divisor_, records_at(t),
                                           head_inputs_at(t), rows_.data(), draws,
                                           &gains_[(t * site.draws + first) * count]});
    }
  }

  void credit(const node_site& site, node_noise noise, std::int32_t factor,
              std::int32_t discount) override {
    const std::size_t count = clean_.count;
    const std::size_t each = site.draws * count;
    for (std::size_t at = gains_.size() - each; site.reaches_later && at-- > 0;)
      gains_[at] += reference::discounted(gains_[at + each], discount);
    const std::size_t examples = clean_.positions * count;
    credits_.resize(max(credits_.size(), examples * site.features));
    const matrix_view all(credits_.data(), examples, site.features);
    for (; noise.position < clean_.positions; ++noise.position) {
      kernels_->on_rows<node_credit_op>()(
          {noise,
           site.draws,
           &gains_[noise.position * each],
           factor,
           {all.row(noise.position * count), count, site.features}});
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

 private:
  /// A row for each example: the first position's members, then the second's.
  const_rows read_all(const activations& values, aligned_buffer<std::int8_t>& into) {
    into.resize(max(into.size(), clean_.positions * clean_.count * values.features));
    const byte_rows all(into.data(), clean_.positions * clean_.count, values.features);
    for (std::size_t t = 0; t < clean_.positions; ++t)
      block_->read(values, t, byte_rows(all.row(t * clean_.count), clean_.count, values.features));
    return all;
  }

  /// Sets `into` from `first` on, leaving out the members that are not ours.
  void read_ids(const token_rows& ids, aligned_buffer<std::uint32_t>& into, std::size_t first) {
    const std::size_t lines = clean_.positions * ids.features;
    into.resize(first + lines * block_->members());
    block_->read(ids, {0, clean_.positions}, std::span(into).subspan(first));
    for (std::size_t at = clean_.count;
         clean_.count < block_->members() && at < lines * clean_.count; ++at)
      into[first + at] = into[first + at / clean_.count * block_->members() + at % clean_.count];
  }

  [[nodiscard]] const std::uint32_t* records_at(std::size_t position) const {
    return &records_[position * rival_record_size * clean_.count];
  }

  [[nodiscard]] const_rows head_inputs_at(std::size_t position) const {
    return {head_inputs_.row(position * clean_.count), clean_.count, head_inputs_.cols()};
  }

  const parameter_store* store_;
  const kernel_table* kernels_;
  block* block_;
  clean_pass clean_;
  const_rows head_weights_;
  std::uint32_t divisor_ = 0;
  const_rows head_inputs_;  // of the clean pass, in `clean_rows_`
  aligned_buffer<std::int8_t> clean_rows_;
  aligned_buffer<std::int8_t> rows_;
  aligned_buffer<std::uint32_t> records_;
  aligned_buffer<std::uint32_t> ids_;
  aligned_buffer<std::int32_t> gains_;
  aligned_buffer<std::int16_t> credits_;
};

}  // namespace egg::detail::inline EGG_TARGET
