#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace egg::detail::gpu {

template <class Work>
double seconds_taken(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The median of at least three runs, and of as many as fit in `budget` seconds.
template <class Work>
double median_seconds(double budget, const Work& work) {
  std::vector<double> times;
  while (times.size() < 3 || budget > 0) budget -= times.emplace_back(seconds_taken(work));
  std::sort(times.begin(), times.end());  // NOLINT(modernize-use-ranges): hipcc reads this
  return times[times.size() / 2];
}

}  // namespace egg::detail::gpu
