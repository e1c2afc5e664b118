#include "egg/train/sampling.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "egg/train/trainer.hpp"
#include "support/backends.hpp"
#include "support/random_data.hpp"

namespace egg::test {
namespace {

/// Of 10,000 draws, at odds of 1 : 2 : 0 : 4 : 2.
std::vector<double> shares(const sample_options& options,
                           const std::vector<std::uint32_t>& seen = {}) {
  const std::vector<std::int16_t> logits = {0, 16, -32'768, 32, 16};
  detail::sampler dice(options, logits.size());
  for (const std::uint32_t token : seen) dice.see(token);
  std::vector<double> found(logits.size());
  for (std::uint64_t i = 0; i < 10'000; ++i) found[dice.draw(logits, i)] += 1e-4;
  return found;
}

TEST_CASE("tokens are drawn in proportion, after temperature and min-p") {
  CHECK(std::abs(shares({.temperature = 1, .min_p = 0})[1] - 2.0 / 9) < 0.02);
  CHECK(shares({.temperature = 1, .min_p = 0})[2] == 0);
  CHECK(std::abs(shares({.temperature = 0.5, .min_p = 0})[3] - 16.0 / 25) < 0.02);
  CHECK(shares({.temperature = 1, .min_p = 0.3})[0] == 0);
  CHECK(shares({.temperature = 0})[3] == doctest::Approx(1));
}

TEST_CASE("top-k keeps exactly k tokens, the lowest ids among equals") {
  const std::vector<double> two = shares({.temperature = 1, .top_k = 2});
  CHECK(two[1] + two[3] == doctest::Approx(1));
  CHECK(std::abs(two[1] - 1.0 / 3) < 0.02);
  CHECK(shares({.top_k = 1})[3] == doctest::Approx(1));
  CHECK(shares({.top_k = 1000}) == shares({}));
}

TEST_CASE("the presence penalty is taken once, from recent tokens only") {
  const sample_options quarter = {
      .temperature = 1, .presence_penalty = std::log(4.0), .penalty_window = 3};
  CHECK(std::abs(shares(quarter, {3})[3] - 1.0 / 6) < 0.02);
  CHECK(shares(quarter, {3, 3, 3}) == shares(quarter, {3}));
  CHECK(shares(quarter, {3, 2, 2, 2}) == shares(quarter));
  CHECK(shares({.temperature = 0, .presence_penalty = 1}, {3})[1] == doctest::Approx(1));
}

TEST_CASE("a long run of one token ends, even where min-p would drop every other") {
  // At the odds of 200 : 1 that a small model gives to one more space of an indentation.
  const std::vector<std::int16_t> logits = {122, 0};
  const auto run_length = [&](const sample_options& options) {
    detail::sampler dice(options, logits.size());
    std::uint64_t length = 0;
    for (; length < 500 && dice.draw(logits, length) == 0; ++length) dice.see(0);
    return length;
  };
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    CHECK(run_length({.seed = seed}) >= 8);
    CHECK(run_length({.seed = seed}) <= 32);
  }
  CHECK(run_length({.run_penalty = 0}) == 500);
  CHECK(run_length({.temperature = 0}) == 500);
  CHECK(run_length({.top_k = 1}) == 500);
  CHECK(shares({}, {3, 3, 3}) == shares({}));
  CHECK(shares({}, {3, 3, 3, 3, 3, 1, 3}) == shares({}));
}

TEST_CASE("a run of a character of several bytes ends too, between two of them") {
  for (const std::uint32_t bytes : {2U, 3U, 4U}) {
    detail::sampler dice({}, 5);
    std::uint32_t length = 0;
    for (; length < 500; ++length) {
      std::vector<std::int16_t> logits(5);
      logits[length % bytes] = 122;
      if (dice.draw(logits, length) != length % bytes) break;
      dice.see(length % bytes);
    }
    CHECK(length % bytes == 0);
    CHECK(length / bytes >= 8);
    CHECK(length / bytes <= 32);
  }
}

TEST_CASE("a sample is seeded, streamed, and the same on every back end") {
  for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
    const auto sampled = [&](const backend& where, std::uint64_t seed) {
      const trainer run(preset("tiny", kind), corpus::from_bytes(word_salad(500)), where);
      std::vector<std::string> pieces;
      run.model().sample({.prompt = "the", .length = 20, .seed = seed, .top_k = 9},
                         [&](std::string_view piece) { pieces.emplace_back(piece); });
      return pieces;
    };
    CHECK(sampled(best_backend(), 1).size() == 20);
    CHECK(sampled(best_backend(), 1) == sampled(reference_backend(), 1));
    CHECK(sampled(best_backend(), 1) != sampled(best_backend(), 2));
  }
}

}  // namespace
}  // namespace egg::test
