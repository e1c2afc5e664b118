#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/backend/backend.hpp"
#include "egg/backend/device.hpp"
#include "egg/backend/native.hpp"
#include "egg/core/digest.hpp"
#include "egg/es/options.hpp"
#include "egg/es/population.hpp"
#include "egg/es/schedule.hpp"
#include "egg/es/shaping.hpp"
#include "egg/reference/noise.hpp"

namespace egg {

/// EGGROLL. Add parameters; then `ask` for a population, score its members, and `tell` the scores.
class optimizer {
 public:
  explicit optimizer(const optimizer_options& options, const backend& where = native_backend())
      : options_(options), device_(detail::backend_access::open(where)) {
    detail::require_valid(options);
  }

  parameter_id add(parameter spec) {
    detail::require_valid(spec, options_);
    std::vector<std::int8_t> values(spec.rows * spec.cols);
    const std::uint64_t stream = detail::random_stream(
        options_.seed, detail::purpose::initial_weights, 0, parameters_.size());
    const std::int64_t deviation = detail::to_q16(spec.deviation);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = spec.values.empty()
                      ? detail::reference::initial_weight(stream, i, spec.mean, deviation)
                      : detail::clip8(spec.values[i]);
    }
    const parameter_id id =
        device_->add({spec.name, spec.rows, spec.cols, spec.kind == parameter_kind::vector},
                     options_.rule == update_rule::sgd);
    device_->assign(id, values, {});
    spec.values = {};
    parameters_.push_back(std::move(spec));
    return id;
  }

  /// This step's members. Asking again gives the same ones, until `tell`.
  [[nodiscard]] population ask() const {
    std::vector<detail::noise_spec> specs;
    specs.reserve(parameters_.size());
    for (const parameter& spec : parameters_) {
      specs.push_back(detail::noise_for(options_, steps_, specs.size(), spec));
    }
    return {*device_, options_.population, std::move(specs)};
  }

  /// Moves the weights toward the members of higher fitness, and ends the step.
  void tell(std::span<const std::int64_t> fitness) {
    if (fitness.size() != options_.population) {
      throw error("tell: got " + std::to_string(fitness.size()) + " fitnesses for " +
                  std::to_string(options_.population) + " members: give one for each");
    }
    const bool is_sgd = options_.rule == update_rule::sgd;
    const std::int64_t threshold = is_sgd ? 0 : detail::vote_threshold(options_, steps_);
    const population members = ask();
    std::vector<detail::parameter_update> updates;
    updates.reserve(parameters_.size());
    for (const parameter& spec : parameters_) {
      updates.push_back({members.specs_[updates.size()],
                         is_sgd ? detail::sgd_rate(options_, steps_, spec.lr_scale) : threshold});
    }
    device_->update(updates, detail::shape_fitness(fitness, options_.fitness));
    ++steps_;
  }

  [[nodiscard]] const optimizer_options& options() const { return options_; }
  /// Steps completed.
  [[nodiscard]] std::uint64_t steps() const { return steps_; }
  /// What was added, in order, without the first values.
  [[nodiscard]] std::span<const parameter> parameters() const { return parameters_; }

  /// The unperturbed weights, valid until the next `add` or `tell`.
  [[nodiscard]] matrix_view<const std::int8_t> weights(parameter_id id) const {
    detail::require(id.index < parameters_.size(), "optimizer: no such parameter");
    return {device_->weights(id).data(), parameters_[id.index].rows, parameters_[id.index].cols};
  }

  /// Sixteen hexadecimal digits that depend on every weight.
  [[nodiscard]] std::string weights_hash() const {
    detail::digest hash;
    for (std::size_t i = 0; i < parameters_.size(); ++i)
      hash.add(std::as_bytes(device_->weights({i})));
    return hash.hex();
  }

 private:
  friend detail::optimizer_access;

  optimizer_options options_;
  std::unique_ptr<detail::device> device_;
  std::vector<parameter> parameters_;
  std::uint64_t steps_ = 0;
};

namespace detail {

/// For models that run on the device's blocks, and for checkpoints.
struct optimizer_access {
  static device& device_of(const optimizer& owner) { return *owner.device_; }
  static std::span<const noise_spec> noise_of(const population& members) { return members.specs_; }
  static void set_steps(optimizer& owner, std::uint64_t steps) { owner.steps_ = steps; }
};

}  // namespace detail
}  // namespace egg
