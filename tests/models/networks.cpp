#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "support/backends.hpp"
#include "support/random_data.hpp"
#include "support/small_model.hpp"

namespace egg::test {
namespace {

constexpr train_options two_layer_gru = {.model = {.width = 32, .layers = 2}};

/// Every option at once, where tensors depend on it.
constexpr train_options full_transformer = {.model = {.kind = model_kind::transformer,
                                                      .width = 32,
                                                      .positions = position_kind::learned,
                                                      .biases = true,
                                                      .embedding_mlp = true,
                                                      .tied_head = true,
                                                      .transform = {transform_kind::ntt65537, 2}}};

std::vector<std::int8_t> written_out(const population& members, parameter_id id,
                                     std::size_t member) {
  std::vector<std::int8_t> values;
  for (const std::int16_t value : members.weights(id, member)) {
    if (std::abs(value) > 127) FAIL("a weight is too near the limit for this test");
    values.push_back(static_cast<std::int8_t>(value));
  }
  return values;
}

TEST_CASE("a member with sign noise is exactly the model with its weights written out") {
  const std::vector<std::uint32_t> tokens = random_source(0).indices(12, 256);
  for (const train_options& options : {two_layer_gru, full_transformer}) {
    for (const backend& where : all_backends()) {
      const small_model source(options, where);
      const population members = source.weights.ask();
      for (const std::size_t member : {0U, 1U, 38U, 63U}) {
        INFO(where.name(), ", member ", member);
        small_model copy(options, where);
        for (std::size_t i = 0; i < source.weights.parameters().size(); ++i) {
          copy.replace({i}, written_out(members, {i}, member));
        }
        const auto perturbed = source.logits(tokens, &members, member);
        CHECK((perturbed == copy.logits(tokens)));
        CHECK((perturbed != source.logits(tokens)));
      }
    }
  }
}

TEST_CASE("the state carries between tokens, and a zero token resets it") {
  const small_model gru(two_layer_gru, best_backend());
  CHECK(gru.last_logits({'a', 'c'}) != gru.last_logits({'b', 'c'}));
  CHECK(gru.last_logits({'a', 0, 'c'}) == gru.last_logits({0, 'c'}));
}

TEST_CASE("every tensor reaches the logits") {
  for (const train_options& options : {two_layer_gru, full_transformer}) {
    const small_model base(options, best_backend());
    const auto unchanged = base.last_logits({'a', 'b', 'c'});
    for (std::size_t i = 0; i < base.weights.parameters().size(); ++i) {
      const parameter& spec = base.weights.parameters()[i];
      CAPTURE(spec.name);
      small_model changed(options, best_backend());
      changed.replace({i}, random_source(i).bytes(spec.rows * spec.cols, pattern::small));
      CHECK(changed.last_logits({'a', 'b', 'c'}) != unchanged);
    }
  }
}

TEST_CASE("a later token never changes an earlier position's logits, under any option") {
  // Two and a half windows, so that the window starts again several times.
  const std::vector<std::uint32_t> tokens = random_source(0).indices(15, 256);
  for (const train_options& options : transformer_variants()) {
    small_model model(options, best_backend());
    // Transform tables start at zero, where they could hide a leak.
    for (std::size_t i = 0; i < model.weights.parameters().size(); ++i) {
      const parameter& spec = model.weights.parameters()[i];
      model.replace({i}, random_source(i).bytes(spec.rows * spec.cols, pattern::small));
    }
    const population members = model.weights.ask();
    const auto before = model.logits(tokens, &members, 1);
    for (const std::size_t changed : {1U, 5U, 6U, 13U}) {
      std::vector<std::uint32_t> other = tokens;
      other[changed] ^= 1;
      const auto after = model.logits(other, &members, 1);
      const auto first_difference = std::ranges::mismatch(before, after).in1 - before.begin();
      CHECK(static_cast<std::size_t>(first_difference) / 256 == changed);
      CHECK(!std::equal(&before[256 * (changed + 1)], &before[256 * (changed + 1)] + 256,
                        &after[256 * (changed + 1)]));
    }
  }
}

TEST_CASE("past its window, a transformer starts again with the window's later half") {
  const std::vector<std::uint32_t> tokens = random_source(0).indices(11, 256);
  for (const train_options& options : transformer_variants()) {
    const small_model model(options, best_backend());
    CHECK(model.last_logits(tokens) == model.last_logits({tokens.begin() + 6, tokens.end()}));
  }
}

TEST_CASE("a transform's rows are the digits of its coefficients") {
  const auto rows = [](transform_kind kind, const std::vector<std::uint32_t>& window) {
    const detail::token_transform transform(kind, 4);
    std::vector<std::uint32_t> found(transform.tables());
    for (std::size_t i = 0; i < found.size(); ++i) {
      found[i] = detail::reference::transformed_token(transform.rule(i), {window.data(), 1},
                                                      window.size() - 1);
    }
    return found;
  };
  // The latest id is the last. Modulo 257, the fourth root of unity is 3⁶⁴ = −16.
  CHECK(rows(transform_kind::walsh, {99, 1, 2, 4, 8}) == std::vector<std::uint32_t>{15, 5, 9, 3});
  CHECK(rows(transform_kind::ntt257, {1, 0}) == std::vector<std::uint32_t>{1, 241, 256, 16});
  // Modulo 65,537 it is −256 = 254 · 257 + 3.
  CHECK(rows(transform_kind::ntt65537, {1, 0}) ==
        std::vector<std::uint32_t>{1, 0, 3, 254, 1, 255, 256, 0});
}

}  // namespace
}  // namespace egg::test
