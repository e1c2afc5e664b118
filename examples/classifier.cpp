// Trains a classifier directly on accuracy, which has no gradient. All members share each matrix
// product, and the projected estimator uses only the noise along the inputs that they saw.

#include <algorithm>
#include <array>
#include <cstdint>
#include <egg/egg.hpp>
#include <iostream>
#include <random>
#include <vector>

namespace {

constexpr std::size_t features = 24;
constexpr std::size_t hidden = 32;
constexpr std::size_t classes = 4;
constexpr std::size_t members = 1024;

using bytes = std::vector<std::int8_t>;

/// Random points. The class is the group of features with the largest sum.
struct batch {
  bytes x = bytes(members * features);
  std::vector<std::size_t> labels = std::vector<std::size_t>(members);

  explicit batch(std::uint64_t seed) {
    std::mt19937_64 random(seed);
    for (std::size_t m = 0; m < members; m += 2) {  // a pair's members get the same point
      std::array<int, classes> sums{};
      for (std::size_t k = 0; k < features; ++k) {
        const auto value = static_cast<std::int8_t>(static_cast<int>(random() % 129) - 64);
        x[m * features + k] = x[(m + 1) * features + k] = value;
        sums[k % classes] += value;
      }
      labels[m] = labels[m + 1] =
          static_cast<std::size_t>(std::ranges::max_element(sums) - sums.begin());
    }
  }
};

/// 1 for each row that is classified correctly. `layer(id, in, out)` does one product.
template <class Layer>
std::vector<int> correct(const batch& data, Layer layer) {
  bytes activations(members * hidden);
  std::vector<std::int32_t> scores(members * classes);
  const egg::matrix_view<std::int8_t> middle(activations.data(), members, hidden);
  layer({0}, {data.x.data(), members, features},
        egg::requantize{.out = middle, .shift = 6, .function = egg::activation::relu});
  layer({1}, middle, egg::matrix_view<std::int32_t>(scores.data(), members, classes));
  std::vector<int> hits(members);
  for (std::size_t m = 0; m < members; ++m) {
    const std::int32_t* row = &scores[m * classes];
    hits[m] = std::max_element(row, row + classes) == row + data.labels[m] ? 1 : 0;
  }
  return hits;
}

}  // namespace

int main() try {
  using inputs = egg::matrix_view<const std::int8_t>;
  egg::optimizer search({.population = members,
                         .sigma = 6,
                         .estimator = egg::estimator_kind::projected,
                         .fitness = egg::fitness_shaping::sign,
                         .rule = egg::update_rule::adamw,
                         .lr = 1});
  search.add({.rows = hidden, .cols = features});
  search.add({.rows = classes, .cols = hidden, .deviation = 4});

  while (search.steps() < 1000) {
    const egg::population asked = search.ask();
    egg::observations seen = asked.observe(0, members);
    const auto fitness =
        correct(batch(search.steps()), [&](egg::parameter_id id, inputs in, auto out) {
          const egg::packed_weights packed(search.weights(id));
          const egg::noise_slice noise = asked.noise(id, 0, members);
          egg::gemm(in, egg::perturbed(packed, noise.view()), out);
          seen.inputs(id, in);
        });
    search.tell_slice(seen, fitness);
    search.finish_step();
  }

  const auto hits = correct(batch(1'000'000), [&](egg::parameter_id id, inputs in, auto out) {
    egg::gemm(in, egg::packed_weights(search.weights(id)), out);
  });
  const double accuracy = static_cast<double>(std::ranges::count(hits, 1)) / members;
  std::cout << "accuracy on fresh points: " << accuracy << '\n';
  return accuracy > 0.9 ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
