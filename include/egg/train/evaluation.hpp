#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/io/corpus.hpp"
#include "egg/train/model_runner.hpp"
#include "egg/train/stretches.hpp"

namespace egg {

struct evaluation {
  double bits_per_byte = 0;
  std::uint64_t bytes = 0;  ///< that the scored tokens stand for
  double bits_per_token = 0;
  std::uint64_t tokens = 0;
};

namespace detail::inline EGG_TARGET {

/// The unperturbed model's cross-entropy on some stretches. Each is one member's text, read afresh.
inline reading_totals score_stretches(const network& model, const optimizer& weights,
                                      const corpus& text, const stretches& sample,
                                      member_range some) {
  require(text.size() > 0, "evaluate: the text is empty");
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
      runner.score_tokens(read, sample.length(first + m));
      read = sample.length(first + m);
      runner.count_loss(m);
    }
  });
  return runners.take_totals();
}

inline evaluation evaluation_of(const reading_totals& totals, const stretches& sample) {
  require(totals.bytes > 0, "the scored tokens stand for no text: check the vocabulary");
  return {totals.bits_per(totals.bytes), totals.bytes, totals.bits_per(sample.tokens()),
          sample.tokens()};
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
