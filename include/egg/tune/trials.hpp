// What a tuner asks of its members, and what comes back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "egg/llm/low_rank.hpp"
#include "egg/llm/network.hpp"
#include "egg/tune/preferences.hpp"

namespace egg::detail::inline EGG_TARGET {

/// An example, and the members that try it.
struct trial {
  std::size_t example;
  std::size_t first_member = unperturbed;
  std::size_t members = 1;
  std::uint64_t seed = 0;
  std::size_t explorers = 0;  ///< the last members, whose replies start with an unlikely token
  const preference* choice = nullptr;  ///< that they make again, in place of a whole reply
};

/// For the members of some trials, in order. Ranks exchange these.
struct trial_results {
  std::vector<double> fitness;
  std::vector<double> scores;
  std::vector<std::uint64_t> input_counts;  ///< for each pair
  std::vector<float> inputs;                ///< for each pair: matrices × its count × rank
  std::uint64_t tokens = 0;                 ///< of prompts, and of each member's reply or choice
  std::uint64_t parted = 0;                 ///< the pairs whose two replies differ
  std::string reply;
  std::vector<preference> preferences;

  template <class Archive, class Results>
  static void transfer(Archive& archive, Results& all) {
    [&](auto&... fields) { (archive(fields), ...); }(all.fitness, all.scores, all.input_counts,
                                                     all.inputs, all.tokens, all.parted, all.reply);
    archive.list(all.preferences, [&](auto& each) {
      [&](auto&... fields) { (archive(fields), ...); }(each.example, each.start, each.better,
                                                       each.worse, each.gain);
    });
  }

  void append(const trial_results& more) {
    const auto join = [](auto& to, const auto& from) {
      to.insert(to.end(), from.begin(), from.end());
    };
    if (fitness.empty()) reply = more.reply;
    join(fitness, more.fitness);
    join(scores, more.scores);
    join(input_counts, more.input_counts);
    join(inputs, more.inputs);
    join(preferences, more.preferences);
    tokens += more.tokens;
    parted += more.parted;
  }
};

/// The inputs z by which each pair's noise was multiplied, for the projected estimator. That
/// takes only a few, so those of long choices are added up in as many places.
class member_inputs {
 public:
  member_inputs(std::size_t members, std::size_t matrices, std::size_t places)
      : matrices_(matrices),
        places_(places),
        rows_(members * matrices * places * change_rank),
        counts_(members / 2) {}

  void keep(std::size_t member, std::size_t matrix, std::size_t place, const float* z) {
    float* const sum = row(member, matrix, place % places_);
    for (std::size_t k = 0; k < change_rank; ++k) sum[k] += z[k];
    counts_[member / 2] = max(counts_[member / 2], place % places_ + 1);
  }

  /// Each row is the sum of the two members', so that the sign of the noise cannot bias it.
  void write(trial_results& out) {
    for (std::size_t pair = 0; pair < counts_.size(); ++pair) {
      out.input_counts.push_back(counts_[pair]);
      for (std::size_t matrix = 0; matrix < matrices_; ++matrix) {
        const float* const first = row(2 * pair, matrix, 0);
        const float* const second = row(2 * pair + 1, matrix, 0);
        for (std::size_t i = 0; i < counts_[pair] * change_rank; ++i)
          out.inputs.push_back(first[i] + second[i]);
      }
    }
  }

 private:
  float* row(std::size_t member, std::size_t matrix, std::size_t place) {
    return &rows_[((member * matrices_ + matrix) * places_ + place) * change_rank];
  }

  std::size_t matrices_;
  std::size_t places_;
  std::vector<float> rows_;
  std::vector<std::size_t> counts_;
};

}  // namespace egg::detail::inline EGG_TARGET
