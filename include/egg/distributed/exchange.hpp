// Whether ranks send each other fitnesses, and each counts all votes, or send the votes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"

namespace egg {

/// It concerns the parameters whose votes follow from noise and fitness alone. Those that an
/// estimator credits for what members read always travel as votes.
enum class exchange_kind : std::uint8_t {
  automatic,  ///< whichever is measured to be faster
  fitness,
  votes
};

namespace detail::inline EGG_TARGET {

constexpr auto names_of(exchange_kind /*type*/) { return std::array{"auto", "fitness", "votes"}; }

/// A team starts with votes, which cost about the same at any size, whereas counting all of them on
/// its slowest rank can take many steps' time. Those steps time both, and fitness takes over for
/// good if it would be faster. Noise only adds time, so the least times count.
class exchange_choice {
 public:
  explicit exchange_choice(exchange_kind asked) : asked_(asked) {}

  [[nodiscard]] bool pools_noise() const {
    if (asked_ != exchange_kind::automatic) return asked_ == exchange_kind::votes;
    return samples_ < least_samples || adding_up_ < recounting_;
  }

  /// What counting all votes would have added to a step, and what adding them up took.
  void record(std::uint64_t recounting, std::uint64_t adding_up) {
    recounting_ = std::min(recounting_, recounting);
    adding_up_ = std::min(adding_up_, adding_up);
    ++samples_;
  }

 private:
  static constexpr std::uint64_t least_samples = 2;

  exchange_kind asked_;
  std::uint64_t samples_ = 0;
  std::uint64_t recounting_ = UINT64_MAX;
  std::uint64_t adding_up_ = UINT64_MAX;
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
