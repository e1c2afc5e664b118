#include "egg/es/optimizer.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <vector>

#include "support/backends.hpp"
#include "support/random_data.hpp"

namespace egg::test {
namespace {

using bytes = std::vector<std::int8_t>;

bytes copy_of(matrix_view<const std::int8_t> weights) {
  return {weights.data(), weights.data() + weights.rows() * weights.cols()};
}

std::vector<std::int64_t> random_fitness(std::size_t members) {
  random_source random(3);
  std::vector<std::int64_t> fitness(members);
  for (std::int64_t& each : fitness) each = random.between(-1000, 1000);
  return fitness;
}

TEST_CASE("fitness shaping gives the documented values, over all of int64") {
  using detail::shape_fitness;
  const std::vector<std::int64_t> plain = {10, 0, 0, 30, 7, 7, 45, 5};
  CHECK(shape_fitness(plain, fitness_shaping::sign) == bytes{64, -64, 0, 64});
  CHECK(shape_fitness(plain, fitness_shaping::magnitude) == bytes{16, -48, 0, 64});

  const std::vector<std::int64_t> extreme = {INT64_MAX, INT64_MIN, INT64_MIN, INT64_MAX};
  CHECK(shape_fitness(extreme, fitness_shaping::sign) == bytes{64, -64});
  CHECK(shape_fitness(extreme, fitness_shaping::magnitude) == bytes{32, -32});

  std::vector<std::int64_t> ties(20, 5);
  CHECK(shape_fitness(ties, fitness_shaping::magnitude) == bytes(10, 0));
  ties[1] = 6;
  CHECK(shape_fitness(ties, fitness_shaping::magnitude)[0] == -127);
}

TEST_CASE("a pair has opposite noise, any slice agrees, and each step draws anew") {
  optimizer search({.population = 8, .rank = 2}, best_backend());
  const parameter_id id = search.add({.rows = 40, .cols = 50});
  const noise_block all = search.ask().noise(id, 0, 8);
  const noise_block slice = search.ask().noise(id, 3, 2);
  for (std::size_t i = 0; i < 80; ++i) CHECK(all.view().a(2, i) == -all.view().a(3, i));
  CHECK(copy_of(all.view().b.block(2, 0, 1, 100)) == copy_of(all.view().b.block(3, 0, 1, 100)));
  CHECK(copy_of(slice.view().a) == copy_of(all.view().a.block(3, 0, 2, 80)));

  search.tell(random_fitness(8));
  const noise_block next = search.ask().noise(id, 0, 8);
  CHECK(copy_of(next.view().a) != copy_of(all.view().a));
}

TEST_CASE("perturbations have deviation sigma, for each kind of noise and rank") {
  for (const noise_kind kind : {noise_kind::sign, noise_kind::uniform, noise_kind::gaussian}) {
    for (const std::size_t rank : {1U, 3U, 16U}) {
      optimizer search({.population = 2000, .rank = rank, .noise = kind, .sigma = 2.5},
                       best_backend());
      const parameter_id id = search.add({.cols = 1, .sigma_scale = 2});
      const noise_block made = search.ask().noise(id, 0, 2000);
      const perturbation noise = made.view();
      double squares = 0;
      for (std::size_t m = 0; m < 2000; ++m) {
        double term = 0;
        for (std::size_t r = 0; r < rank; ++r) term += noise.a(m, r) * noise.b(m, r);
        squares += std::pow(std::ldexp(term * noise.multiplier, -noise.shift), 2);
      }
      CHECK(std::abs(std::sqrt(squares / 2000) - 5) < 0.6);
    }
  }
}

TEST_CASE("a parameter whose scales are zero is neither perturbed nor moved") {
  optimizer search({.population = 8, .lr = 9}, best_backend());
  const parameter_id id = search.add({.cols = 9, .deviation = 0, .sigma_scale = 0, .lr_scale = 0});
  const noise_block made = search.ask().noise(id, 0, 8);
  CHECK(made.view().multiplier == 0);
  search.tell(random_fitness(8));
  CHECK(copy_of(search.weights(id)) == bytes(9, 0));
}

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

TEST_CASE("on fitness that is pure noise, sgd moves weights by lr, and decays as documented") {
  const optimizer_options options{
      .population = 512, .fitness = fitness_shaping::sign, .lr = 10, .decay_steps = 10};
  optimizer search(options, best_backend());
  const parameter_id id = search.add({.rows = 100, .cols = 100, .deviation = 0});
  search.tell(random_fitness(512));
  double squares = 0;
  for (const std::int8_t weight : copy_of(search.weights(id))) squares += weight * weight;
  CHECK(std::abs(std::sqrt(squares / 10'000) - 10) < 0.3);
  CHECK(detail::sgd_rate(options, 30, 1) == detail::sgd_rate(options, 0, 1) / 2);
}

TEST_CASE("sgd keeps fractions, and weights stop at 127") {
  std::int8_t weights[] = {0, 126, -127};
  std::int16_t fractions[] = {0, 0, 0};
  const std::int64_t votes[] = {1, 9, -9};
  const detail::update_task quarter_unit{weights, fractions, votes, 3, std::int64_t{1} << 46};
  detail::reference::update(quarter_unit);
  CHECK(bytes(weights, weights + 3) == bytes{0, 127, -127});
  CHECK(fractions[0] == 16'384);
  CHECK(fractions[1] == 0);
  detail::reference::update(quarter_unit);
  CHECK(weights[0] == 1);
  CHECK(fractions[0] == -32'768);
}

/// Minus the squared distance of each member's weights from `target`.
std::vector<std::int64_t> closeness(const optimizer& search, const bytes& target) {
  const auto weights = search.weights({0});
  const noise_block made = search.ask().noise({0}, 0, search.options().population);
  const perturbation noise = made.view();
  std::vector<std::int64_t> fitness(noise.a.rows());
  for (std::size_t m = 0; m < fitness.size(); ++m) {
    for (std::size_t i = 0; i < target.size(); ++i) {
      const int term =
          noise.a(m, weights.rows() == 1 ? i : i / weights.cols()) * noise.b(m, i % weights.cols());
      const std::int64_t miss =
          weights.data()[i] + ((term * noise.multiplier) >> noise.shift) - target[i];
      fitness[m] -= miss * miss;
    }
  }
  return fitness;
}

TEST_CASE("every rule and shaping finds a hidden matrix and a hidden vector") {
  const bytes target = random_source(1).bytes(24, pattern::small);
  for (int variant = 0; variant < 8; ++variant) {
    CAPTURE(variant);
    optimizer search(
        {.population = 128,
         .noise = variant % 3 == 0 ? noise_kind::sign : noise_kind::gaussian,
         .fitness = (variant & 1) != 0 ? fitness_shaping::sign : fitness_shaping::magnitude,
         .rule = (variant & 2) != 0 ? update_rule::sgd : update_rule::threshold,
         .lr = 0.5},
        best_backend());
    search.add((variant & 4) != 0 ? parameter{.kind = parameter_kind::vector, .cols = 24}
                                  : parameter{.rows = 4, .cols = 6});
    for (int step = 0; step < 150; ++step) search.tell(closeness(search, target));
    const bytes found = copy_of(search.weights({0}));
    for (std::size_t i = 0; i < target.size(); ++i) CHECK(std::abs(found[i] - target[i]) <= 3);
  }
}

TEST_CASE("a parameter larger than one wave of votes is updated as a whole") {
  const auto first_rows = [](std::size_t rows, int threads) {
    optimizer search({.population = 4, .lr = 4}, best_backend().with_threads(threads));
    const parameter_id id = search.add({.rows = rows, .cols = 1100, .deviation = 0});
    search.tell(std::vector<std::int64_t>{1, 0, 0, 0});
    return copy_of(search.weights(id));
  };
  bytes large = first_rows(2100, 3);
  for (const std::int8_t weight : large) {
    if (weight == 0) FAIL("a weight did not move");
  }
  large.resize(300 * 1100);
  CHECK(large == first_rows(300, 1));
}

TEST_CASE("bad options, parameters and fitness counts are refused, and change nothing") {
  const auto refusal = [](const optimizer_options& options) {
    return error_from([&] { const optimizer search(options, reference_backend()); });
  };
  CHECK(mentions(refusal({.population = 7}), "even"));
  CHECK(mentions(refusal({.population = 0}), "population"));
  CHECK(mentions(refusal({.population = max_population + 2}), "population"));
  CHECK(mentions(refusal({.rank = 0}), "rank"));
  CHECK(mentions(refusal({.sigma = std::numeric_limits<double>::quiet_NaN()}), "sigma"));
  CHECK(mentions(refusal({.lr = -1}), "lr"));
  CHECK(mentions(refusal({.alpha = 1.5}), "alpha"));

  optimizer search({.population = 4}, reference_backend());
  const bytes values = {1, 2, -128};
  const parameter_id id = search.add({.cols = 3, .values = values});
  CHECK_THROWS_AS(search.add({.cols = 0}), error);
  CHECK_THROWS_AS(search.add({.cols = 4, .values = values}), error);
  CHECK_THROWS_AS(search.add({.kind = parameter_kind::vector, .rows = 2, .cols = 4}), error);
  CHECK_THROWS_AS(search.tell(random_fitness(3)), error);
  CHECK_THROWS_AS(static_cast<void>(search.ask().noise(id, 3, 2)), error);
  CHECK_THROWS_AS(static_cast<void>(search.weights({1})), error);
  CHECK(search.steps() == 0);
  CHECK(copy_of(search.weights(id)) == bytes{1, 2, -127});
}

}  // namespace
}  // namespace egg::test
