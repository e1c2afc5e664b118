// Fits a layer of floats, with nothing to tune but sigma. Each pair sees one example, and all
// members share one product, as they do by default in a larger model.

#include <cmath>
#include <cstddef>
#include <egg/es.hpp>
#include <iostream>
#include <random>
#include <vector>

int main() try {
  constexpr std::size_t outputs = 64;
  constexpr std::size_t inputs = 80;
  const std::vector<float> zeros(outputs * inputs);
  egg::real_optimizer search({{.name = "w", .values = zeros, .rows = outputs},
                              {.name = "b", .values = std::span(zeros).first(outputs)}},
                             {.sigma = 0.05, .noise = egg::real_noise::low_rank});
  const egg::parameter_id w{0};
  const egg::parameter_id b{1};

  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): every run prints the same
  double mean_error = 0;
  while (search.steps() < 2000) {
    const egg::real_population members = search.ask();
    std::vector<float> x(members.size() * inputs);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const bool is_second = i / inputs % 2 == 1;
      x[i] = is_second ? x[i - inputs] : static_cast<float>(random() % 257) / 128 - 1;
    }
    std::vector<float> y(members.size() * outputs);
    members.linear(w, {x.data(), members.size(), inputs}, {y.data(), members.size(), outputs}, b);

    // Output n should be input n, doubled.
    std::vector<double> fitness(members.size());
    mean_error = 0;
    for (std::size_t m = 0; m < members.size(); ++m) {
      for (std::size_t n = 0; n < outputs; ++n)
        fitness[m] -= std::abs(y[m * outputs + n] - 2 * x[m * inputs + n]);
      mean_error -= fitness[m] / static_cast<double>(y.size());
    }
    search.tell(fitness);
  }
  std::cout << "mean error " << mean_error << ", w[0][0] " << search.weights(w)[0] << ", weights "
            << search.weights_hash() << '\n';
  return mean_error < 0.3 ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
