// Hashed n-gram tables: for each n, a hash of the latest n tokens names a row that is added to the
// head's input. They go in after the layers, which would otherwise learn to amplify what the tables
// have memorised.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

#include "egg/models/layers.hpp"

namespace egg::detail::inline EGG_TARGET {

inline constexpr std::size_t max_ngram = 16;
inline constexpr std::size_t fewest_ngram_rows = 256;

/// What `ngram_rows` is by default: a power of two, near a row for every 16 tokens. A short text
/// repeats itself less, and gets more. Wider rows than 32 are fewer, so that the tables keep their
/// size. Only `nodes` can afford large tables, since the other estimators make noise for every row.
inline std::size_t ngram_rows_for(std::uint64_t tokens, std::size_t width,
                                  estimator_kind estimator) {
  if (estimator != estimator_kind::nodes) return fewest_ngram_rows;
  const std::uint64_t wanted = std::max(tokens / 16, std::min<std::uint64_t>(tokens / 2, 1 << 16));
  const std::uint64_t rows =
      std::min<std::uint64_t>(wanted, 1 << 18) * 32 / std::max<std::size_t>(width, 32);
  return std::bit_floor(std::max<std::uint64_t>(rows, 1024));
}

/// x, plus the row that `rows` name in a new table of zeros.
inline tensor plus_table(const tensor& x, const token_ids& rows, const std::string& name,
                         embedding_options options) {
  options.deviation = 0;
  return x + embedding_layer(x.recorder(), name, rows.end, options)(rows);
}

/// x, plus a row of the table of each n from 2 to the option `ngrams`.
inline tensor with_ngrams(tensor x) {
  graph& g = x.recorder();
  const model_context& context = g.context();
  const model_options& options = g.options();
  const std::size_t rows = std::max(options.ngram_rows, fewest_ngram_rows);
  const bool is_sparse = context.optimizer.estimator == estimator_kind::nodes;
  // All in Q16. Decay is by the step, so it has a step's share of the text as a factor.
  std::int64_t speed = q16_one;
  const auto size = max<std::uint64_t>(context.text_size, 1);
  // In Q8. A very short text needs a stronger prior, or its held-out score drifts up.
  const auto firmness = max<std::uint64_t>(integer_sqrt((std::uint64_t{1} << 32) / size), 256);
  const auto decay = static_cast<std::int64_t>(
      min<int128>(int128{to_q16(options.ngram_decay)} * context.optimizer.population *
                          context.window * firmness / size >>
                      8,
                  to_q16(largest_scale)));
  for (std::size_t n = 2; n <= options.ngrams; ++n) {
    speed = speed * to_q16(options.ngram_scale) >> 16;
    // A text has few distinct pairs and triples of bytes.
    const std::size_t shift = context.classes <= 256 ? 2 * (4 - min<std::size_t>(n, 4)) : 0;
    // Longer n-grams are rarer, and predict less on their own.
    const std::int64_t own_decay = decay * static_cast<std::int64_t>(min<std::size_t>(n, 6)) / 6;
    x = plus_table(x, g.ngram_ids(max(rows >> shift, fewest_ngram_rows)),
                   "ngrams." + std::to_string(n),
                   {.sigma_divisor = is_sparse ? 1 : quieting_of(g, options.ngrams),
                    .lr_share = static_cast<double>(speed) / q16_one,
                    .decay_scale = is_sparse ? static_cast<double>(own_decay) / q16_one : 0});
  }
  return x;
}

}  // namespace egg::detail::inline EGG_TARGET
