#include "egg/es/robust_shaping.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "egg/es/optimizer.hpp"
#include "es/helpers.hpp"
#include "support/backends.hpp"

namespace egg::test::robust {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

std::vector<detail::difference_key> keys_of(const std::vector<double>& differences) {
  std::vector<detail::difference_key> keys;
  keys.reserve(differences.size());
  for (const double d : differences) {
    const detail::fitness_key lower = detail::key_of(-std::abs(d), 0);
    keys.push_back(d < 0 ? detail::difference_of(lower, 0) : detail::difference_of(0, lower));
  }
  return keys;
}

int8s weights_of(const std::vector<double>& differences,
                 fitness_shaping shaping = fitness_shaping::magnitude) {
  return detail::shape_step(keys_of(differences), {.fitness = shaping}, {}).weights;
}

TEST_CASE("shaping gives the documented values at any scale") {
  for (const double unit : {1.0, 1e-320, 1e-200, 0.1, 3.0, 1e200, 4e306}) {
    CAPTURE(unit);
    const std::vector<double> plain = {10 * unit, -30 * unit, 0, 40 * unit};
    CHECK(weights_of(plain) == int8s{16, -48, 0, 64});
    CHECK(weights_of(plain, fitness_shaping::sign) == int8s{64, -64, 0, 64});
    // The mean is 20, so 10 is just inside the zone.
    CHECK(weights_of(plain, fitness_shaping::dead_zone) == int8s{0, -64, 0, 64});
  }
  CHECK(weights_of({1e-300, -1e300}, fitness_shaping::sign) == int8s{64, -64});
  CHECK(weights_of({0, 0}) == int8s{0, 0});
}

TEST_CASE("outliers and failures leave the other pairs' weights as they were") {
  CHECK(weights_of({1, 1, -64, 2}) == int8s{2, 2, -120, 4});
  CHECK(weights_of({1, 1, -65, 2}) == int8s{24, 24, -32, 48});
  CHECK(weights_of({1, infinity, -1e300, 3}) == int8s{16, 32, -32, 48});
  CHECK(weights_of({1, infinity, -1e9, 7}, fitness_shaping::dead_zone) == int8s{0, 64, -64, 64});
  CHECK(weights_of({0, -infinity}) == int8s{0, -32});

  // Of 64 pairs, one outlier saturates; four get 16 · √16; and 47 get 32.
  std::vector<double> many(64, 5);
  std::size_t outliers = 0;
  for (const auto& [count, weight] : {std::pair{1U, 127}, {4U, 64}, {47U, 32}}) {
    while (outliers < count) many[outliers++] = -1e6;
    CHECK(weights_of(many).front() == -weight);
    CHECK(weights_of(many).back() == 32);
  }
}

TEST_CASE("by the last step's scale, signs survive a jump and the gain restores the step") {
  const optimizer_options options = {.estimator = estimator_kind::rows};
  const auto step_at = [](double unit) { return keys_of({unit, -3 * unit, 0, 4 * unit}); };
  const auto check = [&](const detail::fitness_scale& last, double unit, const int8s& expected) {
    CAPTURE(unit);
    CHECK(detail::shape_by_last_scale(step_at(unit), options, last) == expected);
    const detail::shaped_step step = detail::shape_step(step_at(unit), options, last);
    CHECK(step.weights == int8s{16, -48, 0, 64});
    CHECK(step.gain == 128 * 65'536 / detail::total_weight(expected));
  };
  const auto last = detail::fitness_scale::unpacked(
      detail::shape_step(step_at(1e-99), options, {}).scale.packed());
  check(last, 1e-99, {16, -48, 0, 64});
  check(last, 2e-99, {32, -96, 0, 127});
  check(last, 1e200, {32, -32, 0, 32});
  check(last, 1e-200, {1, -1, 0, 1});
  check({}, 1e-200, {32, -32, 0, 32});
  // A mean of 20 in Q32, as a language model's checkpoint stores it.
  check(detail::fitness_scale::unpacked(detail::int128{20} << 32), 10, {16, -48, 0, 64});
}

/// Maps a member's true fitness, its number and the step to what is told.
using distortion = std::function<double(double, std::size_t, std::uint64_t)>;

struct outcome {
  double error;  ///< the mean square distance from the optimum; about 600 at the start
  std::string hash;
};

/// An embedding, of which each pair reads one row, and a matrix, of which it reads one column.
outcome descend(optimizer_options options, const distortion& told) {
  constexpr std::size_t side = 4;
  constexpr std::size_t size = 256;
  options.population = size;
  options.lr = 1.2;
  options.decay_steps = 20;
  optimizer search(options, best_backend());
  const parameter_id table =
      search.add({.kind = parameter_kind::embedding, .rows = side, .cols = side});
  const parameter_id matrix = search.add({.rows = side, .cols = side});
  const auto miss = [&](parameter_id id, std::size_t n, std::size_t k) {
    return search.weights(id)(n, k) + 30.0 - static_cast<double>(n * 13 + k * 7);
  };
  while (search.steps() < 80) {
    const population members = search.ask();
    std::vector<double> fitness(size);
    std::vector<std::uint32_t> tokens(size);
    int8s x(size * side);
    for (const parameter_id id : {table, matrix}) {
      const noise_slice made = members.noise(id, 0, size);
      const perturbation noise = made.view();
      for (std::size_t i = 0; i < size * side; ++i) {
        const std::size_t m = i / side;
        const std::size_t read = m / 2 % side;
        tokens[m] = static_cast<std::uint32_t>(read);
        x[m * side + read] = 100;
        const std::size_t n = id.index == table.index ? read : i % side;
        const std::size_t k = id.index == table.index ? i % side : read;
        const double own = miss(id, n, k) + noise.multiplier * noise.a(m, n) * noise.b(m, k);
        fitness[m] += std::pow(miss(id, n, k), 2) - own * own;
      }
    }
    for (std::size_t m = 0; m < size; ++m) fitness[m] = told(fitness[m], m, search.steps());
    observations seen = members.observe(0, size);
    seen.rows(table, tokens);
    seen.inputs(matrix, {x.data(), size, side});
    search.tell_slice(seen, fitness);
    search.finish_step();
  }
  double squares = 0;
  for (const parameter_id id : {table, matrix}) {
    for (std::size_t i = 0; i < side * side; ++i)
      squares += std::pow(miss(id, i / side, i % side), 2);
  }
  return {squares / (2 * side * side), search.weights_hash()};
}

distortion scaled_by(double factor) {
  return [=](double fitness, auto...) { return fitness * factor; };
}

/// Up or down by a hundred orders of magnitude or more, in every step.
double jumping(double fitness, std::size_t /*member*/, std::uint64_t step) {
  return fitness * std::pow(10.0, static_cast<double>(step * 139 % 401) - 200);
}

distortion failing(double penalty, std::uint64_t one_in) {
  return [=](double fitness, std::size_t member, std::uint64_t step) {
    return detail::mix(step, member) % one_in == 0 ? penalty : fitness;
  };
}

TEST_CASE("the plain estimator reaches the same weights however the scale changes") {
  using enum fitness_shaping;
  for (const fitness_shaping shaping : {sign, magnitude, dead_zone, rank}) {
    CAPTURE(shaping);
    const outcome usual = descend({.fitness = shaping}, scaled_by(1));
    CHECK(usual.error < 3);
    CHECK(descend({.fitness = shaping}, jumping).hash == usual.hash);
  }
}

TEST_CASE("the other estimators reach the same weights at any scale, and learn as it jumps") {
  for (const estimator_kind estimator : {estimator_kind::rows, estimator_kind::projected}) {
    CAPTURE(estimator);
    const outcome usual = descend({.estimator = estimator}, scaled_by(1));
    CHECK(usual.error < 3);
    CHECK(descend({.estimator = estimator}, scaled_by(1e-200)).hash == usual.hash);
    CHECK(descend({.estimator = estimator}, scaled_by(1e200)).hash == usual.hash);
    const auto falling = [](double fitness, std::size_t /*member*/, std::uint64_t step) {
      return fitness * std::pow(1e-3, static_cast<double>(step));
    };
    for (const fitness_shaping shaping : {fitness_shaping::magnitude, fitness_shaping::dead_zone}) {
      CAPTURE(shaping);
      CHECK(descend({.estimator = estimator, .fitness = shaping}, jumping).error < 3);
      CHECK(descend({.estimator = estimator, .fitness = shaping}, falling).error < 3);
    }
  }
}

TEST_CASE("huge penalties and failed members do not stop learning") {
  for (const estimator_kind estimator : {estimator_kind::plain, estimator_kind::projected}) {
    CAPTURE(estimator);
    CHECK(descend({.estimator = estimator}, failing(-1e9, 100)).error < 3);
    CHECK(descend({.estimator = estimator}, failing(-1e300, 10)).error < 3);
    CHECK(descend({.estimator = estimator}, failing(-infinity, 10)).error < 3);
  }
  CHECK(descend({.fitness = fitness_shaping::rank}, failing(-infinity, 100)).error < 3);
}

TEST_CASE("a step moves away from failed members, and stays put if all fail") {
  using enum fitness_shaping;
  for (const fitness_shaping shaping : {sign, magnitude, dead_zone, rank}) {
    optimizer search({.population = 16, .fitness = shaping, .lr = 2}, best_backend());
    const parameter_id id = search.add({.cols = 1, .deviation = 0});
    std::vector<double> fitness(16, -infinity);
    search.tell(fitness);
    CHECK(search.weights(id)(0, 0) == 0);
    for (std::size_t m = 0; m < 16; ++m) {
      if (search.ask().weights(id, m)[0] < 0) fitness[m] = -1e300;
    }
    search.tell(fitness);
    CHECK(search.weights(id)(0, 0) == -6);  // lr · √pairs
  }
}

}  // namespace
}  // namespace egg::test::robust
