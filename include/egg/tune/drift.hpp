// How far a tuned model has moved from its base on other text. The base model writes that text
// itself, so half the mean square of the change in a token's log-probability is the
// Kullback-Leibler divergence of the two, to second order. The mean change would be too, but with
// far more noise.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "egg/llm.hpp"

namespace egg::detail::inline EGG_TARGET {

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

class drift_meter {
 public:
  /// The network is the base model, and no term will be below `first_layer`.
  drift_meter(llm_network& network, std::span<const token_list> texts, std::size_t first_layer)
      : network_(&network),
        texts_(texts.begin(), texts.end()),
        first_layer_(first_layer),
        lower_states_(states_of(network, texts, {.end_layer = first_layer})),
        base_(log_probabilities({})) {}

  /// In nats for each token.
  [[nodiscard]] float of(std::span<const low_rank_term> terms) const {
    const std::vector<float> tuned = log_probabilities(terms);
    ordered total{0.0F};
    for (std::size_t i = 0; i < tuned.size(); ++i) {
      const ordered change = ordered{tuned[i]} - base_[i];
      total = total + change * change;
    }
    return divide(total.value, static_cast<float>(2 * tuned.size()));
  }

 private:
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
  aligned_buffer<float> lower_states_;
  std::vector<float> base_;
};

}  // namespace egg::detail::inline EGG_TARGET
