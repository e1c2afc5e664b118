#pragma once

#include <algorithm>
#include <vector>

#include "egg/io/stopwatch.hpp"

namespace egg::detail::gpu {

/// The median of at least three runs, and of as many as fit in `budget` seconds.
template <class Work>
double median_seconds(double budget, const Work& work) {
  std::vector<double> times;
  while (times.size() < 3 || budget > 0) budget -= times.emplace_back(seconds_taken(work));
  std::sort(times.begin(), times.end());  // NOLINT(modernize-use-ranges): hipcc reads this
  return times[times.size() / 2];
}

}  // namespace egg::detail::gpu
