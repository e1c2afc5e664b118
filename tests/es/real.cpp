// Real-valued parameters. tests/package has the tests of learning and of the estimator, in NumPy.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "egg/es/real/optimizer.hpp"
#include "es/helpers.hpp"
#include "support/backends.hpp"

namespace egg::test {
namespace {

/// Multiples of 1/256 within ±1/2.
std::vector<float> random_reals(std::size_t count, std::uint64_t seed) {
  random_source random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random.between(-128, 128)) / 256;
  return values;
}

/// A layer of `rows` × 70, a bias and an int8 vector. From 231 rows on, its noise has low rank.
real_optimizer<> real_layer(std::size_t rows, int threads = 1) {
  const std::vector<float> weights = random_reals(rows * 70, 1);
  const std::vector<float> bias = random_reals(rows, 2);
  const std::vector<float> bytes = {-127, 0, 5};
  return {
      {{"w", weights, rows}, {"b", bias}, {"q", bytes, 0, 32, true}},
      {.sigma = 1.0 / 16, .population = 12, .seed = 5, .weight_decay = 0.001, .threads = threads}};
}

/// Each member's first output, on `each` inputs that its pair shares.
std::vector<double> first_outputs(const real_optimizer<>& search, const real_population<>& members,
                                  std::size_t each) {
  const std::size_t rows = search.weights({1}).size();
  std::vector<float> x;
  for (std::size_t m = members.first(); m < members.first() + members.size(); ++m) {
    const std::vector<float> own = random_reals(each * 70, 100 * search.steps() + m / 2);
    for (const float value : own) x.push_back(value + 0.25F);
  }
  std::vector<float> y(members.size() * each * rows);
  members.linear({0}, {x.data(), members.size() * each, 70},
                 {y.data(), members.size() * each, rows}, parameter_id{1});
  std::vector<double> fitness(members.size());
  for (std::size_t m = 0; m < fitness.size(); ++m) fitness[m] = y[m * each * rows];
  return fitness;
}

/// Steps with one input, a few, and too many to project on.
void train_layer(real_optimizer<>& search, std::uint64_t until) {
  while (search.steps() < until)
    search.tell(first_outputs(search, search.ask(), 1 + search.steps() % 3 * 9));
}

TEST_CASE("real weights reach the same bits on every processor, with any threads") {
  for (const int threads : {1, 3}) {
    real_optimizer<> dense = real_layer(3, threads);
    real_optimizer<> low_rank = real_layer(600, threads);
    train_layer(dense, 6);
    train_layer(low_rank, 6);
    CHECK(dense.weights_hash() == "c249a1a404fca6fe");
    CHECK(low_rank.weights_hash() == "af1c5911dc9245c0");
  }
}

TEST_CASE("a real optimiser of format 1 resumes, within its step") {
  std::ifstream file(EGG_TEST_DATA "/real-optimizer-1.bin", std::ios::binary);
  const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
  real_optimizer<> search = real_optimizer<>::restore(std::as_bytes(std::span(bytes)));
  // It is `real_layer(3)` after three steps, and after its first four members have been told.
  const real_population<> rest = search.ask().slice(4, 8);
  search.tell_slice(rest, first_outputs(search, rest, 1));
  search.finish_step();
  train_layer(search, 6);
  CHECK(search.weights_hash() == "c249a1a404fca6fe");
}

TEST_CASE("slices of real members give the whole's step, also from other processes") {
  for (const std::size_t rows : {3U, 240U}) {
    real_optimizer<> whole = real_layer(rows);
    real_optimizer<> sliced = real_layer(rows);
    train_layer(whole, 1);
    for (const std::size_t part : {2U, 0U, 6U, 1U, 4U, 3U, 5U}) {
      const auto away = real_population<>::restore(sliced.ask().shard(part, 7).save());
      const std::vector<double> fitness = first_outputs(sliced, away, 1);
      sliced.tell_slice(real_population<>::restore(away.save()), fitness);
    }
    REQUIRE(sliced.is_told());
    const real_population<> old = sliced.ask();
    sliced.finish_step();
    CHECK(sliced.save() == whole.save());
    CHECK(
        mentions(error_from([&] { sliced.tell_slice(old, random_fitness(12)); }), "another step"));
  }
}

TEST_CASE("a forward pass of one's own gets the members and the step that linear does") {
  const std::vector<float> start = random_reals(6 * 70, 1);
  const real_options options{.sigma = 0.125, .population = 8, .noise = real_noise::low_rank};
  real_optimizer<> own({{"w", start, 6}}, options);
  real_optimizer<> given({{"w", start, 6}}, options);
  for (std::size_t pair = 0; pair < 4; ++pair) {
    std::vector<float> a(6);
    std::vector<float> b(70);
    own.ask().factors({0}, pair, a, b);
    const auto second =
        real_optimizer<>({{"w", start, 6}}, options).ask().weights({0}, 2 * pair + 1);
    for (std::size_t k = 0; k < start.size(); ++k)
      CHECK(second[k] == start[k] - a[k / 70] * b[k % 70]);
    CHECK_THROWS_AS(own.ask().factors({0}, 4, a, b), error);

    std::vector<float> x = random_reals(70, 2 + pair);
    std::vector<float> y(2 * 6);
    given.ask().shard(pair, 4).linear({0}, {x.data(), 1, 70}, {y.data(), 2, 6});
    for (float& value : x) value *= 2;
    own.ask().record({0}, pair, {x.data(), 1, 70});
  }
  own.tell(random_fitness(8));
  given.tell(random_fitness(8));
  CHECK(own.weights_hash() == given.weights_hash());
}

TEST_CASE("the scale widens, so weights go far past their first range and keep 23 bits") {
  const std::vector<float> start = {0, 0.001F};
  real_optimizer search({{"w", start}}, {.sigma = 0.01});
  while (search.steps() < 1500) {
    const real_population<> members = search.ask();
    std::vector<double> fitness(members.size());
    for (std::size_t m = 0; m < members.size(); ++m) {
      const std::vector<float> w = members.weights({0}, m);
      fitness[m] = -std::pow(w[0] - 300.0, 2) - std::pow(w[1] + 0.5, 2);
    }
    search.tell(fitness);
  }
  CHECK(std::abs(search.weights({0})[0] - 300) < 0.01);
  CHECK(std::abs(search.weights({0})[1] + 0.5) < 0.01);
}

TEST_CASE("a real optimiser refuses bad parameters by name, and bad bytes") {
  const auto refusal = [](const real_parameter& spec, double sigma) {
    return error_from([&] { real_optimizer<>({spec}, {.sigma = sigma}); });
  };
  const std::vector<float> values = {1, 2, 3.5F};
  const std::vector<float> holed = {1, std::numeric_limits<float>::quiet_NaN()};
  CHECK(mentions(refusal({"w", values}, 0), "sigma is 0"));
  CHECK(
      mentions(refusal({"w", values}, 1e-9), "'w': sigma is 1e-09, which 24 bits cannot resolve"));
  CHECK(mentions(refusal({"w", holed}, 1), "'w': value 1 is nan"));
  CHECK(mentions(refusal({"w", values, 2}, 1), "no whole number of rows"));
  CHECK(mentions(refusal({"w", values, 0, 1, true}, 1), "value 2 is 3.5"));
  CHECK(mentions(refusal({"w", values, 0, 0}, 1), "not frozen"));

  std::vector<std::byte> saved = real_layer(3).save();
  CHECK(mentions(error_from([&] { optimizer::restore(saved); }), "not the bytes of an optimiser"));
  saved[saved.size() / 2] ^= std::byte{1};
  CHECK(mentions(error_from([&] { real_optimizer<>::restore(saved); }), "altered"));
}

}  // namespace
}  // namespace egg::test
