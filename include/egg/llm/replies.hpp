// What many sequences do with their prompts: write replies, or weigh given ones.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/llm/logits.hpp"
#include "egg/llm/sequences.hpp"

namespace egg::detail::inline EGG_TARGET {

struct reply_rule {
  sample_options sampling;  ///< with no penalties; each group has its own seed
  std::size_t classes;
  std::span<const std::uint32_t> ends;
  /// For each sequence, if any: above 0, its first token is the one that so many are likelier than.
  std::span<const std::size_t> first_ranks{};

  [[nodiscard]] bool is_end(std::uint32_t token) const {
    return std::ranges::count(ends, token) > 0;
  }
  /// No reply is made empty: that would outdo every wrong one where length costs reward.
  [[nodiscard]] std::uint32_t first_token(std::size_t sequence, std::span<const float> logits,
                                          std::uint32_t drawn) const {
    if (first_ranks.empty() || first_ranks[sequence] == 0) return drawn;
    const std::uint32_t token = token_of_rank(logits.first(classes), first_ranks[sequence]);
    return is_end(token) ? drawn : token;
  }
  [[nodiscard]] std::span<const std::uint32_t> without_end(const token_list& reply) const {
    return std::span(reply).first(reply.size() - (!reply.empty() && is_end(reply.back()) ? 1 : 0));
  }
};

/// A reply ends with an end token, at its length, or when the context is full.
inline std::vector<token_list> write_replies(const decoding_setup& setup,
                                             std::span<const prompt_group> groups,
                                             const reply_rule& rule) {
  llm_network& network = *setup.network;
  std::vector<token_list> replies(members_of(groups));
  if (rule.sampling.length == 0) return replies;
  std::vector<logit_sampler> samplers(static_cast<std::size_t>(network.engine().threads()),
                                      {network, rule.sampling, rule.classes});
  for_each_wave(setup, groups, rule.sampling.length, [&](member_sequences& live) {
    for (std::size_t step = 0; live.size() > 0; ++step) {
      token_list next(live.size());
      for_each_logit_row(network, live.read(step),
                         [&](std::size_t i, std::span<const float> logits, std::size_t worker) {
                           samplers[worker].reseed(live.seed(i));
                           next[i] = samplers[worker].choose(logits, step);
                           if (step == 0)
                             next[i] = rule.first_token(live.number(i), logits, next[i]);
                         });
      for (std::size_t i = 0; i < next.size(); ++i) {
        replies[live.number(i)].push_back(next[i]);
        if (rule.is_end(next[i]) || step + 1 == rule.sampling.length ||
            live.length(i) == network.config().context) {
          next[i] = member_sequences::ended;
        }
      }
      live.extend(next);
    }
  });
  return replies;
}

/// Sequences × choices: each choice's log-probability, plus a constant for each sequence. That
/// constant saves the whole head for the first tokens.
inline std::vector<float> score_choices(const decoding_setup& setup,
                                        std::span<const prompt_group> groups,
                                        std::span<const token_list> choices) {
  llm_network& network = *setup.network;
  token_list firsts;
  std::size_t longest = 0;
  for (const token_list& choice : choices) {
    firsts.push_back(choice.front());
    longest = std::max(longest, choice.size());
  }
  std::vector<float> scores;
  for_each_wave(setup, groups, longest == 1 ? 1 : page_positions + longest,
                [&](member_sequences& live) {
                  const std::size_t start = scores.size();
                  const std::vector<float> logits = network.logits_of(live.read(0), firsts);
                  scores.insert(scores.end(), logits.begin(), logits.end());
                  std::size_t step = 0;
                  for (std::size_t c = 0; c < choices.size(); ++c) {
                    if (choices[c].size() == 1) continue;
                    member_sequences forced = live;
                    for (std::size_t t = 1; t < choices[c].size(); ++t) {
                      forced.extend(token_list(forced.size(), choices[c][t - 1]));
                      for_each_logit_row(
                          network, forced.read(++step),
                          [&](std::size_t i, std::span<const float> row, std::size_t /*worker*/) {
                            scores[start + i * choices.size() + c] +=
                                log_probability(network, row, choices[c][t]);
                          });
                    }
                  }
                });
  return scores;
}

}  // namespace egg::detail::inline EGG_TARGET
