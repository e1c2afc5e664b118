// The tuner's bits and its saved form. tests/package has the tests of learning and of errors.

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <numbers>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "egg/tune.hpp"
#include "support/tiny_pretrained.hpp"

namespace egg::test {
namespace {

std::vector<tune_example> two_examples() { return {{"a hen", " no"}, {"an egg", " yes"}}; }

tune_options small_run(tune_objective objective) {
  tune_options options{.objective = objective,
                       .max_tokens = 4,
                       .temperature = 0.5,
                       .layers = 1,
                       .examples_per_step = 3,
                       .pairs_per_example = 2};
  if (objective == tune_objective::choices) options.choices = {" no", " yes"};
  return options;
}

tune_hooks hooks_for(tune_objective objective) {
  if (objective != tune_objective::reward) return {};
  return {[](std::size_t example, std::string_view reply) {
    return reply.empty() ? 0.0
                         : static_cast<double>(static_cast<unsigned char>(reply.back()) + example);
  }};
}

TEST_CASE("a tuner's weights have the same bits on every back end, and on every processor") {
  const tiny_pretrained files(detail::model_family::llama);
  // An x86 build's, which the builds for Arm must match.
  for (const auto& [objective, hash] : {std::pair(tune_objective::reward, "e4c7174075aff41f"),
                                        std::pair(tune_objective::choices, "9fc5a949317c4f12"),
                                        std::pair(tune_objective::answers, "fe90173876ba398f")}) {
    for (int threads = 0; const backend& where : all_backends()) {
      CAPTURE(where.name());
      pretrained_model model = files.load({}, where.with_threads(threads++ % 2 + 1));
      tuner run(model, two_examples(), small_run(objective));
      // Past the first measurement of drift.
      while (run.steps() < 18) run.step(hooks_for(objective));
      CHECK(run.weights_hash() == hash);
    }
  }
}

TEST_CASE("replies give a preference wherever they part and their mean rewards differ") {
  const std::vector<detail::token_list> replies = {{1, 2, 3}, {1, 2, 4}, {1, 5},
                                                   {1, 2, 4}, {6, 7},    {6, 8}};
  const std::vector<double> rewards = {4, 1, 0, 1, 0.1, 0.1};
  std::vector<detail::preference> found;
  detail::find_preferences(9, replies, rewards, 0, found);
  REQUIRE(found.size() == 3);
  const auto is = [&](std::size_t i, const detail::preference& expected) {
    return found[i].example == 9 && found[i].start == expected.start &&
           found[i].better == expected.better && found[i].worse == expected.worse &&
           found[i].gain == doctest::Approx(expected.gain);
  };
  CHECK(is(0, {9, {}, 1, 6, 1.4}));
  CHECK(is(1, {9, {1}, 2, 5, 2}));
  CHECK(is(2, {9, {1, 2}, 3, 4, 3}));
  CHECK(detail::draw_by_gain<detail::preference>(found, 13, std::uint64_t{1} << 63) ==
        std::vector<std::size_t>{3, 4, 6});
}

TEST_CASE("an explorer's first token gives a preference only if it does better") {
  const std::vector<detail::token_list> replies = {{1}, {2}, {3}, {4}};
  std::vector<detail::preference> found;
  detail::find_preferences(0, replies, std::vector<double>{2, 1, 0, 3}, 2, found);
  REQUIRE(found.size() == 2);
  for (std::uint32_t i = 0; i < 2; ++i) CHECK((found[i].better == 4 && found[i].worse == i + 1));

  found.clear();
  detail::find_preferences(0, std::vector<detail::token_list>{{1}, {3, 1}, {3, 2}},
                           std::vector<double>{2, 1, 0}, 2, found);
  CHECK(found.empty());
}

TEST_CASE("an explorer starts with the token of its rank, unless that would end the reply") {
  const std::vector<float> logits = {0, 5, -1, 5, 2};
  const std::uint32_t ends[] = {4};
  const std::size_t ranks[] = {0, 2, 3};
  const detail::reply_rule rule{{}, logits.size(), ends, ranks};
  for (std::size_t sequence = 0; const std::uint32_t token : {1U, 1U, 0U})
    CHECK(rule.first_token(sequence++, logits, 1) == token);
  for (std::size_t rank = 0; const std::uint32_t token : {1U, 3U, 4U, 0U, 2U, 2U})
    CHECK(detail::token_of_rank(logits, rank++) == token);
}

TEST_CASE("an answer's token has rivals in proportion to their chances") {
  const pretrained_model model = tiny_pretrained(detail::model_family::llama).load();
  const detail::llm_network& network = detail::pretrained_access::network(model);
  // The chances are 1/4, 0, 1/2, 1/8 and 1/8, and all logits are below zero.
  constexpr float half = -std::numbers::ln2_v<float>;
  const std::vector<float> logits = {2 * half, -200, half, 3 * half, 3 * half};
  std::vector<float> scratch;
  detail::answer_token found;
  detail::draw_rivals(network, logits, 2, 1 << 30, scratch, found);
  CHECK(detail::likeliest(network, logits) == 2);
  CHECK(found.gain == doctest::Approx(0.5));
  CHECK(found.tokens == std::array<std::uint32_t, 9>{2, 0, 0, 0, 0, 3, 3, 4, 4});

  detail::answer_token sure;
  detail::draw_rivals(network, std::vector{-500.0F, 9.0F}, 1, 0, scratch, sure);
  CHECK(std::ranges::count(sure.tokens, 1U) == 9);
}

TEST_CASE("a saved tuning run of format 1 opens whole") {
  std::ifstream file(EGG_TEST_DATA "/tuning-1.bin", std::ios::binary);
  const std::string stored(std::istreambuf_iterator<char>(file), {});
  const std::span<const std::byte> saved = std::as_bytes(std::span(stored));
  const tiny_pretrained files(detail::model_family::llama);
  pretrained_model model = files.load();
  tune_options options = small_run(tune_objective::choices);
  options.sigma = 0.2;
  options.lr = 0.5;
  options.max_drift = 0.04;
  const tuner run(model, two_examples(), options, saved);
  CHECK(run.steps() == 2);
  CHECK(std::ranges::equal(run.save(), saved));
  options.seed = 1;
  CHECK(
      mentions(error_from([&] { tuner(model, two_examples(), options, saved); }), "other options"));
}

}  // namespace
}  // namespace egg::test
