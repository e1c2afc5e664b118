// A tuner's examples, and the scoring of members on them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/es/real/generation.hpp"
#include "egg/llm.hpp"
#include "egg/tune/answers.hpp"
#include "egg/tune/options.hpp"
#include "egg/tune/preferences.hpp"
#include "egg/tune/trials.hpp"

namespace egg::detail::inline EGG_TARGET {

class tuning_task {
 public:
  tuning_task(const pretrained_model& model, std::span<const tune_example> examples,
              const tune_options& options)
      : model_(&model), options_(options) {
    require(!examples.empty(), "there are no examples to tune on");
    require(options.choices.empty() != has_choices(),
            "tune: give choices for the objective `choices`, and for no other");
    require_in_range<std::size_t>("max_tokens", options.max_tokens, 1, 1 << 16);
    if (has_choices()) choices_ = {model.tokenizer(), options.choices};
    if (has_reward()) member_tokens_ = options.max_tokens;
    for (const token_list& choice : choices_.rest) member_tokens_ += choice.size() - 1;
    for (const tune_example& example : examples) add(example);
    split();
  }

  [[nodiscard]] bool has_choices() const { return options_.objective == tune_objective::choices; }
  [[nodiscard]] bool has_reward() const { return options_.objective == tune_objective::reward; }

  [[nodiscard]] bool holds_some_out() const { return training.size() < prompts_.size(); }

  /// The tokens that a member reads for an example, at most.
  [[nodiscard]] std::size_t member_tokens() const { return member_tokens_; }

  [[nodiscard]] std::span<const std::uint32_t> longest_prompt() const {
    return *std::ranges::max_element(prompts_, {}, &token_list::size);
  }

  void add_to(digest& hash) const {
    for (const auto* lists : {&prompts_, &choices_.rest, &answers_}) {
      for (const token_list& list : *lists) hash.add(std::as_bytes(std::span(list)));
    }
    hash.add(std::as_bytes(std::span(held_out)));
  }

  /// Runs the trials for the setup's observer alone. Replies are sampled, to be varied.
  void rehearse(const decoding_setup& setup, std::span<const trial> trials) const {
    trial_results unused;
    if (has_reward()) {
      write_replies(setup, groups_of(trials), rule(1));
    } else if (has_choices()) {
      judge_choices(setup, trials, unused);
    } else {
      rehearse_answers(setup, answered(trials));
    }
  }

  /// The trials are of one kind: all of pairs or none, and all with a preference or none.
  [[nodiscard]] trial_results run(decoding_setup setup, std::span<const trial> trials,
                                  const tune_hooks& hooks) const {
    trial_results results;
    if (trials.empty()) return results;
    const bool is_replay = trials.front().choice != nullptr;
    for (const trial& each : trials) results.tokens += prompts_[each.example].size();
    if (has_reward() && !is_replay) {
      judge_replies(setup, trials, hooks, results);
      return results;
    }
    const bool is_perturbed = trials.front().first_member != unperturbed;
    const std::size_t reads = is_replay ? 1 : member_tokens_;
    member_inputs inputs(is_perturbed ? members_of(groups_of(trials)) : 0, setup.terms.size(),
                         min(reads, max_projected_inputs));
    if (is_perturbed) {
      setup.observe = [&](std::size_t member, std::size_t step, const observed_rows& rows,
                          std::size_t row) {
        inputs.keep(member, rows.matrix - 2 * setup.first_layer, step, rows.reduced.row(row));
      };
    }
    if (is_replay) {
      judge_preferences(setup, trials, results);
    } else {
      has_choices() ? judge_choices(setup, trials, results) : judge_answers(setup, trials, results);
    }
    inputs.write(results);
    return results;
  }

  std::vector<std::size_t> training;
  std::vector<std::size_t> held_out;

 private:
  void add(const tune_example& example) {
    const std::size_t index = prompts_.size();
    if (example.prompt.empty()) throw example_error(index, "the prompt is empty");
    token_list& prompt = prompts_.emplace_back(
        prompt_tokens(model_->tokenizer(), example.prompt, options_.is_templated, index));
    if (has_reward()) {
      require_fits(prompt, member_tokens_ - 1, model_->context(), index);
    } else if (has_choices()) {
      const auto found = std::ranges::find(options_.choices, example.answer);
      if (found == options_.choices.end()) {
        throw example_error(index, "the answer '" + printable(example.answer.substr(0, 80), false) +
                                       "' is none of the choices");
      }
      answers_.push_back({static_cast<std::uint32_t>(found - options_.choices.begin())});
      choices_.complete(prompt, model_->context(), index);
    } else {
      add_answer(example, index);
    }
  }

  void add_answer(const tune_example& example, std::size_t index) {
    if (example.answer.empty()) throw example_error(index, "the answer is empty");
    token_list& answer = answers_.emplace_back(naming_example(
        index, [&] { return encoded_as_sequel(model_->tokenizer(), example.answer); }));
    const std::span<const std::uint32_t> ends = pretrained_access::ends(*model_);
    const bpe_tokenizer& tokenizer = model_->tokenizer();
    // A chat model lists several ends, of which the tokeniser's own is that of a turn.
    const bool has_own =
        tokenizer.has_end_of_text() && std::ranges::count(ends, tokenizer.end_of_text()) > 0;
    if (!ends.empty()) answer.push_back(has_own ? tokenizer.end_of_text() : ends.front());
    require_fits(prompts_[index], answer.size() - 1, model_->context(), index);
    prompts_[index].insert(prompts_[index].end(), answer.begin(), answer.end() - 1);
  }

  /// A tenth is held out, but so few examples that none can be spared serve both ends.
  void split() {
    const tune_options& options = options_;
    const std::size_t count = prompts_.size();
    training.resize(count);
    std::iota(training.begin(), training.end(), 0);
    if (options.held_out) {
      require_in_range<std::size_t>("held_out", *options.held_out, 0, count - 1);
    } else {
      const std::uint64_t stream = random_stream(options.seed, purpose::data_order, 0, 1);
      std::ranges::sort(training, {}, [&](std::size_t i) { return std::pair(mix(stream, i), i); });
    }
    const std::size_t most = has_choices() ? 256 : 128;
    const std::size_t spared =
        options.held_out.value_or(count < 48 ? 0 : std::clamp<std::size_t>(count / 10, 16, most));
    const std::size_t checked = spared == 0 ? min(count, most) : spared;
    held_out.assign(training.end() - static_cast<std::ptrdiff_t>(checked), training.end());
    training.resize(count - spared);
  }

  [[nodiscard]] reply_rule rule(double temperature) const {
    return {{.length = options_.max_tokens, .temperature = temperature},
            model_->tokenizer().vocab().size(),
            pretrained_access::ends(*model_)};
  }

  [[nodiscard]] std::vector<prompt_group> groups_of(std::span<const trial> trials) const {
    std::vector<prompt_group> groups;
    for (const trial& each : trials)
      groups.push_back({prompts_[each.example], each.first_member, each.members, each.seed});
    return groups;
  }

  void judge_choices(const decoding_setup& setup, std::span<const trial> trials,
                     trial_results& results) const {
    const std::vector<float> all = score_choices(setup, groups_of(trials), choices_.rest);
    const std::size_t count = choices_.rest.size();
    for (const trial& each : trials) {
      for (std::size_t m = 0; m < each.members; ++m) {
        const auto logits = std::span(all).subspan(results.fitness.size() * count, count);
        const std::size_t answer = answers_[each.example].front();
        results.fitness.push_back(log_probability(*setup.network, logits, answer));
        results.scores.push_back(likeliest(*setup.network, logits) == answer ? 1 : 0);
        results.tokens += member_tokens_;
      }
    }
  }

  [[nodiscard]] std::vector<answered_prompt> answered(std::span<const trial> trials) const {
    std::vector<answered_prompt> all;
    all.reserve(trials.size());
    for (const trial& each : trials) {
      all.push_back({prompts_[each.example], answers_[each.example], each.first_member,
                     each.members / 2, each.seed});
    }
    return all;
  }

  /// The scores are the unperturbed model's, one for each trial.
  void judge_answers(const decoding_setup& setup, std::span<const trial> trials,
                     trial_results& results) const {
    while (!trials.empty()) {
      const std::vector<answered_prompt> wave =
          answered(trials.first(wave_size(*setup.network, groups_of(trials), 1)));
      trials = trials.subspan(wave.size());
      const read_answers read(setup, wave);
      read.try_members(results.fitness);
      for (std::size_t i = 0; i < wave.size(); ++i) {
        const std::span<const answer_token> tokens = read.tokens_of(i);
        results.scores.push_back(std::ranges::all_of(tokens, &answer_token::is_likeliest) ? 1 : 0);
        results.tokens += 2 * wave[i].pairs;
        if (wave[i].pairs > 0) continue;
        ordered total{0.0};
        for (const answer_token& token : tokens) total = total + double{token.log_probability};
        results.fitness.push_back(divide(total.value, static_cast<double>(tokens.size())));
      }
    }
  }

  void judge_preferences(const decoding_setup& setup, std::span<const trial> trials,
                         trial_results& results) const {
    std::vector<prompt_group> groups = groups_of(trials);
    std::vector<token_list> texts(trials.size());
    std::vector<const preference*> choices;
    for (std::size_t i = 0; i < trials.size(); ++i) {
      const preference& choice = *trials[i].choice;
      texts[i] = prompts_[choice.example];
      texts[i].insert(texts[i].end(), choice.start.begin(), choice.start.end());
      groups[i].tokens = texts[i];
      choices.insert(choices.end(), trials[i].members, &choice);
      results.tokens += choice.start.size() + trials[i].members;
    }
    for_each_wave(setup, groups, 1, [&](member_sequences& live) {
      const matrix_view<const float> states = live.read(0);
      for (std::size_t i = 0; i < live.size(); ++i) {
        const preference& choice = *choices[live.number(i)];
        const std::uint32_t tokens[] = {choice.better, choice.worse};
        const auto logits = setup.network->logits_of(states.block(i, 0, 1, states.cols()), tokens);
        results.fitness.push_back(log_probability(*setup.network, logits, 0));
      }
    });
  }

  void judge_replies(const decoding_setup& setup, std::span<const trial> trials,
                     const tune_hooks& hooks, trial_results& results) const {
    const bool is_perturbed = trials.front().first_member != unperturbed;
    std::vector<std::size_t> ranks;
    for (const trial& each : trials) {
      ranks.resize(ranks.size() + each.members - each.explorers);
      for (std::size_t i = 0; i < each.explorers; ++i)
        ranks.push_back(explored_rank(mix(each.seed, i)));
    }
    reply_rule own_rule = rule(is_perturbed ? options_.temperature : 0);
    own_rule.first_ranks = ranks;
    const std::vector<token_list> replies = write_replies(setup, groups_of(trials), own_rule);
    results.reply = text_of(replies.front());
    for (const trial& each : trials) {
      const std::size_t first = results.fitness.size();
      for (std::size_t m = first; m < first + each.members; ++m) {
        std::size_t same = first;
        while (replies[same] != replies[m]) ++same;
        results.fitness.push_back(same < m ? results.fitness[same]
                                           : reward_for(each.example, replies[m], hooks));
        results.tokens += replies[m].size();
        if (ranks[m] > 0) continue;
        results.scores.push_back(results.fitness.back());
        if (m > first && m % 2 == 1 && replies[m] != replies[m - 1]) ++results.parted;
      }
      find_preferences(each.example, std::span(replies).subspan(first, each.members),
                       std::span(results.fitness).subspan(first), each.explorers,
                       results.preferences);
    }
  }

  [[nodiscard]] std::string text_of(const token_list& reply) const {
    return model_->tokenizer().decode_reply(rule(0).without_end(reply));
  }

  [[nodiscard]] double reward_for(std::size_t example, const token_list& reply,
                                  const tune_hooks& hooks) const {
    const std::string text = text_of(reply);
    const double reward = hooks.reward(example, text);
    if (is_finite(reward) && magnitude(reward) <= 1e100) return reward;
    throw example_error(example, "the reward for the reply '" +
                                     printable(text.substr(0, 200), false) + "' is " +
                                     short_number(reward) + ": return a finite number");
  }

  const pretrained_model* model_;
  tune_options options_;
  std::size_t member_tokens_ = 1;
  choice_tokens choices_;
  std::vector<token_list> prompts_;  // with all of a given answer but its last token
  std::vector<token_list> answers_;  // or the index of the right choice
};

}  // namespace egg::detail::inline EGG_TARGET
