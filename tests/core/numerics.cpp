// The integer tables against libm, and the statistics of the seed law.

#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <vector>

#include "egg/core/fixed_point.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/core/tables.hpp"
#include "egg/reference/noise.hpp"
#include "support/random_data.hpp"

namespace egg::detail {
namespace {

TEST_CASE("the exponential and logarithm tables are the rounded real values") {
  for (int i = 0; i < 16; ++i)
    CHECK(512 - exp2_drop_table.at[i] == std::lround(512 * std::exp2(-i / 16.0)));
  for (int i = 0; i <= 256; ++i)
    CHECK(log2_table.at[i] == std::lround(65'536 * std::log2(1 + i / 256.0)));
  test::random_source random(0);
  for (int trial = 0; trial < 10'000; ++trial) {
    const std::uint64_t value = (random.bits() >> random.below(48)) | (1U << 16);
    REQUIRE(std::abs(log2_q16(value) - 65'536 * std::log2(static_cast<double>(value))) < 3);
  }
}

TEST_CASE("the normal quantile is within 0.0001") {
  for (const std::int64_t share : {65'536, 65'535, 50'000, 32'768, 6554, 655, 7, 1}) {
    const double z = static_cast<double>(two_sided_quantile(share, 65'536)) / 65'536;
    CHECK(std::erfc((z - 1e-4) / std::numbers::sqrt2) > static_cast<double>(share) / 65'536);
    CHECK(std::erfc((z + 1e-4) / std::numbers::sqrt2) < static_cast<double>(share) / 65'536);
  }
  CHECK(two_sided_quantile(1, std::int64_t{1} << 62) <= 8 * 65'536);
}

TEST_CASE("square roots, options and divisors become the right integers") {
  CHECK(integer_sqrt(0) == 0);
  CHECK(integer_sqrt(35) == 5);
  CHECK(integer_sqrt(36) == 6);
  CHECK(integer_sqrt(UINT64_MAX) == UINT32_MAX);
  CHECK(to_q16(1.5) == 98'304);
  CHECK(to_q16(0.1) == 6554);
  CHECK(scale_for_divisor(256).shift == 8);
  CHECK(scale_for_divisor(256).multiplier == 32'768);
  CHECK(scale_for_divisor(80).shift == 6);
  CHECK(scale_for_divisor(80).multiplier == 26'214);
}

constexpr std::size_t samples = 1 << 14;
/// Five standard errors: of the few thousand comparisons below, none should reach it by chance.
const double chance_correlation = 5 / std::sqrt(static_cast<double>(samples));

struct coordinates {
  std::uint64_t seed = 1;
  purpose use = purpose::noise;
  std::uint64_t step = 1;
  std::uint64_t parameter = 1;
  std::uint64_t pair = 1;
  factor side = factor::a;
  std::size_t term = 0;
  std::size_t element = 0;
};

/// Noise from `at` on, along the elements of one pair or along the pairs at one element.
std::vector<double> draw(noise_kind kind, const coordinates& at, bool along_pairs) {
  const noise_spec spec{random_stream(at.seed, at.use, at.step, at.parameter), kind, 2, 0, 0, 1, 0};
  std::vector<double> values(samples);
  for (std::size_t i = 0; i < samples; ++i) {
    values[i] = reference::noise_element(spec, at.pair + (along_pairs ? i : 0), at.side, at.term,
                                         at.element + (along_pairs ? 0 : i));
  }
  return values;
}

double mean_product(const std::vector<double>& first, const std::vector<double>& second) {
  double sum = 0;
  for (std::size_t i = 0; i < samples; ++i) sum += first[i] * second[i];
  return sum / samples;
}

TEST_CASE("noise is uncorrelated across seeds, purposes, steps, parameters, pairs and elements") {
  // With added fields, {step 2, pair 1} would equal {step 1, pair 2}, so all are compared with all.
  const std::vector<coordinates> neighbours = {{},
                                               {.seed = 2},
                                               {.use = purpose::data_order},
                                               {.use = purpose::initial_weights},
                                               {.step = 2},
                                               {.parameter = 2},
                                               {.pair = 2},
                                               {.pair = 0, .side = factor::b},
                                               {.term = 1},
                                               {.side = factor::b},
                                               {.element = 1},
                                               {.element = 2},
                                               {.element = 16},
                                               {.element = 32},
                                               {.seed = 2, .step = 0},
                                               {.step = 2, .parameter = 0}};
  for (const noise_kind kind : {noise_kind::sign, noise_kind::uniform, noise_kind::gaussian}) {
    for (const bool along_pairs : {false, true}) {
      std::vector<std::vector<double>> drawn;
      drawn.reserve(neighbours.size());
      for (const coordinates& at : neighbours) drawn.push_back(draw(kind, at, along_pairs));
      const double variance = mean_product(drawn[0], drawn[0]);
      for (std::size_t i = 0; i < drawn.size(); ++i) {
        for (std::size_t j = 0; j < i; ++j) {
          CAPTURE(i);
          CAPTURE(j);
          CHECK(std::abs(mean_product(drawn[i], drawn[j])) / variance < chance_correlation);
        }
      }
    }
  }
}

TEST_CASE("each kind of noise has its stated mean, deviation and range") {
  const std::vector<double> ones(samples, 1);
  for (const noise_kind kind : {noise_kind::sign, noise_kind::uniform, noise_kind::gaussian}) {
    const std::vector<double> values = draw(kind, {}, false);
    const double deviation = 1 << noise_bits(kind);
    CHECK(std::abs(mean_product(values, ones)) < deviation * chance_correlation);
    CHECK(std::sqrt(mean_product(values, values)) / deviation == doctest::Approx(1).epsilon(0.015));
    for (const double value : values) REQUIRE(std::abs(value) <= noise_limit(kind));
  }
}

TEST_CASE("first weights are normal, with the mean and deviation asked for") {
  std::vector<double> centred(samples);
  double beyond_two_deviations = 0;
  for (std::size_t i = 0; i < samples; ++i) {
    centred[i] = reference::initial_weight(7, i, 5, to_q16(16)) - 5;
    beyond_two_deviations += std::abs(centred[i]) > 32 ? 1 : 0;
  }
  CHECK(std::abs(mean_product(centred, std::vector<double>(samples, 1))) < 16 * chance_correlation);
  CHECK(std::abs(std::sqrt(mean_product(centred, centred)) - 16) < 0.4);
  CHECK(std::abs(beyond_two_deviations / samples - 0.042) < 0.007);
}

}  // namespace
}  // namespace egg::detail
