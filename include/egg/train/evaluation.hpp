#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>

#include "egg/io/corpus.hpp"
#include "egg/train/evaluation_chunks.hpp"
#include "egg/train/model_runner.hpp"
#include "egg/train/text_length.hpp"

namespace egg {

struct evaluation {
  double bits_per_byte = 0;  ///< NaN if the length of a scored token is unknown
  std::uint64_t bytes = 0;   ///< that the scored tokens stand for; 0 if that is unknown
  double bits_per_token = 0;
  std::uint64_t tokens = 0;
};

/// Hears what share of some work is done, rising to 1. Any of the working threads may call it, but
/// only one at a time.
using progress_callback = std::function<void(double)>;

namespace detail::inline EGG_TARGET {

/// Positions between two reports of progress. A large model takes minutes over whole stretches.
inline constexpr std::size_t positions_per_report = 256;

/// The unperturbed model's cross-entropy on some stretches. Each is one member's text, read afresh.
inline reading_totals score_chunks(const network& model, const optimizer& weights,
                                   const corpus& text, const evaluation_chunks& sample,
                                   member_range some, const progress_callback& progress) {
  require(text.size() > 0, "evaluate: the text is empty");
  std::uint64_t total = 0;
  for (std::size_t m = 0; m < some.count; ++m) total += sample.length(some.first + m);
  std::uint64_t done = 0;
  std::mutex reporting;
  const auto advance = [&](std::uint64_t tokens) {
    if (!progress) return;
    const std::scoped_lock lock(reporting);
    done += tokens;
    progress(static_cast<double>(done) / static_cast<double>(total));
  };

  runner_pool runners(model, weights, some.count, sample.length(0));
  runners.cover(some, [&](model_runner& runner, std::size_t first, std::size_t count) {
    runner.members().begin({}, 0);
    runner.forget();
    for (std::size_t m = 0; m < count; ++m) {
      runner.assign_text(m, 1, text, sample.start(first + m), sample.length(first + m));
    }
    runner.send_text();
    // Only the text's last stretch can be short, so going backwards meets the lengths in order.
    std::size_t read = 0;
    for (std::size_t m = count; m-- > 0;) {
      for (const std::size_t length = sample.length(first + m); read < length;) {
        const std::size_t end = progress ? std::min(length, read + positions_per_report) : length;
        runner.score_tokens(read, end);
        advance((m + 1) * (end - read));
        read = end;
      }
      runner.count_loss(m);
    }
  });
  return runners.take_totals();
}

inline evaluation evaluation_of(const reading_totals& totals, const corpus& text,
                                const evaluation_chunks& sample) {
  if (!has_known_length(text, sample)) {
    return {unknown_score, 0, totals.bits_per(sample.tokens()), sample.tokens()};
  }
  require(totals.bytes > 0, "the scored tokens stand for no text: check the vocabulary");
  return {totals.bits_per(totals.bytes), totals.bytes, totals.bits_per(sample.tokens()),
          sample.tokens()};
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
