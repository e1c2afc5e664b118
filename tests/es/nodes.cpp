// Node perturbation: its formulas beside real numbers, and its use through the optimiser.

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "egg/es/optimizer.hpp"
#include "support/backends.hpp"
#include "support/gpus.hpp"
#include "support/random_data.hpp"

namespace egg::test::node_perturbation {
namespace {

using namespace detail;

TEST_CASE("a draw's gain is the sampled softmax's change in loss") {
  random_source random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const int reach = random.one_of({8, 256, 1024});
    const int share = random.one_of({0, 4096, random.between(0, 4096)});
    std::int32_t total = 0;
    double mean = 0;
    for (std::size_t k = 0; k < rival_count; ++k) {
      const int rise = trial < 2 ? 1024 - 2048 * trial : random.between(-reach, reach);
      total += reference::rival_term(rise);
      mean += std::exp2(rise / 256.0) / rival_count;
    }
    const double gain =
        reference::rival_gain(total, static_cast<std::uint32_t>(share) | 0xffff0000U);
    REQUIRE(std::abs(gain / (1 << gain_bits) + std::log2(1 + share / 4096.0 * (mean - 1))) < 0.001);
  }
  CHECK(reference::rival_gain(4 * reference::rival_term(0), 1234) == 0);
}

TEST_CASE("the credits of the sampled logits average to each class's slope of the loss") {
  constexpr std::size_t members = 4000;
  const std::array<std::int16_t, 6> logits = {40, 16, -30, 24, -900, 0};
  constexpr std::uint32_t target = 3;
  std::vector<std::int16_t> rows;
  for (std::size_t m = 0; m < members; ++m) rows.insert(rows.end(), logits.begin(), logits.end());
  const std::vector<std::uint32_t> targets(members, target);
  std::vector<std::uint32_t> records(rival_record_size * members);
  std::vector<std::int64_t> losses(members);
  rivals_op::run<arch::scalar>({records.data(), members}, {rows.data(), members, 6},
                               {targets.data(), members}, 6, {.stream = 5},
                               {nullptr, 1, losses.data(), members}, nullptr);
  CHECK(losses[7] == reference::cross_entropy(logits.data(), 6, target));
  CHECK(std::count(records.begin(), records.begin() + rival_count * members, target) == 0);
  std::vector<std::int16_t> credits(sampled_classes * members);
  logit_credit_op::run<arch::scalar>(records.data(), members, credits.data());

  std::array<double, 6> found{};
  for (std::size_t i = 0; i < credits.size(); ++i)
    found.at(records[i]) += 1.0 * credits[i] / members;
  double total = 0;
  for (const int logit : logits) total += std::exp2(logit / 16.0);
  for (std::size_t c = 0; c < 6; ++c) {
    const double slope = (c == target ? 1 : 0) - std::exp2(logits.at(c) / 16.0) / total;
    CHECK(std::abs(found.at(c) / 1024 - slope) < 0.01);
  }
}

TEST_CASE("a row moves by AdaGrad, and decays by the steps since its last update") {
  random_source random(2);
  for (int trial = 0; trial < 300; ++trial) {
    constexpr std::size_t cols = 5;
    const int reach = random.one_of({3, 900, 1 << 20, INT32_MAX});
    const std::vector<std::int8_t> before = random.bytes(cols, random.any_pattern(), -127);
    std::vector<std::int8_t> weights = before;
    std::array<std::int16_t, cols> bits{};
    std::array<std::int32_t, cols> sums{};
    for (std::int32_t& sum : sums) sum = random.between(0, reach) * (random.coin() ? 1 : -1);
    const std::array<std::int32_t, cols> credits = sums;
    row_state state{random.one_of<std::int64_t>({0, 1 << 22, std::int64_t{1} << 40}), 90};
    auto squares = static_cast<double>(state.squares);
    for (const double credit : credits) squares += credit * credit / cols;
    const double step = 6 / std::sqrt(65'536 + std::min(squares, 0x1p60));
    reference::update_row({.number = 99, .rate = 6 << 24, .shrink = 1 << 27}, cols, sums.data(),
                          weights.data(), bits.data(), state);
    CHECK(state.next_step == 100);
    for (std::size_t k = 0; k < cols; ++k) {
      const double expected = before[k] / (1 + 64 * step * 10 / 32) + step * credits.at(k);
      REQUIRE(std::abs(weights[k] + bits.at(k) / 65'536.0 - std::clamp(expected, -127.0, 127.0)) <
              0.25);
    }
  }
}

/// y = W x + bias + a table's row, whose fitness is minus its squared distance from a teacher's.
class regression {
 public:
  static constexpr std::size_t members = 48;
  static constexpr std::size_t inputs = 19;
  static constexpr std::size_t outputs = 35;

  regression(const backend& where, double fitness_scale)
      : search({.population = members, .estimator = estimator_kind::nodes, .lr = 1}, where),
        w(search.add({.rows = outputs, .cols = inputs, .deviation = 0})),
        bias(search.add({.kind = parameter_kind::vector, .cols = outputs, .deviation = 0})),
        table(search.add(
            {.kind = parameter_kind::embedding, .rows = 1000, .cols = outputs, .deviation = 0})),
        scale_(fitness_scale) {}

  /// Returns the mean squared error before the step.
  double step(std::size_t slice = members) {
    random_source random(search.steps());
    std::vector<std::int8_t> x(members * inputs);
    for (std::int8_t& value : x) value = static_cast<std::int8_t>(random.between(-28, 28));
    std::vector<std::uint32_t> rows(members);
    for (std::uint32_t& row : rows) row = static_cast<std::uint32_t>(100 * random.below(4));
    double total = 0;
    for (std::size_t end = members; end > 0; end -= slice) {
      const matrix_view<const std::int8_t> own(&x[(end - slice) * inputs], slice, inputs);
      const auto own_rows = std::span(rows).subspan(end - slice, slice);
      const std::vector<double> errors = errors_of(own, own_rows);
      const std::vector<double> clean = fitness_of(errors);
      output_draws draws = search.ask().outputs(w, end - slice, slice, 8);
      for (std::size_t draw = 0; draw < draws.size(); ++draw) {
        std::vector<double> perturbed = errors;
        draws.perturb(draw, matrix_view(perturbed.data(), slice, outputs));
        draws.score(draw, fitness_of(perturbed), clean);
      }
      search.tell_outputs(draws, w, own);
      search.tell_outputs(draws, bias);
      search.tell_outputs(draws, table, own_rows);
      total -= std::accumulate(clean.begin(), clean.end(), 0.0) / scale_;
    }
    search.finish_step();
    return total / (members * outputs);
  }

  optimizer search;
  parameter_id w;
  parameter_id bias;
  parameter_id table;

 private:
  [[nodiscard]] std::vector<double> errors_of(matrix_view<const std::int8_t> x,
                                              std::span<const std::uint32_t> rows) const {
    std::vector<double> errors;
    for (std::size_t at = 0; at < x.rows() * outputs; ++at) {
      const std::size_t m = at / outputs;
      const std::size_t n = at % outputs;
      double sum = 0;
      for (std::size_t k = 0; k < inputs; ++k)
        sum += x(m, k) * (search.weights(w)(n, k) - static_cast<double>((n * 7 + k * k) % 41) + 20);
      const auto wanted = static_cast<double>((rows[m] + n * n) % 37);
      errors.push_back(sum / 64 + search.weights(bias)(0, n) + search.weights(table)(rows[m], n) -
                       wanted);
    }
    return errors;
  }

  [[nodiscard]] std::vector<double> fitness_of(const std::vector<double>& errors) const {
    std::vector<double> fitness(errors.size() / outputs);
    for (std::size_t at = 0; at < errors.size(); ++at)
      fitness[at / outputs] -= errors[at] * errors[at];
    for (double& each : fitness) each *= scale_;
    return fitness;
  }

  double scale_;
};

TEST_CASE(
    "draws on a layer's outputs teach a matrix, a bias and a table, at any scale of fitness") {
  for (const double scale : {1.0, 1e-9}) {
    regression task(best_backend(), scale);
    const double first = task.step();
    while (task.search.steps() < 80) task.step();
    CHECK(task.step() < first / 20);
    const matrix_view<const std::int8_t> table = task.search.weights(task.table);
    for (std::size_t row = 0; row < table.rows(); ++row) {
      const bool is_zero = std::count(table.row(row), table.row(row) + table.cols(), 0) == 35;
      REQUIRE(is_zero == (row % 100 != 0 || row >= 400));
    }
  }
}

TEST_CASE("told draws give one result on every back end, in any slices, and over a save") {
  regression expected(reference_backend(), 1);
  for (int step = 0; step < 3; ++step) expected.step();
  std::vector<backend> places = all_backends();
  for (const gpu_case& gpu : all_gpus()) {
    if (gpu.atom == atom_kind::dot) places.push_back(gpu.open());
  }
  for (const backend& where : places) {
    INFO(where.name());
    regression task(where.with_threads(2), 1);
    task.step(3);
    task.search = optimizer::restore(task.search.save(), where);
    task.step(16);
    task.step();
    CHECK((task.search.save() == expected.search.save()));
  }
}

TEST_CASE("a tied matrix takes draws on its look-ups and on its products") {
  optimizer search({.population = 2, .estimator = estimator_kind::nodes, .lr = 20}, best_backend());
  const parameter_id w =
      search.add({.kind = parameter_kind::tied, .rows = 5, .cols = 3, .deviation = 0});
  // The fitness is the first output.
  const auto scored = [](output_draws draws, std::size_t outputs) {
    for (std::size_t draw = 0; draw < draws.size(); ++draw) {
      std::vector<float> y(outputs);
      draws.perturb(draw, matrix_view(y.data(), 1, outputs));
      draws.score(draw, std::span(y).first(1), std::array{0});
    }
    return draws;
  };
  const std::array<std::int8_t, 3> x = {0, 0, -16};
  search.tell_outputs(scored(search.ask().lookups(w, 0, 1, 64), 3), w, std::array{4U});
  search.tell_outputs(scored(search.ask().outputs(w, 0, 1, 64, 1), 5), w,
                      matrix_view(x.data(), 1, 3));
  search.finish_step();
  CHECK(search.weights(w)(4, 0) > 50);
  CHECK(search.weights(w)(0, 2) < -50);
  CHECK(search.weights(w)(2, 1) == 0);
}

TEST_CASE("integer outputs take a whole sigma, and saturate") {
  optimizer search({.sigma = 2.6, .estimator = estimator_kind::nodes}, best_backend());
  const parameter_id w = search.add({.rows = 64, .cols = 1});
  std::vector<std::int8_t> y(64, 126);
  search.ask().outputs(w, 0, 1, 1).perturb(0, matrix_view(y.data(), 1, 64));
  CHECK(std::ranges::count(y, 123) > 16);
  CHECK(std::ranges::count(y, 123) + std::ranges::count(y, 127) == 64);
  std::vector<std::int8_t> later(64, 126);
  search.ask().outputs(w, 0, 1, 1, 1).perturb(0, matrix_view(later.data(), 1, 64));
  CHECK(later != y);
}

TEST_CASE("what node perturbation cannot use is refused by name, and changes nothing") {
  regression task(best_backend(), 1);
  optimizer& search = task.search;
  const std::vector<std::byte> before = search.save();
  const std::vector<double> fitness(2, 1.0);
  const std::vector<std::int8_t> x(2 * regression::inputs);
  const matrix_view inputs(x.data(), 2, regression::inputs);
  output_draws draws = search.ask().outputs(task.w, 0, 2, 2);
  const auto refuses = [](const char* cause, const auto& call) {
    CHECK(mentions(error_from(call), cause));
  };
  refuses("tell_outputs", [&] { search.tell(std::vector<int>(regression::members)); });
  refuses("same weights", [&] { static_cast<void>(search.ask().weights(task.w, 0)); });
  refuses("1 to 256 draws", [&] { static_cast<void>(search.ask().outputs(task.w, 0, 2, 257)); });
  refuses("past the end", [&] { static_cast<void>(search.ask().outputs(task.w, 47, 2, 1)); });
  refuses("no draws", [&] { search.finish_step(); });
  refuses("NaN", [&] {
    draws.score(0, std::vector{1.0, std::numeric_limits<double>::quiet_NaN()}, fitness);
  });
  refuses("no such draw", [&] { draws.score(2, fitness, fitness); });
  draws.score(0, fitness, fitness);
  refuses("already", [&] { draws.score(0, fitness, fitness); });
  refuses("no fitness", [&] { search.tell_outputs(draws, task.w, inputs); });
  draws.score(1, fitness, fitness);
  refuses("only a matrix", [&] { search.tell_outputs(draws, task.table, inputs); });
  refuses("less than 1000",
          [&] { search.tell_outputs(draws, task.table, std::vector{0U, 1000U}); });
  CHECK((search.save() == before));
  task.step();
  refuses("another step", [&] { search.tell_outputs(draws, task.bias); });

  optimizer pairs({}, best_backend());
  const parameter_id id = pairs.add({.cols = 1});
  refuses("only estimator nodes", [&] { static_cast<void>(pairs.ask().outputs(id, 0, 2, 1)); });
}

}  // namespace
}  // namespace egg::test::node_perturbation
