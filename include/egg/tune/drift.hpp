// How far a tuned model has moved from its base on other text. The base model writes that text
// itself, so half the mean square of the change in a token's log-probability is the
// Kullback-Leibler divergence of the two, to second order. The mean change would be too, but with
// far more noise. Drift goes as the square of the change in the weights.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "egg/llm.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A B for each tuned matrix.
using gain_list = std::vector<aligned_buffer<float>>;

inline std::vector<token_list> write_other_text(const pretrained_model& model,
                                                const std::function<void()>& poll) {
  llm_network& network = pretrained_access::network(model);
  std::vector<token_list> texts;
  for (const char* start :
       {"The", "In 1", "She said", "It was a", "import", "When the", "\"Why", "To make",
        "A new study", "My lord", "Step 1", "The law", "Yesterday", "We can", "Chapter", "Q:"}) {
    texts.push_back(tokens_of_known_bytes(model.tokenizer(), start));
    texts.back().resize(min(texts.back().size(), ceil_div(model.context(), 2)));
  }
  std::vector<prompt_group> groups;
  groups.reserve(texts.size());
  for (const token_list& text : texts) groups.push_back({.tokens = text, .seed = groups.size()});
  const reply_rule rule{
      {.length = 64, .temperature = 1, .min_p = 0}, model.tokenizer().vocab().size(), {}};
  const std::vector<token_list> sequels =
      write_replies({.network = &network, .poll = poll}, groups, rule);
  for (std::size_t i = 0; i < texts.size(); ++i)
    texts[i].insert(texts[i].end(), sequels[i].begin(), sequels[i].end());
  return texts;
}

/// The states of all tokens but each text's last. `from` has them too, for a pass that starts above
/// the embedding.
inline aligned_buffer<float> states_of(llm_network& network, std::span<const token_list> texts,
                                       const pass_options& pass, const float* from = nullptr) {
  const std::size_t width = network.config().width;
  std::size_t tokens = 0;
  for (const token_list& text : texts) tokens += text.size() - 1;
  aligned_buffer<float> states(tokens * width);
  std::vector<sequence_cache> caches(texts.size(), network.empty_cache());
  std::vector<sequence_input> inputs;
  for (std::size_t at = 0; const token_list& text : texts) {
    const std::size_t count = text.size() - 1;
    inputs.push_back({&caches[inputs.size()], std::span(text).first(count),
                      from == nullptr ? nullptr : from + at, count, &states[at]});
    at += count * width;
  }
  network.forward(inputs, pass);
  return states;
}

class drift_guard {
 public:
  /// The steps between two measurements for `next_restraint`.
  static constexpr std::uint64_t interval = 16;

  /// The network is the base model, and no term will be below `first_layer`.
  drift_guard(llm_network& network, std::span<const token_list> texts, std::size_t first_layer,
              double max_drift)
      : network_(&network),
        texts_(texts.begin(), texts.end()),
        first_layer_(first_layer),
        limit_(log_of(static_cast<float>(1 + max_drift))),
        lower_states_(states_of(network, texts, {.end_layer = first_layer})),
        base_(log_probabilities({})) {}

  /// The share of each weight that a step should take away. A decay of ln(drift / limit) / 2 over
  /// the steps until the next measurement would bring drift back, and the old decay answers for new
  /// growth.
  [[nodiscard]] float next_restraint(float restraint, const gain_list& gains,
                                     std::span<low_rank_term> terms) const {
    const float ratio = divide(measure(gains, terms), limit_);
    const float excess = log_of(std::clamp(ratio * 64, 1.0F, 4096.0F)) - log_of(64);
    return std::max((ordered{restraint} * 0.5F + excess * (0.5F / interval)).value, 0.0F);
  }

  /// Shrinks the gains until their drift is within the limit, and returns that drift.
  float restrain(gain_list& gains, std::span<low_rank_term> terms) const {
    float drift = measure(gains, terms);
    while (drift > limit_) {
      const float factor = unfused(0.95F * square_root(divide(limit_, drift)));
      for (auto& matrix : gains) {
        for (float& gain : matrix) gain *= factor;
      }
      drift = measure(gains, terms);
    }
    return drift;
  }

 private:
  /// In nats for each token. It leaves the gains in the terms.
  [[nodiscard]] float measure(const gain_list& gains, std::span<low_rank_term> terms) const {
    for (std::size_t i = 0; i < gains.size(); ++i) terms[i].set_gains(network_->engine(), gains[i]);
    const std::vector<float> tuned = log_probabilities(terms);
    ordered total{0.0F};
    for (std::size_t i = 0; i < tuned.size(); ++i) {
      const ordered change = ordered{tuned[i]} - base_[i];
      total = total + change * change;
    }
    return divide(total.value, static_cast<float>(2 * tuned.size()));
  }

  [[nodiscard]] std::vector<float> log_probabilities(std::span<const low_rank_term> terms) const {
    token_list targets;
    for (const token_list& text : texts_)
      targets.insert(targets.end(), text.begin() + 1, text.end());
    const aligned_buffer<float> states = states_of(
        *network_, texts_, {.first_layer = first_layer_, .terms = terms}, lower_states_.data());
    std::vector<float> logs(targets.size());
    for_each_logit_row(*network_, {states.data(), targets.size(), network_->config().width},
                       [&](std::size_t row, std::span<const float> logits, std::size_t /*worker*/) {
                         logs[row] = log_probability(*network_, logits, targets[row]);
                       });
    return logs;
  }

  llm_network* network_;
  std::vector<token_list> texts_;
  std::size_t first_layer_;
  float limit_;
  aligned_buffer<float> lower_states_;
  std::vector<float> base_;
};

}  // namespace egg::detail::inline EGG_TARGET
