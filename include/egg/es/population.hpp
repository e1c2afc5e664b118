#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "egg/backend/device.hpp"
#include "egg/core/error.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/seed_law.hpp"

namespace egg {

class optimizer;

namespace detail {
struct optimizer_access;
}  // namespace detail

/// One parameter's noise for some members, in the form that the perturbed kernels take.
class noise_block {
 public:
  /// Valid while this object lives.
  [[nodiscard]] perturbation view() const& {
    return {{a_.data(), members_, spec_.rank * spec_.a_size},
            {b_.data(), members_, spec_.rank * spec_.b_size},
            spec_.rank,
            spec_.multiplier,
            spec_.shift};
  }
  perturbation view() && = delete;

 private:
  friend class population;

  noise_block(const detail::device& device, const detail::noise_spec& spec, std::size_t first,
              std::size_t members)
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
  [[nodiscard]] std::size_t size() const { return size_; }

  /// The noise of `count` members from `first` on.
  [[nodiscard]] noise_block noise(parameter_id id, std::size_t first, std::size_t count) const {
    detail::require(id.index < specs_.size(), "population: no such parameter");
    detail::require(first <= size_ && count <= size_ - first,
                    "population: those members reach past the end");
    return {*device_, specs_[id.index], first, count};
  }

 private:
  friend optimizer;
  friend detail::optimizer_access;

  population(const detail::device& device, std::size_t size, std::vector<detail::noise_spec> specs)
      : device_(&device), size_(size), specs_(std::move(specs)) {}

  const detail::device* device_;
  std::size_t size_;
  std::vector<detail::noise_spec> specs_;
};

}  // namespace egg
