#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "egg/es/optimizer.hpp"
#include "egg/train/memory.hpp"

namespace egg::test {

using experimental::transform_kind;

/// A fresh model on bytes, and 64 members with sign noise.
struct small_model {
  small_model(const train_options& options, const backend& where)
      : weights({.population = 64, .sigma = 3}, where), model(detail::model_for(options)) {
    for (const parameter& spec : model.parameters) weights.add(spec);
  }

  /// One member's 256 logits after each of `tokens`; without noise, the unperturbed model's.
  std::vector<std::int16_t> logits(const std::vector<std::uint32_t>& tokens,
                                   const population* noise = nullptr,
                                   std::size_t member = 0) const {
    const detail::device& store = *detail::optimizer_access::of(weights).store;
    detail::model_runner runner(model, store, detail::request_for(model, {}));
    const std::size_t size = runner.members().members();
    runner.reset();
    runner.members().origin.owner = &store;
    if (noise != nullptr) noise->load(runner.members(), member / size * size);
    std::vector<std::int16_t> all(size * 256);
    std::vector<std::int16_t> own;
    for (const std::uint32_t token : tokens) {
      runner.read_same({&token, 1});
      runner.predict({all.data(), size, 256});
      const std::int16_t* row = &all[member % size * 256];
      own.insert(own.end(), row, row + 256);
    }
    return own;
  }

  std::vector<std::int16_t> last_logits(const std::vector<std::uint32_t>& tokens) const {
    const std::vector<std::int16_t> all = logits(tokens);
    return {all.end() - 256, all.end()};
  }

  void replace(parameter_id id, const std::vector<std::int8_t>& values) {
    std::vector<state_view> state = weights.state_views();
    std::ranges::find(state, weights.parameters()[id.index].name, &state_view::name)->bytes =
        std::as_bytes(std::span(values));
    weights.set_state(0, state);
  }

  optimizer weights;
  detail::compiled_model model;
};

/// A small transformer, and then the same with each of its options changed in turn.
inline std::vector<train_options> transformer_variants() {
  const train_options base = {.model = {.kind = model_kind::transformer, .width = 16, .layers = 2},
                              .optimizer = {.population = 6, .lr = 4},
                              .tokens = 6};
  std::vector<train_options> all = {base};
  const auto another = [&]() -> model_options& { return all.emplace_back(base).model; };
  another().heads = 1;
  another().positions = position_kind::learned;
  another().rope_base = 20;
  another().mlp_activation = activation::gelu;
  another().biases = true;
  another().embedding_mlp = true;
  another().tied_head = true;
  another().rescale_qkv = true;
  another().rescale_residual = true;
  another().transform.kind = transform_kind::walsh;
  another().transform.kind = transform_kind::ntt257;
  another().transform.kind = transform_kind::ntt65537;
  return all;
}

}  // namespace egg::test
