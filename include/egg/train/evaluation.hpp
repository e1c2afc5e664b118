#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>

#include "egg/io/corpus.hpp"
#include "egg/train/evaluation_chunks.hpp"
#include "egg/train/member_text.hpp"
#include "egg/train/model_runner.hpp"
#include "egg/train/reading_totals.hpp"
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

/// The positions that are scored at once, and so between two reports of progress.
inline constexpr std::size_t evaluated_together = 256;

/// The unperturbed model's cross-entropy on some chunks. Each is one member's text, read afresh.
inline reading_totals score_chunks(const compiled_model& model, const parameter_store& weights,
                                   const corpus& text, const evaluation_chunks& sample,
                                   member_range some, const progress_callback& progress) {
  require(text.size() > 0, "evaluate: the text is empty");
  std::uint64_t total = 0;
  for (std::size_t m = 0; m < some.count; ++m) total += sample.length(some.first + m);
  std::uint64_t done = 0;
  reading_totals all;
  std::mutex counting;

  const block_request request{some.count, min(sample.length(0), evaluated_together), false};
  runner_pool<> runners(model, weights, request_for(model, request));
  runners.cover(some, [&](model_runner& runner, member_range chunks) {
    runner.reset();
    reading_totals own;
    // Only the text's last chunk can be short, so going backwards meets the lengths in order.
    for (std::size_t read = 0, active = chunks.count; active > 0; --active) {
      for (const std::size_t length = sample.length(chunks.first + active - 1); read < length;) {
        const std::size_t count = min(length - read, evaluated_together);
        member_text piece(runner.members().members(), count);
        for (std::size_t m = 0; m < active; ++m) {
          const auto targets = piece.assign({m, 1}, sample.start(chunks.first + m) + read,
                                            std::bind_front(&corpus::read, &text));
          for (const std::uint32_t token : targets)
            own.bytes += text.vocab().is_bytes() ? 1 : text.vocab().text(token).size();
        }
        runner.read(piece.inputs(), piece.targets());
        read += count;
        if (!progress) continue;
        const std::scoped_lock lock(counting);
        done += active * count;
        progress(static_cast<double>(done) / static_cast<double>(total));
      }
      own.loss += runner.members().losses()[active - 1];
    }
    const std::scoped_lock lock(counting);
    all += own;
  });
  return all;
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
