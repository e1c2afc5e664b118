// Token counts of a text: the scores that a model must beat, and where the head's bias starts.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "egg/core/tables.hpp"
#include "egg/core/tasks.hpp"
#include "egg/io/corpus.hpp"
#include "egg/train/evaluation_chunks.hpp"
#include "egg/train/kneser_ney.hpp"
#include "egg/train/text_length.hpp"

namespace egg {

namespace detail::inline EGG_TARGET {

/// Counting more of a training text would take long and change little.
inline constexpr std::uint64_t counted_tokens = std::uint64_t{1} << 26;
/// The pairs of a larger vocabulary than this are hashed, which is slower, so fewer are counted.
inline constexpr std::size_t most_tabled_classes = 1024;
inline constexpr std::uint64_t hashed_tokens = std::uint64_t{1} << 22;
/// The 5-gram counts no more than this, which takes about a second.
inline constexpr std::uint64_t five_gram_tokens = std::uint64_t{1} << 24;

/// Calls `visit(token before, token)` for each token that `evaluation_chunks` picks.
template <class Visit>
void for_each_bigram(const corpus& text, std::uint64_t max_tokens, Visit visit) {
  const evaluation_chunks sample(text.size(), max_tokens);
  std::array<std::uint32_t, evaluation_chunks::full_length> before{};
  std::array<std::uint32_t, evaluation_chunks::full_length> after{};
  for (std::size_t index = 0; index < sample.count(); ++index) {
    const std::size_t length = sample.length(index);
    text.read(sample.start(index), std::span(before).first(length), std::span(after).first(length));
    for (std::size_t i = 0; i < length; ++i) visit(before[i], after[i]);
  }
}

/// The same with the tokens before each, which are zeros ahead of those that its chunk reads.
template <class Visit>
void for_each_history(const corpus& text, std::uint64_t max_tokens, Visit visit) {
  kneser_ney::history latest{};
  std::size_t seen = 0;
  for_each_bigram(text, max_tokens, [&](std::uint32_t before, std::uint32_t token) {
    if (seen++ % evaluation_chunks::full_length == 0) latest = {};
    latest = {before, latest[0], latest[1], latest[2]};
    visit(latest, token);
  });
}

class bigram_counts {
 public:
  explicit bigram_counts(const corpus& text)
      : classes_(text.vocab().size()),
        tabled_(classes_ <= most_tabled_classes ? classes_ * classes_ : 0),
        as_context_(classes_),
        as_target_(classes_) {
    for_each_bigram(text, tabled_.empty() ? hashed_tokens : counted_tokens,
                    [&](std::uint32_t before, std::uint32_t token) {
                      ++pair(before, token);
                      ++as_context_[before];
                      ++as_target_[token];
                      ++total_;
                    });
  }

  [[nodiscard]] double unigram_bits(std::uint32_t token) const {
    return bits(as_target_[token], total_);
  }

  [[nodiscard]] double bigram_bits(std::uint32_t before, std::uint32_t token) {
    return bits(pair(before, token), as_context_[before]);
  }

 private:
  std::uint32_t& pair(std::uint32_t before, std::uint32_t token) {
    const std::uint64_t key = before * classes_ + token;
    return tabled_.empty() ? hashed_[key] : tabled_[key];
  }

  [[nodiscard]] double bits(std::uint32_t count, std::uint32_t out_of) const {
    return -std::log2((count + 0.01) / (out_of + 0.01 * static_cast<double>(classes_)));
  }

  std::uint64_t classes_;
  std::vector<std::uint32_t> tabled_;
  std::unordered_map<std::uint64_t, std::uint32_t> hashed_;
  std::vector<std::uint32_t> as_context_;
  std::vector<std::uint32_t> as_target_;
  std::uint32_t total_ = 0;
};

/// 16 · log₂(count + 1/16), shifted so that the commonest token gets 112 and has room to grow. It
/// is padded as the head is.
inline std::vector<std::int8_t> frequency_bias(const corpus& text) {
  std::vector<std::uint64_t> counts(round_up(text.vocab().size(), feature_unit));
  for_each_bigram(text, counted_tokens,
                  [&](std::uint32_t /*before*/, std::uint32_t token) { ++counts[token]; });
  const auto log_count = [](std::uint64_t count) { return log2_q16((16 * count + 1) << 16); };
  const std::int32_t top = log_count(std::ranges::max(counts));
  std::vector<std::int8_t> bias;
  bias.reserve(counts.size());
  for (const std::uint64_t count : counts) {
    bias.push_back(clip8(112 + ((log_count(count) - top + 2048) >> 12)));
  }
  return bias;
}

}  // namespace detail::inline EGG_TARGET

/// The scores of three models that count tokens.
struct baselines {
  double unigram = 0;  ///< in bits per byte; NaN if the length of a scored token is unknown
  double bigram = 0;
  double unigram_per_token = 0;
  double bigram_per_token = 0;
  double five_gram = 0;  ///< interpolated Kneser-Ney, with a discount of 0.85
  double five_gram_per_token = 0;
  std::uint64_t five_gram_counted = 0;  ///< the training tokens that it had room and time for
};

/// Counts `training` (at most 2²⁶ evenly spaced tokens of it; 2²² with more than 1,024 classes),
/// adds 0.01 to every count, and scores the tokens of `held_out` that `evaluate` would. The 5-gram
/// counts at most 2²⁴ tokens, and stops when it has filled 64 MiB.
EGG_PER_TARGET inline baselines score_baselines(const corpus& training, const corpus& held_out,
                                                std::uint64_t max_tokens = whole_text) {
  detail::require(held_out.size() > 0, "score_baselines: the held-out text is empty");
  detail::require(training.vocab() == held_out.vocab(),
                  "score_baselines: the texts have different vocabularies");
  detail::bigram_counts seen(training);
  detail::kneser_ney grams(training.vocab().size(), training.size());
  baselines bits;
  detail::for_each_history(training, detail::five_gram_tokens,
                           [&](const auto& before, std::uint32_t token) {
                             if (grams.is_full()) return;
                             grams.count(before, token);
                             ++bits.five_gram_counted;
                           });
  double bytes = 0;
  detail::for_each_history(held_out, max_tokens, [&](const auto& before, std::uint32_t token) {
    bits.unigram += seen.unigram_bits(token);
    bits.bigram += seen.bigram_bits(before[0], token);
    bits.five_gram += grams.bits(before, token);
    bytes += static_cast<double>(held_out.vocab().text(token).size());
  });
  detail::require(bytes > 0, "the held-out tokens stand for no text: check the vocabulary");
  const detail::evaluation_chunks sample(held_out.size(), max_tokens);
  if (!detail::has_known_length(held_out, sample)) bytes = detail::unknown_score;
  const auto tokens = static_cast<double>(sample.tokens());
  return {bits.unigram / bytes,  bits.bigram / bytes,    bits.unigram / tokens,
          bits.bigram / tokens,  bits.five_gram / bytes, bits.five_gram / tokens,
          bits.five_gram_counted};
}

}  // namespace egg
