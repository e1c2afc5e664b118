// Designs a low-pass filter with int8 taps. The fitness is plain C++ that knows nothing of egg: it
// takes one member's weights, written out. Halfway, the search is saved and restored.

#include <algorithm>
#include <cmath>
#include <egg/es.hpp>
#include <iostream>
#include <numbers>
#include <vector>

namespace {

/// The worst error of a symmetric filter that should pass up to 0.3 of the highest frequency, and
/// stop from 0.5 on. A tap of 256 would be 1.
template <class Tap>
double worst_error(const std::vector<Tap>& taps) {
  double worst = 0;
  for (int point = 0; point <= 40; ++point) {
    if (point > 12 && point < 20) continue;
    double gain = taps[0];
    for (std::size_t i = 1; i < taps.size(); ++i) {
      gain += 2 * taps[i] * std::cos(std::numbers::pi * point / 40 * static_cast<double>(i));
    }
    worst = std::max(worst, std::abs(gain / 256 - (point <= 12 ? 1 : 0)));
  }
  return worst;
}

void train_until(egg::optimizer& search, egg::parameter_id taps, std::uint64_t step) {
  while (search.steps() < step) {
    const egg::population members = search.ask();
    std::vector<double> fitness(members.size());
    for (std::size_t m = 0; m < members.size(); ++m) {
      fitness[m] = -worst_error(members.weights<double>(taps, m));
    }
    search.tell(fitness);
  }
}

}  // namespace

int main() try {
  egg::optimizer search({.population = 32,
                         .sigma = 0.5,
                         .rule = egg::update_rule::momentum,
                         .lr = 1,
                         .schedule = egg::lr_schedule::linear,
                         .decay_steps = 200,
                         .beta1 = 0.5});
  const egg::parameter_id taps =
      search.add({.kind = egg::parameter_kind::vector, .cols = 10, .deviation = 0});
  train_until(search, taps, 100);

  const std::vector<std::byte> saved = search.save();
  egg::optimizer resumed = egg::optimizer::restore(saved);
  train_until(resumed, taps, 200);

  const double error = worst_error(resumed.averaged_weights(taps));
  std::cout << "worst error of the filter: " << error << '\n';
  return error < 0.05 ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
