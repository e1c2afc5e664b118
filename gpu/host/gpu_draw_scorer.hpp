#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>
#include <vector>

#include "gpu/host/block_buffers.hpp"
#include "gpu/host/credit_launches.hpp"

namespace egg::detail::gpu {

/// Each of its launches takes all the positions that it can.
class gpu_draw_scorer final : public draw_scorer {
 public:
  gpu_draw_scorer(parameters& shared, const block_buffers& buffers)
      : shared_(&shared), work_(&shared.work), buffers_(&buffers), gradients_(shared) {}

  void begin(const clean_pass& clean) override {
    const auto guard = work_->lock();
    clean_ = clean;
    const linear_op& head = clean.head;
    const example_shape all = shape(head.in.features);
    const std::size_t choices = sampled_classes * all.examples;
    u32* classes = classes_.reserve(*work_, choices);
    std::int16_t* credits = logit_credits_.reserve(*work_, choices);
    work_->add(logit_credit_task{all, buffers_->data<u32>(clean.rivals), classes, credits},
               choices);
    gradients_.add_chosen(head.weights.parameter, all, credits, sampled_classes, classes,
                          buffers_->data<std::int8_t>(head.in));
    if (head.bias)
      gradients_.add_chosen(head.bias.parameter, shape(1), credits, sampled_classes, classes,
                            nullptr);
  }

  /// It can where the noise goes straight on the head's input.
  [[nodiscard]] bool score_directly(const node_site& site) override {
    const auto& noisy = std::get<perturb_output_op>(site.ops[site.perturbation]);
    if (site.ops.size() > 1 || noisy.in != clean_.head.in || noisy.function != activation::clip)
      return false;
    const auto guard = work_->lock();
    gains_task task = gains_of(site, 0, {0, clean_.positions});
    task.draws = task.site_draws;
    task.sigma = noisy.sigma;
    task.noise = work_->stage_one(noisy.noise);
    work_->add(task, u64{task.draws} * task.shape.examples);
    return true;
  }

  void score(const node_site& site, std::size_t draw, position_range at) override {
    const auto guard = work_->lock();
    gains_task task = gains_of(site, draw, at);
    task.perturbed = buffers_->data<std::int8_t>(site.head_input, at.first);
    work_->add(task, task.shape.examples);
  }

  void credit(const node_site& site, node_noise noise, std::int32_t factor,
              std::int32_t discount) override {
    const auto guard = work_->lock();
    if (site.reaches_later) {
      const u32 each = narrow(site.draws * clean_.count);
      work_->add(discount_task{gains_.data(), each, narrow(clean_.positions), discount}, each);
    }
    const example_shape all = shape(site.features);
    std::int16_t* credits = credits_.reserve(*work_, all.examples * site.features);
    work_->add(site_credit_task{all, work_->stage_one(noise), gains_.data(), credits,
                                narrow(site.draws), factor},
               all.examples * site.features / unit);
    for (const node_site::matrix_use& use : site.matrices) {
      gradients_.add_outputs(use.parameter, shape(use.input.features), credits, site.features,
                             buffers_->data<std::int8_t>(use.input));
    }
    for (const std::size_t bias : site.biases)
      gradients_.add_outputs(bias, shape(1), credits, site.features, nullptr);
    std::vector<const u32*> ids(site.tables.size());
    for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = buffers_->data<u32>(site.table_rows[i]);
    gradients_.add_looked_up(site.tables, ids, all, credits);
  }

 private:
  [[nodiscard]] example_shape shape(std::size_t cols) const {
    return {narrow(clean_.positions * clean_.count), narrow(clean_.count),
            narrow(buffers_->members()), narrow(cols)};
  }

  /// Of one draw.
  gains_task gains_of(const node_site& site, std::size_t draw, position_range at) {
    const linear_op& head = clean_.head;
    example_shape some = shape(head.in.features);
    std::int32_t* gains = gains_.reserve(*work_, site.draws * some.examples);
    some.examples = narrow(at.count * clean_.count);
    return {.shape = some,
            .head = shared_->tensors[head.weights.parameter].weights(),
            .records = buffers_->data<u32>(clean_.rivals, at.first),
            .clean = buffers_->data<std::int8_t>(head.in, at.first),
            .perturbed = nullptr,
            .noise = nullptr,
            .gains = gains + (at.first * site.draws + draw) * clean_.count,
            .draws = 1,
            .site_draws = narrow(site.draws),
            .sigma = 0,
            .divisor = clean_.divisor()};
  }

  parameters* shared_;
  queue* work_;
  const block_buffers* buffers_;
  credit_launches gradients_;
  clean_pass clean_;
  array<u32> classes_;
  array<std::int16_t> logit_credits_;
  array<std::int32_t> gains_;
  array<std::int16_t> credits_;
};

}  // namespace egg::detail::gpu
