// Learning given answers, for one token of the upper layers from each member.
//
// The gradient of a token's log-probability is q · ∇(its logit − a rival's), where q is the chance
// of any other token, and the rival is drawn from those. So the unperturbed model reads a whole
// answer once. Each pair then tries one of its tokens, drawn in proportion to q, against a few
// rivals. In the mean that is the gradient of the whole answer, with the keys and values of earlier
// tokens held fixed. No member needs the whole head.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/llm/logits.hpp"
#include "egg/llm/sequences.hpp"
#include "egg/tune/preferences.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A prompt and its answer, and the members that try it.
struct answered_prompt {
  std::span<const std::uint32_t> text;  ///< the prompt, and all of the answer but its last token
  std::span<const std::uint32_t> answer;
  std::size_t first_member;
  std::size_t pairs;
  std::uint64_t seed;

  /// What comes before the answer's token at `place`.
  [[nodiscard]] std::span<const std::uint32_t> before(std::size_t place) const {
    return text.first(text.size() + 1 + place - answer.size());
  }
};

/// What the unperturbed model makes of one token of an answer. A check needs its log-probability,
/// and members need its gain and its rivals.
struct answer_token {
  bool is_likeliest = false;
  float log_probability = 0;
  double gain = 0;                        ///< q
  std::array<std::uint32_t, 9> tokens{};  ///< itself, and then its rivals
};

/// The rivals are at evenly spaced quantiles. `chances` is scratch.
inline void draw_rivals(const llm_network& network, std::span<const float> logits,
                        std::uint32_t token, std::uint64_t bits, std::vector<float>& chances,
                        answer_token& found) {
  chances.resize(logits.size());
  network.engine().kernel<softmax_op>()(
      {{logits.data(), 0}, {chances.data(), 0}, 1, logits.size()});
  chances[token] = 0;
  // Whole numbers add up to the same in any order.
  const auto whole = [](float chance) { return static_cast<std::int64_t>(chance * 0x1p46F); };
  std::int64_t total = 0;
  for (const float chance : chances) total += whole(chance);
  found.gain = static_cast<double>(total + 1) * 0x1p-46;
  found.tokens.fill(token);
  const std::int64_t spacing = total / (std::ssize(found.tokens) - 1);
  if (spacing == 0) return;
  auto left = static_cast<std::int64_t>(bits % static_cast<std::uint64_t>(spacing));
  std::uint32_t rival = 0;
  for (std::size_t i = 1; i < found.tokens.size(); ++i, left += spacing) {
    for (; left >= whole(chances[rival]); ++rival) left -= whole(chances[rival]);
    found.tokens[i] = rival;
  }
}

/// The unperturbed model's pass over some answers, whose caches the members then continue. Either
/// all have members, or none has.
class read_answers {
 public:
  read_answers(const decoding_setup& setup, std::span<const answered_prompt> all)
      : setup_(&setup), all_(all), caches_(all.size(), setup.network->empty_cache()) {
    llm_network& network = *setup.network;
    const std::size_t width = network.config().width;
    std::vector<std::pair<std::uint32_t, std::uint64_t>> targets;
    for (const answered_prompt& each : all) {
      firsts_.push_back(targets.size());
      for (std::size_t place = 0; place < each.answer.size(); ++place)
        targets.emplace_back(each.answer[place], mix(each.seed, place));
    }
    aligned_buffer<float> states(targets.size() * width);
    std::vector<sequence_input> inputs;
    inputs.reserve(all.size());
    for (std::size_t i = 0; i < all.size(); ++i) {
      inputs.push_back(
          {&caches_[i], all[i].text, nullptr, all[i].answer.size(), &states[firsts_[i] * width]});
    }
    read_with_shared_start(setup, inputs);

    tokens_.resize(targets.size());
    std::vector<std::vector<float>> scratch(static_cast<std::size_t>(network.engine().threads()));
    for_each_logit_row(network, {states.data(), targets.size(), width},
                       [&](std::size_t row, std::span<const float> logits, std::size_t worker) {
                         const auto [token, bits] = targets[row];
                         answer_token& found = tokens_[row];
                         found.is_likeliest = likeliest(network, logits) == token;
                         if (has_members()) {
                           draw_rivals(network, logits, token, bits, scratch[worker], found);
                         } else {
                           found.log_probability = log_probability(network, logits, token);
                         }
                       });
  }

  [[nodiscard]] std::span<const answer_token> tokens_of(std::size_t answer) const {
    return std::span(tokens_).subspan(firsts_[answer], all_[answer].answer.size());
  }

  /// Appends each member's fitness, which is also its number for the setup's observer.
  void try_members(std::vector<double>& fitness) const {
    if (!has_members()) return;
    std::vector<prompt_group> groups;
    std::vector<std::pair<const answer_token*, double>> tried;
    for (std::size_t i = 0; i < all_.size(); ++i) {
      const std::span<const answer_token> tokens = tokens_of(i);
      // With less, the optimiser would take a wrong answer among learned ones for an outlier.
      constexpr double least_gain = 0x1p-6;
      const double mean_gain =
          divide(total_gain(tokens) + least_gain, static_cast<double>(tokens.size()));
      const std::vector<std::size_t> pairs = draw_by_gain(tokens, all_[i].pairs, all_[i].seed);
      for (std::size_t place = 0, first = all_[i].first_member; place < pairs.size(); ++place) {
        if (pairs[place] == 0) continue;
        groups.push_back({all_[i].before(place), first, 2 * pairs[place], 0, &caches_[i]});
        tried.insert(tried.end(), 2 * pairs[place], {&tokens[place], mean_gain});
        first += 2 * pairs[place];
      }
    }
    member_sequences live(*setup_, groups, fitness.size());
    const matrix_view<const float> states = live.read(0);
    for (std::size_t row = 0; const prompt_group& group : groups) {
      const auto [token, weight] = tried[row];
      const std::size_t count = token->tokens.size();
      const std::vector<float> logits = setup_->network->logits_of(
          states.block(row, 0, group.members, states.cols()), token->tokens);
      for (std::size_t m = 0; m < group.members; ++m, ++row) {
        ordered margin{0.0};
        for (std::size_t k = 1; k < count; ++k)
          margin = margin + double{logits[m * count]} - double{logits[m * count + k]};
        fitness.push_back((margin * weight).value);
      }
    }
  }

 private:
  [[nodiscard]] bool has_members() const { return all_.front().pairs > 0; }

  const decoding_setup* setup_;
  std::span<const answered_prompt> all_;
  std::vector<sequence_cache> caches_;
  std::vector<std::size_t> firsts_;  // of each answer, among the tokens
  std::vector<answer_token> tokens_;
};

/// Takes unperturbed sequences through the answers a token at a time, for the setup's observer.
inline void rehearse_answers(const decoding_setup& setup, std::span<const answered_prompt> all) {
  std::vector<prompt_group> groups;
  std::size_t longest = 0;
  for (const answered_prompt& each : all) {
    groups.push_back({each.before(0)});
    longest = max(longest, each.answer.size());
  }
  for_each_wave(setup, groups, longest, [&](member_sequences& live) {
    for (std::size_t step = 0; live.size() > 0; ++step) {
      live.read(step);
      token_list next(live.size());
      for (std::size_t i = 0; i < next.size(); ++i) {
        const std::span<const std::uint32_t> answer = all[live.number(i)].answer;
        next[i] = step + 1 < answer.size() ? answer[step] : member_sequences::ended;
      }
      live.extend(next);
    }
  });
}

}  // namespace egg::detail::inline EGG_TARGET
