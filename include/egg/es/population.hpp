#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/es/observations.hpp"
#include "egg/es/options.hpp"
#include "egg/es/output_draws.hpp"
#include "egg/runtime/device.hpp"

namespace egg {

class optimizer;

namespace detail::inline EGG_TARGET {
struct population_access;
}  // namespace detail::inline EGG_TARGET

/// One parameter's noise for some members, in the form that the perturbed kernels take.
class noise_slice {
 public:
  /// Valid while this object lives.
  [[nodiscard]] EGG_PER_TARGET perturbation view() const& {
    return {{a_.data(), members_, spec_.rank * spec_.a_size},
            {b_.data(), members_, spec_.rank * spec_.b_size},
            spec_.rank,
            spec_.multiplier,
            spec_.shift};
  }
  perturbation view() && = delete;

  EGG_COPYABLE(noise_slice);

 private:
  friend class population;

  EGG_PER_TARGET noise_slice(const detail::device& device, const detail::noise_spec& spec,
                             std::size_t first, std::size_t members)
      : spec_(spec),
        members_(members),
        a_(members * spec.rank * spec.a_size),
        b_(members * spec.rank * spec.b_size) {
    device.member_noise(spec, detail::factor::a, first,
                        {a_.data(), members, spec.rank * spec.a_size});
    device.member_noise(spec, detail::factor::b, first,
                        {b_.data(), members, spec.rank * spec.b_size});
  }

  detail::noise_spec spec_;
  std::size_t members_;
  std::vector<std::int8_t> a_;
  std::vector<std::int8_t> b_;
};

/// One step's members. It holds no noise: any slice is made on demand, from any thread. Members 2p
/// and 2p + 1 are a pair, with opposite perturbations. The optimiser must outlive it.
class population {
 public:
  [[nodiscard]] EGG_PER_TARGET std::size_t size() const { return size_; }

  /// The noise of `count` members from `first` on.
  [[nodiscard]] EGG_PER_TARGET noise_slice noise(parameter_id id, std::size_t first,
                                                 std::size_t count) const {
    detail::require(id.index < specs_.size(), "population: no such parameter");
    require_members(first, count);
    return {*device_, specs_[id.index], first, count};
  }

  /// One member's own copy of a parameter, row-major and unclipped, for code that knows nothing of
  /// egg. Integers round the perturbation, halves away from zero, and `double` holds it exactly.
  template <class T = std::int16_t>
    requires(std::floating_point<T> || (std::signed_integral<T> && sizeof(T) >= 2))
  [[nodiscard]] EGG_PER_TARGET std::vector<T> weights(parameter_id id, std::size_t member) const {
    detail::require(estimator_ != estimator_kind::projected,
                    "population: estimator projected needs the matmuls that members share, so "
                    "they cannot be written out: use `noise`, or another estimator");
    const noise_slice made = noise(id, member, 1);
    const detail::noise_spec& spec = made.spec_;
    const detail::tensor_info& info = device_->info(id);
    const std::span<const std::int8_t> base = device_->weights(id);
    const std::int32_t one = std::int32_t{1} << spec.shift;
    // The deviation of a term is multiplier · √rank · 4^noise_bits / one.
    const auto doubled = std::int64_t{2} * spec.multiplier << (2 * detail::noise_bits(spec.kind));
    detail::require(
        std::floating_point<T> || doubled == 0 ||
            doubled * doubled * static_cast<std::int64_t>(spec.rank) >= std::int64_t{one} * one,
        "population: integers would round a sigma below 0.5 away: use weights<double>");
    std::vector<T> values(base.size());
    for (std::size_t n = 0; n < info.rows; ++n) {
      for (std::size_t k = 0; k < info.cols; ++k) {
        std::int32_t term = 0;
        for (std::size_t r = 0; r < spec.rank; ++r) {
          term +=
              made.a_[r * spec.a_size + (info.is_vector ? k : n)] * made.b_[r * spec.b_size + k];
        }
        term *= spec.multiplier;
        if constexpr (std::integral<T>) term = (term + (term < 0 ? -one : one) / 2) / one * one;
        values[n * info.cols + k] = static_cast<T>(base[n * info.cols + k] + 1.0 * term / one);
      }
    }
    return values;
  }

  /// An empty record of what `count` members from `first` on read. Both must be even.
  [[nodiscard]] EGG_PER_TARGET observations observe(std::size_t first, std::size_t count) const {
    require_members(first, count);
    detail::require(first % 2 == 0 && count % 2 == 0, "population: observe whole pairs");
    return {{device_, epoch_, first}, count};
  }

  /// For the estimator `nodes`: `draws` draws on the outputs of a matrix, or of a bias,
  /// for `count` members from `first` on. Give each use of the layer in a step its own `position`.
  [[nodiscard]] EGG_PER_TARGET output_draws outputs(parameter_id id, std::size_t first,
                                                    std::size_t count, std::size_t draws,
                                                    std::uint64_t position = 0) const {
    return draws_on(id, {first, count}, draws, position, &detail::noise_spec::a_size);
  }

  /// The same on the rows that the members look up in an embedding.
  [[nodiscard]] EGG_PER_TARGET output_draws lookups(parameter_id id, std::size_t first,
                                                    std::size_t count, std::size_t draws,
                                                    std::uint64_t position = 0) const {
    return draws_on(id, {first, count}, draws, position, &detail::noise_spec::b_size);
  }

  /// Makes a block the members from `first` on, which must be even.
  EGG_PER_TARGET void load(experimental::block& block, std::size_t first) const {
    require_members(first, 1);
    detail::require(first % 2 == 0, "population: a block starts at an even member");
    detail::require(block.origin.owner == device_, "population: the block is another optimiser's");
    block.begin(specs_, first / 2);
    block.origin = {device_, epoch_, first};
  }

  EGG_COPYABLE(population);

 private:
  friend detail::population_access;
  friend optimizer;

  EGG_PER_TARGET population(const detail::device& device, const optimizer_options& options,
                            std::vector<detail::noise_spec> specs)
      : device_(&device),
        size_(options.population),
        estimator_(options.estimator),
        epoch_(device.epoch),
        specs_(std::move(specs)) {}

  [[nodiscard]] EGG_PER_TARGET output_draws
  draws_on(parameter_id id, detail::member_range some, std::size_t draws, std::uint64_t position,
           std::size_t detail::noise_spec::* width) const {
    detail::require(estimator_ == estimator_kind::nodes,
                    "population: only estimator nodes perturbs outputs: choose it in the options");
    detail::require(id.index < specs_.size(), "population: no such parameter");
    require_current(some.first, some.count);
    detail::require(
        draws >= 1 && draws <= detail::max_draws && position <= detail::max_draw_position,
        "population: give 1 to 256 draws, and a position below 2^36");
    const detail::noise_spec& spec = specs_[id.index];
    return {{device_, epoch_, some.first},
            some.count,
            spec.*width,
            draws,
            {spec.stream, position, 0, some.first},
            1.0 * spec.multiplier / (1 << spec.shift)};
  }

  EGG_PER_TARGET void require_members(std::size_t first, std::size_t count) const {
    detail::require(estimator_ != estimator_kind::nodes,
                    "population: under estimator nodes all members have the same weights: use "
                    "`outputs`, or another estimator");
    require_current(first, count);
  }

  EGG_PER_TARGET void require_current(std::size_t first, std::size_t count) const {
    detail::require(epoch_ == device_->epoch, "population: its step has ended: ask again");
    detail::require(first <= size_ && count <= size_ - first,
                    "population: those members reach past the end");
  }

  const detail::device* device_;
  std::size_t size_;
  estimator_kind estimator_;
  std::uint64_t epoch_;
  std::vector<detail::noise_spec> specs_;
};

namespace detail::inline EGG_TARGET {

struct population_access {
  /// Throws unless the step is current and has those members.
  static const noise_spec& noise_of(const population& members, parameter_id id, member_range some) {
    require(id.index < members.specs_.size(), "population: no such parameter");
    members.require_members(some.first, some.count);
    return members.specs_[id.index];
  }
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
