#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/io/corpus.hpp"
#include "egg/train/model_runner.hpp"
#include "egg/train/stretches.hpp"

namespace egg {

struct evaluation {
  double bits_per_byte = 0;
  std::uint64_t bytes = 0;  ///< that were scored
};

namespace detail {

inline double bits_per_token(std::span<const std::int64_t> losses, std::uint64_t tokens) {
  int128 total = 0;
  for (const std::int64_t loss : losses) total += loss;
  return static_cast<double>(total) / loss_units_per_bit / static_cast<double>(tokens);
}

/// The unperturbed model's cross-entropy. Each stretch is one member's text, from a zero state.
inline evaluation evaluate(const gru_model& model, const optimizer& weights, const corpus& text,
                           std::uint64_t max_bytes) {
  require(text.size() > 0, "evaluate: the text is empty");
  const stretches sample(text.size(), max_bytes);
  std::vector<std::int64_t> losses(sample.count());
  runner_pool runners(model, weights, sample.length(0));
  runners.cover(sample.count(), [&](model_runner& runner, std::size_t first, std::size_t count) {
    runner.members().begin({}, 0);
    runner.clear_states();
    for (std::size_t m = 0; m < count; ++m) runner.assign_text(m, 1, text, sample.start(first + m));
    // Only the text's last stretch can be short, so going backwards meets the lengths in order.
    std::size_t read = 0;
    for (std::size_t m = count; m-- > 0;) {
      for (const std::size_t length = sample.length(first + m); read < length; ++read) {
        runner.score_token(read);
      }
      losses[first + m] = runner.members().losses()[m];
    }
  });
  return {bits_per_token(losses, sample.bytes()), sample.bytes()};
}

}  // namespace detail
}  // namespace egg
