// The update rules and their schedules.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "egg/es/optimizer.hpp"
#include "es/helpers.hpp"
#include "support/backends.hpp"

namespace egg::test {
namespace {

TEST_CASE("on fitness that is pure noise, the threshold rule moves the share alpha") {
  for (const double alpha : {0.05, 0.5}) {
    optimizer search({.population = 512,
                      .noise = noise_kind::gaussian,
                      .fitness = fitness_shaping::sign,
                      .rule = update_rule::threshold,
                      .alpha = alpha},
                     best_backend());
    const parameter_id id = search.add({.rows = 100, .cols = 100, .deviation = 0});
    search.tell(random_fitness(512));
    double moved = 0;
    for (const std::int8_t weight : copy_of(search.weights(id))) moved += std::abs(weight);
    CHECK(std::abs(moved / 10'000 - alpha) < 0.02);
  }
}

TEST_CASE("on fitness that is pure noise, sgd moves weights by lr") {
  const optimizer_options options{
      .population = 512, .fitness = fitness_shaping::sign, .lr = 10, .decay_steps = 10};
  optimizer search(options, best_backend());
  const parameter_id id = search.add({.rows = 100, .cols = 100, .deviation = 0});
  search.tell(random_fitness(512));
  double squares = 0;
  for (const std::int8_t weight : copy_of(search.weights(id))) squares += weight * weight;
  CHECK(std::abs(std::sqrt(squares / 10'000) - 10) < 0.3);
}

TEST_CASE("the rate warms up and decays as documented") {
  const auto rate = [](const optimizer_options& options, std::uint64_t step) {
    return std::ldexp(static_cast<double>(detail::step_rate(options, step, 2)), -24);
  };
  CHECK(rate({.lr = 5, .decay_steps = 10}, 0) == 10);
  CHECK(rate({.lr = 5, .decay_steps = 10}, 30) == 5);
  CHECK(rate({.lr = 5, .decay_steps = 0}, 30) == 10);
  const optimizer_options linear{.lr = 5, .schedule = lr_schedule::linear, .decay_steps = 100};
  CHECK(rate(linear, 50) == 5.25);
  CHECK(rate(linear, 100) == 0.5);
  CHECK(rate(linear, detail::max_steps) == 0.5);
  const optimizer_options warming{.lr = 5, .decay_steps = 0, .warmup_steps = 4};
  CHECK(rate(warming, 0) == 2.5);
  CHECK(rate(warming, 3) == 10);
  CHECK(rate(warming, 4) == 10);
}

TEST_CASE("sgd keeps fractions, and weights stop at 127") {
  std::int8_t weights[] = {0, 126, -127};
  std::int16_t master_bits[] = {0, 0, 0};
  const std::int64_t gradient[] = {1, 9, -9};
  const detail::update_task quarter_unit{
      {.rule = update_rule::sgd, .per_deviation = std::int64_t{1} << 40, .rate = 1 << 22},
      gradient,
      3,
      weights,
      master_bits};
  detail::reference::update(quarter_unit);
  CHECK(int8s(weights, weights + 3) == int8s{0, 127, -127});
  CHECK(master_bits[0] == 16'384);
  CHECK(master_bits[1] == 0);
  detail::reference::update(quarter_unit);
  CHECK(weights[0] == 1);
  CHECK(master_bits[0] == -32'768);
}

/// One weight under the textbook formulas.
struct real_weight {
  double value = 40;
  double mean = 0;
  double square = 0;
  double average = 40;

  void step(const optimizer_options& options, int number, double estimate) {
    const double plain_mean = 1.0 / (number + 1);
    mean += (estimate - mean) * std::max(1 - options.beta1, plain_mean);
    square += (estimate * estimate - square) * std::max(1 - options.beta2, plain_mean);
    double direction = options.rule == update_rule::sgd ? estimate : mean;
    if (options.rule == update_rule::adamw) direction /= std::sqrt(square + 1.0 / 1024);
    value += options.lr * (direction - options.weight_decay / 256 * value);
    average += (value - average) / (1 + options.average * number);
  }
};

TEST_CASE("the integer rules follow their real-valued formulas") {
  for (const update_rule rule : {update_rule::sgd, update_rule::momentum, update_rule::adamw}) {
    CAPTURE(rule);
    const optimizer_options options{.population = 2,
                                    .rule = rule,
                                    .lr = 0.5,
                                    .decay_steps = 0,
                                    .weight_decay = 2,
                                    .average = 0.25};
    std::int8_t weight = 40;
    std::int16_t fraction = 0;
    std::int32_t running[3] = {0, 0, 40 << 24};
    real_weight expected;
    random_source random(1);
    for (int step = 0; step < 400; ++step) {
      const std::int64_t estimate = random.between(-200, step < 200 ? 100 : 300);
      detail::reference::update({detail::step_for(options, static_cast<std::uint64_t>(step), {}),
                                 &estimate, 1, &weight, &fraction, running, running + 1,
                                 running + 2});
      expected.step(options, step, static_cast<double>(estimate) / 32);
      REQUIRE(std::abs(weight + std::ldexp(fraction, -16) - expected.value) < 0.05);
      REQUIRE(std::abs(std::ldexp(running[2], -24) - expected.average) < 0.05);
    }
  }
}

TEST_CASE("the table of roots is within its bound") {
  for (std::uint32_t square = 64; square < 1U << 31; square += 1 + square / 500) {
    const auto found = static_cast<double>(detail::divide_by_root(1 << 30, square));
    REQUIRE(std::abs(found * std::sqrt(square / 65'536.0) / (1 << 30) - 1) < 0.004);
  }
}

/// Minus the squared distance of each member's weights from `target`.
std::vector<double> closeness(const population& members, const int8s& target) {
  std::vector<double> fitness(members.size());
  for (std::size_t m = 0; m < fitness.size(); ++m) {
    const std::vector<double> weights = members.weights<double>({0}, m);
    for (std::size_t i = 0; i < target.size(); ++i)
      fitness[m] -= std::pow(weights[i] - target[i], 2);
  }
  return fitness;
}

TEST_CASE("every rule and shaping finds a hidden matrix and a hidden vector") {
  const int8s target = random_source(1).bytes(24, pattern::small);
  for (int variant = 0; variant < 32; ++variant) {
    CAPTURE(variant);
    optimizer search({.population = 128,
                      .noise = variant % 3 == 0 ? noise_kind::sign : noise_kind::gaussian,
                      .fitness = static_cast<fitness_shaping>(variant % 4),
                      .rule = static_cast<update_rule>(variant / 4 % 4),
                      .lr = 1,
                      .beta1 = 0.5,
                      .average = 0.1},
                     best_backend());
    search.add(variant >= 16 ? parameter{.kind = parameter_kind::vector, .cols = 24}
                             : parameter{.rows = 4, .cols = 6});
    for (int step = 0; step < 150; ++step) search.tell(closeness(search.ask(), target));
    const int8s found = search.averaged_weights({0});
    for (std::size_t i = 0; i < target.size(); ++i) CHECK(std::abs(found[i] - target[i]) <= 3);
  }
}

}  // namespace
}  // namespace egg::test
