// Each estimator on a small smooth problem whose gradient is known: an embedding, then a matrix,
// then the squared distance from a target.

#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "egg/es/optimizer.hpp"
#include "es/helpers.hpp"
#include "support/backends.hpp"

namespace egg::test {
namespace {

class regression {
 public:
  static constexpr std::size_t vocabulary = 30;
  static constexpr std::size_t depth = 21;
  static constexpr std::size_t outputs = 3;
  static constexpr std::size_t reads = 2;  // by each pair
  static constexpr parameter_id table{0};
  static constexpr parameter_id matrix{1};

  regression(estimator_kind estimator, std::size_t members, const backend& where = best_backend(),
             int mean = 0)
      : search({.population = members,
                .sigma = 1,
                .estimator = estimator,
                .lr = 1.0 / 512,
                .decay_steps = 0},
               where) {
    search.add({.name = "table",
                .kind = parameter_kind::embedding,
                .rows = vocabulary,
                .cols = depth,
                .mean = mean});
    search.add({.name = "matrix", .rows = outputs, .cols = depth});
  }

  /// Tells `count` members from `first` on.
  void score(std::size_t first, std::size_t count) {
    const population members = search.ask();
    const noise_slice table_noise = members.noise(table, first, count);
    const noise_slice matrix_noise = members.noise(matrix, first, count);
    const perturbation noise = matrix_noise.view();
    const perturbation of_table = table_noise.view();
    observations seen = members.observe(first, count);
    std::vector<std::int64_t> fitness(count);
    std::vector<std::uint32_t> tokens(count);
    int8s values(count * depth);
    const matrix_view<std::int8_t> x(values.data(), count, depth);
    for (std::size_t read = 0; read < reads; ++read) {
      for (std::size_t m = 0; m < count; ++m) {
        tokens[m] = static_cast<std::uint32_t>(detail::mix(read, (first + m) / 2) % vocabulary);
      }
      embed<arch::scalar>(search.weights(table), tokens, of_table, x);
      seen.rows(table, tokens);
      seen.inputs(matrix, x);
      for (std::size_t i = 0; i < count * outputs; ++i) {
        const std::size_t m = i / outputs;
        const std::size_t n = i % outputs;
        std::int64_t miss = -target(tokens[m], n);
        for (std::size_t k = 0; k < depth; ++k) {
          miss += x(m, k) * (search.weights(matrix)(n, k) + noise.a(m, n) * noise.b(m, k));
        }
        fitness[m] -= miss * miss;
      }
    }
    search.tell_slice(seen, fitness);
  }

  void step() {
    score(0, search.options().population);
    search.finish_step();
  }

  /// The cosine between the fitness's gradient and how far the hidden weights have moved. They move
  /// too little to change the gradient.
  [[nodiscard]] double alignment(parameter_id id) const {
    std::vector<double> gradients[2] = {std::vector<double>(vocabulary * depth),
                                        std::vector<double>(outputs * depth)};
    for (std::size_t i = 0; i < vocabulary * outputs; ++i) {
      const std::int8_t* x = search.weights(table).row(i / outputs);
      const std::int8_t* w = search.weights(matrix).row(i % outputs);
      const double miss = std::inner_product(x, x + depth, w, -target(i / outputs, i % outputs));
      for (std::size_t k = 0; k < depth; ++k) {
        gradients[0][i / outputs * depth + k] -= miss * w[k];
        gradients[1][i % outputs * depth + k] -= miss * x[k];
      }
    }
    const std::vector<double>& gradient = gradients[id.index];
    std::vector<std::int16_t> moved(gradient.size());
    for (const state_view& array : search.state_views()) {
      if (array.name != "optimizer.fraction." + search.parameters()[id.index].name) continue;
      std::memcpy(moved.data(), array.bytes.data(), array.bytes.size());
    }
    const auto dot = [](const auto& left, const auto& right) {
      return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
    };
    return dot(moved, gradient) / std::sqrt(dot(moved, moved) * dot(gradient, gradient));
  }

  optimizer search;

 private:
  static int target(std::size_t token, std::size_t output) {
    return static_cast<int>(detail::mix(token, output) % 1000) - 500;
  }
};

TEST_CASE("each estimator's mean points along the gradient") {
  for (const auto estimator :
       {estimator_kind::plain, estimator_kind::rows, estimator_kind::projected}) {
    CAPTURE(estimator);
    regression problem(estimator, 32'768);
    const std::string start = problem.search.weights_hash();
    for (int step = 0; step < 4; ++step) problem.step();
    REQUIRE(problem.search.weights_hash() == start);
    CHECK(problem.alignment(regression::table) >
          (estimator == estimator_kind::plain ? 0.85 : 0.95));
    CHECK(problem.alignment(regression::matrix) > 0.97);
  }
}

TEST_CASE("on inputs with a large mean, the projection damps that direction and still ascends") {
  regression problem(estimator_kind::projected, 32'768, best_backend(), 30);
  for (int step = 0; step < 8; ++step) problem.step();
  CHECK(problem.alignment(regression::matrix) > 0.7);
}

TEST_CASE("crediting only what was read cuts the variance several times") {
  const auto noise_to_signal = [](estimator_kind estimator, parameter_id id) {
    regression problem(estimator, 128);
    for (int step = 0; step < 8; ++step) problem.step();
    return 1 / std::pow(problem.alignment(id), 2) - 1;
  };
  CHECK(noise_to_signal(estimator_kind::rows, regression::table) * 5 <
        noise_to_signal(estimator_kind::plain, regression::table));
  CHECK(noise_to_signal(estimator_kind::projected, regression::matrix) * 2 <
        noise_to_signal(estimator_kind::plain, regression::matrix));
}

TEST_CASE(
    "gradients by slice do not depend on the slices, their order, the threads or the back end") {
  regression whole(estimator_kind::projected, 420, reference_backend().with_threads(1));
  whole.step();
  whole.step();
  for (const backend& where : all_backends()) {
    CAPTURE(where.name());
    regression sliced(estimator_kind::projected, 420, where.with_threads(3));
    for (const std::size_t size : {6U, 70U}) {
      detail::parallel_for(3, 420 / size, [&](std::size_t index, std::size_t /*thread*/) {
        sliced.score(420 - size - index * size, size);
      });
      sliced.search.finish_step();
    }
    CHECK((sliced.search.save() == whole.search.save()));
  }
}

TEST_CASE("the projection refuses what it cannot do, and says why") {
  const auto refusal = [](optimizer_options options) {
    options.estimator = estimator_kind::projected;
    return error_from([&] { const optimizer search(options, reference_backend()); });
  };
  CHECK(mentions(refusal({.fitness = fitness_shaping::rank}), "cannot rank"));
  CHECK(mentions(refusal({.noise = noise_kind::gaussian}), "noise sign"));
  CHECK(mentions(refusal({.population = max_population, .rank = 3}), "population x rank"));

  regression problem(estimator_kind::projected, 4);
  optimizer& search = problem.search;
  const population members = search.ask();
  const std::vector<int> fitness = {1, 2, 3, 4};
  CHECK(mentions(error_from([&] { static_cast<void>(members.weights({1}, 0)); }), "written out"));
  CHECK(mentions(error_from([&] { search.tell(fitness); }), "observations"));
  CHECK(mentions(error_from([&] { static_cast<void>(members.observe(1, 2)); }), "whole pairs"));

  observations seen = members.observe(0, 4);
  CHECK(mentions(error_from([&] { seen.rows({0}, std::vector<std::uint32_t>(4, 30)); }),
                 "not a row"));
  CHECK(mentions(error_from([&] { seen.inputs({1}, {}); }), "must be 4 x 21"));
  CHECK(mentions(error_from([&] { seen.rows({1}, std::vector<std::uint32_t>(4)); }), "tied"));
  seen.rows({0}, std::vector<std::uint32_t>(4));
  CHECK(
      mentions(error_from([&] { search.tell_slice(seen, fitness); }), "'matrix' was not observed"));
  problem.step();
  CHECK(mentions(error_from([&] { search.tell_slice(seen, fitness); }), "another step"));

  regression untroubled(estimator_kind::projected, 4);
  untroubled.step();
  CHECK((search.save() == untroubled.search.save()));
}

TEST_CASE("a restored optimiser keeps the scale and the means that its estimator needs") {
  regression straight(estimator_kind::projected, 64);
  straight.step();
  regression resumed(estimator_kind::plain, 2);
  resumed.search = optimizer::restore(straight.search.save(), reference_backend());
  straight.step();
  resumed.step();
  CHECK((resumed.search.save() == straight.search.save()));
}

}  // namespace
}  // namespace egg::test
