// What holds for any pretrained model. tests/python compares them with their equations.

#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "egg/gpt2.hpp"
#include "support/tiny_pretrained.hpp"

namespace egg::test {
namespace {

std::vector<std::uint32_t> whole_context() {
  return random_source(2).indices(tiny_pretrained::context, tiny_pretrained::classes);
}

std::vector<float> all_logits(gpt2_model model) {
  std::vector<float> all;
  model.read(whole_context(), [&](std::size_t first, matrix_view<const float> logits) {
    CHECK(first * logits.cols() == all.size());
    for (std::size_t row = 0; row < logits.rows(); ++row)
      all.insert(all.end(), logits.row(row), logits.row(row) + logits.cols());
  });
  return all;
}

TEST_CASE("a pretrained model's int8 logits have the same bits on every back end and processor") {
  for (const detail::model_family family : both_families) {
    const tiny_pretrained files(family);
    const std::vector<float> expected = all_logits(files.load({}, reference_backend()));
    for (const backend& where : all_backends()) {
      CAPTURE(where.name());
      CHECK(all_logits(files.load({}, where)) == expected);
    }
    // An x86 build's, which the builds for Arm must match.
    std::uint64_t hash = 0;
    for (const float logit : expected)
      hash = detail::mix(hash, std::bit_cast<std::uint32_t>(logit));
    CHECK(hash ==
          (family == detail::model_family::gpt2 ? 14291237641804336975U : 10383478413308486223U));
  }
}

TEST_CASE("a pretrained model's float32 logits agree among the back ends") {
  for (const detail::model_family family : both_families) {
    const tiny_pretrained files(family);
    const auto expected = all_logits(files.load({gpt2_precision::float32}, reference_backend()));
    for (const backend& where : all_backends()) {
      CAPTURE(where.name());
      CHECK(
          std::ranges::equal(all_logits(files.load({gpt2_precision::float32}, where)), expected,
                             [](float one, float other) { return std::abs(one - other) < 1e-4F; }));
    }
  }
}

TEST_CASE("pretrained logits do not depend on the threads, the batches or what the cache held") {
  for (const detail::model_family family : both_families) {
    const tiny_pretrained files(family);
    const std::vector<std::uint32_t> tokens = whole_context();
    for (const gpt2_precision precision : {gpt2_precision::int8, gpt2_precision::float32}) {
      const std::vector<float> expected = all_logits(files.load({precision}));
      CHECK(all_logits(files.load({precision, 1})) == expected);
      CHECK(all_logits(files.load({precision, 29}, best_backend().with_threads(3))) == expected);

      gpt2_model model = files.load({precision, 7}, best_backend().with_threads(2));
      model.read(random_source(3).indices(tiny_pretrained::context, tiny_pretrained::classes));
      model.rewind();
      for (const std::size_t count : {17U, 1U, 1U, 7U, 27U}) {
        const std::span<const float> logits =
            model.read(std::span(tokens).subspan(model.position(), count));
        CHECK(std::ranges::equal(
            logits,
            std::span(expected).subspan((model.position() - 1) * logits.size(), logits.size())));
      }
      model.rewind(52);
      CHECK(model.read(std::span(tokens).last(1)).back() == expected.back());
    }
  }
}

TEST_CASE("GPT-2 refuses tokens that it cannot read, and keeps its place") {
  const tiny_pretrained files(detail::model_family::gpt2);
  gpt2_model model = files.load();
  const auto refusal = [&](const std::vector<std::uint32_t>& tokens) {
    return error_from([&] { model.read(tokens); });
  };
  CHECK(refusal({1, 2}).empty());
  CHECK(mentions(refusal({}), "no token"));
  CHECK(mentions(refusal({3, 257}), "outside the vocabulary"));
  CHECK(mentions(refusal(std::vector<std::uint32_t>(52)), "end of the context"));
  CHECK(model.position() == 2);
}

TEST_CASE("replies that are decoded together are those of each prompt alone") {
  // Equal prompts, a shared start, one that is the start of others, and one that fills the context.
  const std::vector<std::string> prompts = {"the hen lays an egg a day",
                                            "the hen lays an egg a day",
                                            "the hen lays",
                                            "the hen lays an egg a week",
                                            "t",
                                            std::string(50, 't')};
  for (const detail::model_family family : both_families) {
    const tiny_pretrained files(family);
    pretrained_model model = files.load({.batch = 5}, best_backend().with_threads(2));
    for (const double temperature : {0.0, 1.0}) {
      const auto replies =
          model.reply(prompts, {.max_tokens = 20, .temperature = temperature, .seed = 7});
      for (std::size_t i = 0; i < prompts.size(); ++i) {
        const std::size_t length =
            std::min<std::size_t>(20, model.context() + 1 - prompts[i].size());
        const auto alone = model.generate(
            {.prompt = prompts[i], .length = length, .temperature = temperature, .seed = 7 + i});
        CHECK(replies[i] == model.tokenizer().decode(alone));
      }
      CHECK((replies[0] == replies[1]) == (temperature == 0));
    }
  }
}

/// The last states of some members, after they have read a prompt and then their own tokens.
std::vector<float> member_states(const detail::decoding_setup& setup,
                                 const detail::prompt_group& group) {
  detail::member_sequences live(setup, {&group, 1}, 0);
  for (std::size_t step = 0; step < 18; ++step) {
    live.read(step);
    detail::token_list next;
    // They agree at first, and then part at different steps.
    for (std::size_t m = 0; m < group.members; ++m)
      next.push_back(step < 3 * (group.first_member + m) ? 9 : 4);
    live.extend(next);
  }
  const matrix_view<const float> states = live.read(18);
  return {states.data(), states.data() + states.rows() * states.cols()};
}

TEST_CASE("each member has its own perturbation, whatever it shares with the others") {
  const tiny_pretrained files(detail::model_family::llama);
  random_source random(4);
  const auto reals = [&](std::size_t count) {
    detail::aligned_buffer<float> values(count);
    for (float& value : values) value = static_cast<float>(random.between(-99, 99)) / 1024;
    return values;
  };
  const pretrained_model model = files.load({pretrained_precision::float32});
  detail::llm_network& network = detail::pretrained_access::network(model);
  const std::size_t width = network.config().width;
  constexpr std::size_t rank = detail::change_rank;
  std::vector<detail::weight_change> changes;
  std::vector<detail::low_rank_term> terms;
  for (std::size_t matrix = 2; matrix < 6; ++matrix) {
    const detail::packed_linear& layer = network.weights().output_matrix(matrix);
    changes.push_back({matrix, reals(rank * layer.inputs), reals(width * rank)});
    terms.emplace_back(network.engine(), layer, changes.back().basis);
    terms.back().set_gains(network.engine(), changes.back().gains);
    terms.back().noise_a = reals(2 * width);
    terms.back().noise_b = reals(2 * rank);
  }
  const std::uint32_t prompt[] = {5};
  const std::vector<float> together = member_states({&network, 1, terms}, {prompt, 0, 4});
  for (std::size_t member = 0; member < 4; ++member) {
    CAPTURE(member);
    const auto own = std::span(together).subspan(member * width, width);
    CHECK(std::ranges::equal(member_states({&network, 0, terms}, {prompt, member, 1}), own));

    // W + (B ± a bᵀ) A, written into the weights of another model.
    std::vector<detail::weight_change> whole = changes;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      for (std::size_t k = 0; k < width * rank; ++k) {
        whole[i].gains[k] += (member % 2 == 0 ? 1.0F : -1.0F) *
                             terms[i].noise_a[member / 2 * width + k / rank] *
                             terms[i].noise_b[member / 2 * rank + k % rank];
      }
    }
    const pretrained_model other = files.load({pretrained_precision::float32});
    detail::pretrained_access::network(other).set_changes(whole);
    CHECK(std::ranges::equal(
        member_states({&detail::pretrained_access::network(other)}, {prompt, member, 1}), own,
        [](float one, float two) { return std::abs(one - two) < 1e-3F; }));
  }
}

TEST_CASE("every F16 value is read exactly") {
  for (std::uint32_t bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = static_cast<int>(bits >> 10);
    const float size = std::ldexp(static_cast<float>((bits & 0x3ff) + (exponent > 0 ? 1024 : 0)),
                                  std::max(exponent, 1) - 25);
    if (detail::from_half(bits) != size || detail::from_half(bits | 0x8000) != -size) FAIL(bits);
  }
  CHECK(detail::from_half(0xfc00) == -INFINITY);
  CHECK(std::isnan(detail::from_half(0x7e00)));
}

}  // namespace
}  // namespace egg::test
