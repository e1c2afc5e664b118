#include "egg/models/gru.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <vector>

#include "support/backends.hpp"
#include "support/random_data.hpp"

namespace egg::test {
namespace {

using detail::gru_model;

struct small_model {
  explicit small_model(const backend& where) : weights({.population = 64, .sigma = 3}, where) {}

  /// One member's logits after `tokens`; without noise, the unperturbed model's.
  std::vector<std::int16_t> logits(const population* noise, std::size_t member,
                                   const std::vector<std::uint32_t>& tokens) const {
    const auto members = weights.make_block();
    const gru_model::workspace at(options, *members);
    members->begin({}, 0);
    if (noise != nullptr) noise->load(*members, member / members->members() * members->members());
    for (const std::uint32_t token : tokens) {
      model.forward(*members, at, std::vector<std::uint32_t>(members->members(), token));
    }
    std::vector<std::int16_t> all(members->members() * 256);
    members->read(at.logits, matrix_view<std::int16_t>(all.data(), members->members(), 256));
    const std::int16_t* row = &all[member % members->members() * 256];
    return {row, row + 256};
  }

  void replace(parameter_id id, const std::vector<std::int8_t>& values) {
    std::vector<state_view> state = weights.state_views();
    std::ranges::find(state, weights.parameters()[id.index].name, &state_view::name)->bytes =
        std::as_bytes(std::span(values));
    weights.set_state(0, state);
  }

  model_options options{.width = 32, .layers = 2};
  optimizer weights;
  gru_model model{options, weights, {}};
};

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
  for (const backend& where : all_backends()) {
    const small_model source(where);
    const population members = source.weights.ask();
    for (const std::size_t member : {0U, 1U, 38U, 63U}) {
      INFO(where.name(), ", member ", member);
      small_model copy(where);
      for (std::size_t i = 0; i < source.weights.parameters().size(); ++i) {
        copy.replace({i}, written_out(members, {i}, member));
      }
      const auto perturbed = source.logits(&members, member, tokens);
      CHECK(perturbed == copy.logits(nullptr, 0, tokens));
      CHECK(perturbed != source.logits(nullptr, 0, tokens));
    }
  }
}

TEST_CASE("the state carries between tokens, and a zero token resets it") {
  const small_model gru(best_backend());
  CHECK(gru.logits(nullptr, 0, {'a', 'c'}) != gru.logits(nullptr, 0, {'b', 'c'}));
  CHECK(gru.logits(nullptr, 0, {'a', 0, 'c'}) == gru.logits(nullptr, 0, {0, 'c'}));
}

TEST_CASE("every tensor reaches the logits, and the count of parameters is right") {
  const small_model base(best_backend());
  const auto unchanged = base.logits(nullptr, 0, {'a', 'b', 'c'});
  std::uint64_t count = 0;
  for (std::size_t i = 0; i < base.weights.parameters().size(); ++i) {
    const parameter& spec = base.weights.parameters()[i];
    CAPTURE(spec.name);
    small_model changed(best_backend());
    changed.replace({i}, random_source(i).bytes(spec.rows * spec.cols, pattern::small));
    CHECK(changed.logits(nullptr, 0, {'a', 'b', 'c'}) != unchanged);
    count += spec.rows * spec.cols;
  }
  CHECK(count == gru_model::parameter_count(base.options));
}

}  // namespace
}  // namespace egg::test
