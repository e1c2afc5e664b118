// Balances a pole on a cart. Each member is a policy, and its fitness is how long the pole stays
// up.

#include <array>
#include <cmath>
#include <egg/es.hpp>
#include <iostream>
#include <random>
#include <vector>

namespace {

constexpr int episode_steps = 500;
constexpr std::size_t senses = 4;
constexpr std::size_t hidden = 8;

/// The classic task: a 1 kg cart, a 1 m pole of 0.1 kg, and a push of 10 N every 20 ms.
struct cart {
  std::array<double, senses> state{};  // position, speed, angle, angular speed

  explicit cart(std::uint64_t seed) {
    std::mt19937_64 random(seed);
    for (double& value : state) value = static_cast<double>(random() % 1001) / 10'000 - 0.05;
  }

  /// Returns whether the pole is still up and the cart still on its track.
  bool push(bool right) {
    auto& [position, speed, angle, turn] = state;
    const double drive = ((right ? 10 : -10) + 0.05 * turn * turn * std::sin(angle)) / 1.1;
    const double spin = (9.8 * std::sin(angle) - std::cos(angle) * drive) /
                        (0.5 * (4.0 / 3 - 0.1 * std::pow(std::cos(angle), 2) / 1.1));
    position += 0.02 * speed;
    speed += 0.02 * (drive - 0.05 * spin * std::cos(angle) / 1.1);
    angle += 0.02 * turn;
    turn += 0.02 * spin;
    return std::abs(position) < 2.4 && std::abs(angle) < 0.2094;
  }
};

/// Plays one episode with a two-layer policy.
template <class Weights>
int steps_balanced(const Weights& first, const Weights& second, std::uint64_t seed) {
  constexpr std::array<double, senses> typical = {1, 1, 0.1, 1};
  cart world(seed);
  for (int step = 0; step < episode_steps; ++step) {
    double lean = 0;
    for (std::size_t n = 0; n < hidden; ++n) {
      double sum = 0;
      for (std::size_t k = 0; k < senses; ++k)
        sum += first[n * senses + k] * world.state[k] / typical[k];
      lean += second[n] * sum / (32 + std::abs(sum));
    }
    if (!world.push(lean > 0)) return step;
  }
  return episode_steps;
}

}  // namespace

int main() try {
  egg::optimizer search({.population = 64,
                         .sigma = 12,
                         .fitness = egg::fitness_shaping::rank,
                         .lr = 1.5,
                         .average = 0.2});
  const egg::parameter_id first = search.add({.rows = hidden, .cols = senses});
  const egg::parameter_id second = search.add({.rows = 1, .cols = hidden});

  while (search.steps() < 100) {
    const egg::population members = search.ask();
    std::vector<int> fitness(members.size());
    for (std::size_t m = 0; m < members.size(); ++m) {
      const std::uint64_t start = search.steps() * members.size() + m / 2;  // one for each pair
      fitness[m] = steps_balanced(members.weights(first, m), members.weights(second, m), start);
    }
    search.tell(fitness);
  }

  int held = 0;
  for (std::uint64_t start = 1'000'000; start < 1'000'100; ++start) {
    const int steps =
        steps_balanced(search.averaged_weights(first), search.averaged_weights(second), start);
    held += steps == episode_steps ? 1 : 0;
  }
  std::cout << "held for " << episode_steps << " steps on " << held << " of 100 fresh starts\n";
  return held == 100 ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
