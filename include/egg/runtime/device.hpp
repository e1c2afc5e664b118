#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "egg/runtime/parameter_store.hpp"

namespace egg::detail::inline EGG_TARGET {

struct parameter_update {
  noise_spec noise;
  update_step step;
};

/// The `pooled_size` sums of each parameter, end to end. It is empty where one process has all
/// pairs.
struct gradient_sums {
  std::span<std::int64_t> sums{};
  bool with_noise = false;
  std::span<const std::uint32_t> records{};  ///< all ranks' `row_records`

  /// Removes those of the next parameter.
  std::span<std::int64_t> next(const tensor_info& info) {
    const std::span<std::int64_t> own =
        sums.first(sums.empty() ? 0 : pooled_size(info, with_noise));
    sums = sums.subspan(own.size());
    return own;
  }
};

/// The shaped fitness of consecutive pairs.
struct pair_weights {
  std::span<const std::int8_t> values{};
  std::uint64_t first_pair = 0;
  bool are_on_device = false;  ///< in the GPU's memory, where a `batch_store` has left them
};

/// For a record of credits, which may have come from another rank.
void require_table(const auto& tensors, std::size_t table, std::size_t cols) {
  require(table < tensors.size() && has_slot(tensors[table].info, slot::row_state) &&
              cols == tensors[table].info.cols,
          "a record of credits is for no table of this model");
}

class batch_store;
struct batch_plan;

/// A parameter store that can also estimate gradients and update its parameters.
class device : public parameter_store {
 public:
  /// One that keeps its data in the device's own memory. Null on a CPU, or if they do not fit.
  [[nodiscard]] virtual std::unique_ptr<batch_store> make_batch_store(
      const batch_plan& plan) const = 0;

  /// One factor of the noise of the members from `first_member` on, a row for each.
  virtual void member_noise(const noise_spec& spec, factor side, std::uint64_t first_member,
                            byte_rows out) const = 0;

  /// Moves every parameter along its gradient. That is in `sums`, or else is what blocks have
  /// accumulated, or else is made from the noise and the weights, which are then those of all
  /// pairs.
  virtual void update(std::span<const parameter_update> updates, const pair_weights& weights,
                      gradient_sums sums) = 0;

  /// Moves into `sums` what blocks have accumulated, and the gradient from those pairs' noise.
  virtual void take_gradient(std::span<const parameter_update> updates, const pair_weights& weights,
                             gradient_sums sums) = 0;

  /// Moves out the records of the tables' credits.
  virtual row_records take_records() = 0;

  /// The optimiser raises it whenever the members that it has handed out go stale.
  std::uint64_t epoch = 1;
};

}  // namespace egg::detail::inline EGG_TARGET
