#include "egg/es/optimizer.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "es/helpers.hpp"
#include "support/backends.hpp"
#include "support/random_data.hpp"

namespace egg::test {
namespace {

TEST_CASE("a pair has opposite noise, any slice agrees, and each step draws anew") {
  optimizer search({.population = 8, .rank = 2}, best_backend());
  const parameter_id id = search.add({.rows = 40, .cols = 50});
  const noise_slice all = search.ask().noise(id, 0, 8);
  const noise_slice slice = search.ask().noise(id, 3, 2);
  for (std::size_t i = 0; i < 80; ++i) CHECK(all.view().a(2, i) == -all.view().a(3, i));
  CHECK(copy_of(all.view().b.block(2, 0, 1, 100)) == copy_of(all.view().b.block(3, 0, 1, 100)));
  CHECK(copy_of(slice.view().a) == copy_of(all.view().a.block(3, 0, 2, 80)));

  search.tell(random_fitness(8));
  const noise_slice next = search.ask().noise(id, 0, 8);
  CHECK(copy_of(next.view().a) != copy_of(all.view().a));
}

TEST_CASE("perturbations have deviation sigma, for each kind of noise and rank") {
  for (const noise_kind kind : {noise_kind::sign, noise_kind::uniform, noise_kind::gaussian}) {
    for (const std::size_t rank : {1U, 3U, 16U}) {
      optimizer search({.population = 2000, .rank = rank, .noise = kind, .sigma = 2.5},
                       best_backend());
      const parameter_id id = search.add({.cols = 1, .sigma_scale = 2});
      const noise_slice made = search.ask().noise(id, 0, 2000);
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

TEST_CASE("a parameter whose sigma is zero is neither perturbed nor moved") {
  optimizer search({.population = 8, .lr = 9}, best_backend());
  const parameter_id id = search.add({.cols = 9, .deviation = 0, .sigma_scale = 0});
  const noise_slice made = search.ask().noise(id, 0, 8);
  CHECK(made.view().multiplier == 0);
  search.tell(random_fitness(8));
  CHECK(copy_of(search.weights(id)) == int8s(9, 0));
}

TEST_CASE("written-out weights are the noise added to the weights, and nothing clips") {
  optimizer search({.population = 4, .rank = 3, .noise = noise_kind::gaussian, .sigma = 40.3},
                   best_backend());
  const parameter_id matrix = search.add({.rows = 5, .cols = 7, .mean = 120});
  const parameter_id vector =
      search.add({.kind = parameter_kind::vector, .cols = 35, .mean = -120});
  const population members = search.ask();
  for (const parameter_id id : {matrix, vector}) {
    const noise_slice made = members.noise(id, 2, 1);
    const perturbation noise = made.view();
    const matrix_view<const std::int8_t> base = search.weights(id);
    const std::vector<double> exact = members.weights<double>(id, 2);
    const std::vector<std::int16_t> rounded = members.weights(id, 2);
    const std::vector<std::int16_t> opposite = members.weights(id, 3);
    for (std::size_t i = 0; i < 35; ++i) {
      double term = 0;
      for (std::size_t r = 0; r < 3; ++r) {
        term += noise.a(0, r * noise.a.cols() / 3 + (base.rows() == 1 ? i : i / 7)) *
                noise.b(0, r * base.cols() + i % base.cols());
      }
      term = std::ldexp(term * noise.multiplier, -noise.shift);
      CHECK(exact[i] == base.data()[i] + term);
      CHECK(rounded[i] == base.data()[i] + std::round(term));
      CHECK(rounded[i] + opposite[i] == 2 * base.data()[i]);
    }
    CHECK(std::ranges::any_of(rounded, [](int weight) { return std::abs(weight) > 128; }));
  }
}

TEST_CASE("slices in any order, from any thread and of any type, are one tell") {
  const std::vector<std::int64_t> fitness = random_fitness(300);
  const auto after = [](const auto& tell) {
    optimizer search({.population = 300, .lr = 9}, best_backend());
    search.add({.rows = 9, .cols = 9});
    tell(search);
    CHECK(search.steps() == 1);
    return search.weights_hash();
  };
  const std::string whole = after([&](optimizer& search) { search.tell(fitness); });
  CHECK(whole != after([](optimizer& search) { search.tell(std::vector<int>(300)); }));
  CHECK(whole == after([&](optimizer& search) {
          detail::parallel_for(3, 100, [&](std::size_t index, std::size_t /*thread*/) {
            const std::size_t first = index * 37 % 100 * 3;
            search.tell_slice(first, std::span(fitness).subspan(first, 3));
          });
          search.finish_step();
        }));
  CHECK(whole == after([&](optimizer& search) {
          std::vector<float> reals;
          reals.reserve(fitness.size());
          for (const std::int64_t each : fitness) reals.push_back(static_cast<float>(each) / 4096);
          search.tell(reals);
        }));
  CHECK(whole == after([&](optimizer& search) {
          const auto from = [&](int first) { return fitness.begin() + first; };
          search.tell_slice(0, std::vector<float>(from(0), from(75)));
          search.tell_slice(75, std::vector<short>(from(75), from(151)));
          search.tell_slice(151, std::vector<long double>(from(151), from(225)));
          search.tell_slice(225, std::span(fitness).subspan(225));
          search.finish_step();
        }));
}

TEST_CASE("a bad fitness is refused by name, and the step can still be told") {
  optimizer search({.population = 4, .lr = 9}, best_backend());
  search.add({.rows = 9, .cols = 9});
  const std::vector<std::byte> before = search.save();
  const auto refusal = [&](double bad) {
    return error_from([&] { search.tell(std::vector<double>{1, 2, bad, 4}); });
  };
  CHECK(mentions(refusal(std::numeric_limits<double>::quiet_NaN()), "member 2 is NaN"));
  CHECK(mentions(refusal(std::numeric_limits<double>::infinity()), "member 2 is +infinity"));
  CHECK(mentions(error_from([&] { search.tell(std::vector{1, 2, 3}); }), "3 fitnesses for 4"));
  CHECK(mentions(error_from([&] { search.tell_slice(3, std::vector{1, 2}); }), "reach past"));

  search.tell_slice(2, std::vector{7.0, 4.0});
  CHECK(mentions(error_from([&] { search.finish_step(); }), "2 members have no fitness"));
  CHECK(mentions(error_from([&] { search.tell_slice(1, std::vector{0.0, 0.0}); }),
                 "member 2 was told"));
  CHECK(mentions(error_from([&] { search.add({.cols = 1}); }), "finish the step"));
  CHECK(search.save() == before);
  search.tell_slice(0, std::vector{1.0, 2.0});
  search.finish_step();

  optimizer untroubled = optimizer::restore(before, best_backend());
  untroubled.tell(std::vector{1.0, 2.0, 7.0, 4.0});
  CHECK(search.save() == untroubled.save());
}

TEST_CASE("members of another step or optimiser are refused, and change nothing") {
  const optimizer_options options{.population = 2, .estimator = estimator_kind::rows};
  optimizer search(options, best_backend());
  optimizer other(options, best_backend());
  search.add({.cols = 16});
  other.add({.cols = 16});
  const auto block = search.make_block();
  const std::vector<int> fitness = {1, 2};
  const auto refusal = [&](optimizer& told) {
    return error_from([&] { told.tell_slice(*block, fitness); });
  };
  CHECK(mentions(refusal(search), "never loaded"));
  CHECK(mentions(error_from([&] { other.ask().load(*block, 0); }), "another optimiser"));
  const population members = search.ask();
  members.load(*block, 0);
  CHECK(mentions(refusal(other), "another step or optimiser"));
  CHECK(refusal(search).empty());
  search.finish_step();
  CHECK(mentions(refusal(search), "another step"));
  CHECK(mentions(error_from([&] { static_cast<void>(members.weights({0}, 0)); }), "ask again"));
  CHECK(mentions(error_from([&] { members.load(*block, 0); }), "ask again"));
}

TEST_CASE("a sigma that integers would round away is refused") {
  optimizer search({.population = 2, .sigma = 0.5}, best_backend());
  const parameter_id enough = search.add({.cols = 1, .deviation = 0});
  const parameter_id faint = search.add({.cols = 1, .deviation = 0, .sigma_scale = 0.5});
  CHECK(std::abs(search.ask().weights(enough, 0)[0]) == 1);
  CHECK(std::abs(search.ask().weights<float>(faint, 0)[0]) == 0.25F);
  CHECK(mentions(error_from([&] { static_cast<void>(search.ask().weights(faint, 0)); }), "double"));
}

TEST_CASE("a parameter larger than one wave of the gradient is updated as a whole") {
  const auto first_rows = [](std::size_t rows, int threads) {
    optimizer search({.population = 4, .lr = 4}, best_backend().with_threads(threads));
    const parameter_id id = search.add({.rows = rows, .cols = 1100, .deviation = 0});
    search.tell(std::vector<std::int64_t>{1, 0, 0, 0});
    return copy_of(search.weights(id));
  };
  int8s large = first_rows(2100, 3);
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
  CHECK(mentions(refusal({.beta1 = 1}), "beta1"));
  CHECK(mentions(refusal({.average = -1}), "average"));

  optimizer search({.population = 4}, reference_backend());
  const int8s lowest = {1, 2, -128};
  CHECK(
      mentions(error_from([&] { search.add({.cols = 3, .values = lowest}); }), "value 2 is -128"));
  CHECK(search.parameters().empty());
  const int8s values = {1, 127, -127};
  const parameter_id id = search.add({.cols = 3, .values = values});
  CHECK_THROWS_AS(search.add({.cols = 0}), error);
  CHECK(mentions(error_from([&] { search.add({.name = "parameter.0", .cols = 1}); }), "already"));
  CHECK_THROWS_AS(search.add({.cols = 4, .values = values}), error);
  CHECK_THROWS_AS(search.add({.kind = parameter_kind::vector, .rows = 2, .cols = 4}), error);
  CHECK_THROWS_AS(search.tell(random_fitness(3)), error);
  CHECK_THROWS_AS(static_cast<void>(search.ask().noise(id, 3, 2)), error);
  CHECK_THROWS_AS(static_cast<void>(search.weights({1})), error);
  CHECK(search.steps() == 0);
  CHECK(copy_of(search.weights(id)) == values);
}

}  // namespace
}  // namespace egg::test
