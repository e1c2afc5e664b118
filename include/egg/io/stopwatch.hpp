#pragma once

#include <chrono>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

class stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

template <class Work>
double seconds_taken(const Work& work) {
  const stopwatch clock;
  work();
  return clock.seconds();
}

}  // namespace egg::detail::inline EGG_TARGET
