// From a run's options and vocabulary to its model.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "egg/es/optimizer.hpp"
#include "egg/io/vocabulary.hpp"
#include "egg/models/gru.hpp"
#include "egg/models/transformer.hpp"
#include "egg/train/options.hpp"

namespace egg::detail::inline EGG_TARGET {

inline std::unique_ptr<network> make_network(const train_options& options, const vocabulary& vocab,
                                             const parameter_sink& add,
                                             std::span<const std::int8_t> head_bias = {}) {
  const model_plan plan{.options = options.model,
                        .classes = vocab.size(),
                        .window = options.tokens,
                        .zero_starts_document = vocab.text(0) == std::string_view("\0", 1),
                        .uses_rows_estimator = options.optimizer.estimator != estimator_kind::plain,
                        .sigma = options.optimizer.sigma,
                        .head_bias = head_bias};
  if (options.model.kind == model_kind::gru) return std::make_unique<gru_model>(plan, add);
  return std::make_unique<transformer_model>(plan, add);
}

inline parameter_sink adding_to(optimizer& owner) {
  return [&owner](const parameter& spec) { return owner.add(spec); };
}

/// The parameters that the model would have, with nothing allocated for them.
inline std::vector<parameter> parameters_of(const train_options& options, const vocabulary& vocab) {
  std::vector<parameter> all;
  make_network(options, vocab, [&](const parameter& spec) {
    all.push_back(spec);
    return parameter_id{all.size() - 1};
  });
  return all;
}

inline std::uint64_t weight_count(std::span<const parameter> all) {
  std::uint64_t count = 0;
  for (const parameter& spec : all) count += spec.rows * spec.cols;
  return count;
}

}  // namespace egg::detail::inline EGG_TARGET
