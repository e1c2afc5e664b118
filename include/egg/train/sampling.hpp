#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/core/tables.hpp"
#include "egg/reference/loss.hpp"

namespace egg {

/// The penalties, top-k, temperature and min-p apply in that order.
struct sample_options {
  std::string prompt{};
  std::size_t length = 500;  ///< tokens after the prompt
  double temperature = 0.8;  ///< 0 always takes the likeliest token
  double min_p = 0.02;       ///< drops tokens less likely than this share of the likeliest
  std::uint64_t seed = 0;
  std::size_t top_k = 0;            ///< keeps only this many of the likeliest; 0 keeps all
  double presence_penalty = 0;      ///< nats, taken once from each token that is present
  std::size_t penalty_window = 64;  ///< among this many of the latest, the prompt's included
  /// Nats against one more repeat of up to four tokens, for each past three in a row, unless the
  /// choice is greedy. By default 0.25 for a model that egg trained, and 0 for a pretrained one.
  std::optional<double> run_penalty{};
};

namespace detail::inline EGG_TARGET {

/// A small model cannot count, so within a run of spaces it always gives another one the same high
/// odds. The temperature raises those, and min-p may drop every way out. With this penalty such a
/// run ends at about the depth of indented code.
inline constexpr double usual_run_penalty = 0.25;

inline void require_valid(const sample_options& options) {
  require_in_range<std::size_t>("length", options.length, 0, std::size_t{1} << 30);
  require_in_range("temperature", options.temperature, 0.0, 100.0);
  require_in_range("min-p", options.min_p, 0.0, 1.0);
  require_in_range<std::size_t>("top-k", options.top_k, 0, std::size_t{1} << 30);
  require_in_range("presence-penalty", options.presence_penalty, 0.0, 100.0);
  require_in_range("run-penalty", options.run_penalty.value_or(0), 0.0, 100.0);
  require_in_range<std::size_t>("penalty-window", options.penalty_window, 1, std::size_t{1} << 20);
}

/// Draws tokens with integers alone, so a seed gives one text on every device.
class sampler {
 public:
  sampler(sample_options options, std::size_t classes, double run_penalty = usual_run_penalty)
      : options_(std::move(options)),
        penalty_(in_sixteenths(to_q16(options_.presence_penalty))),
        run_penalty_(options_.top_k == 1 || to_q16(options_.temperature) == 0
                         ? 0
                         : to_q16(options_.run_penalty.value_or(run_penalty))),
        presence_(classes),
        scores_(classes),
        running_(classes),
        terms_(terms_by_distance(options_)) {}

  void reseed(std::uint64_t seed) { options_.seed = seed; }

  /// Takes note of a token of the prompt, or one that was drawn.
  void see(std::uint32_t token) {
    for (std::size_t back = 0; back < longest_unit; ++back) {
      matches_[back] = latest_[back] == token ? matches_[back] + 1 : 0;
    }
    for (std::size_t back = longest_unit - 1; back > 0; --back) latest_[back] = latest_[back - 1];
    latest_.front() = token;
    recent_.push_back(token);
    ++presence_[token];
    if (recent_.size() <= options_.penalty_window) return;
    --presence_[recent_.front()];
    recent_.pop_front();
  }

  /// The sample's token number `position`.
  std::uint32_t draw(std::span<const std::int16_t> logits, std::uint64_t position) {
    for (std::size_t c = 0; c < scores_.size(); ++c) {
      scores_[c] = logits[c] - (presence_[c] > 0 ? penalty_ : 0);
    }
    penalise_run();
    const auto top = std::ranges::max_element(scores_);
    if (terms_.empty()) return static_cast<std::uint32_t>(top - scores_.begin());

    const std::pair<int, std::size_t> last_kept = last_of_top_k();
    std::uint64_t total = 0;
    for (std::size_t c = 0; c < scores_.size(); ++c) {
      const auto distance = static_cast<std::size_t>(*top - scores_[c]);
      if (distance < terms_.size() && rank_key(c) <= last_kept) total += terms_[distance];
      running_[c] = total;
    }
    const std::uint64_t bits = mix(random_stream(options_.seed, purpose::sampling, 0, 0), position);
    const auto point = static_cast<std::uint64_t>((int128{bits} * total) >> 64);
    return static_cast<std::uint32_t>(std::ranges::upper_bound(running_, point) - running_.begin());
  }

 private:
  static constexpr std::int64_t sixteenths_per_nat = 23'637;  // Q10
  static constexpr std::size_t longest_unit = 4;              // the bytes of a character
  static constexpr std::size_t free_run = 3;
  static constexpr std::size_t longest_run = 1 << 16;  // that is counted, so a penalty fits 32 bits

  /// A run repeats a unit of some tokens. Only the token that would start another unit is
  /// penalised, so that a run ends between characters.
  void penalise_run() {
    for (std::size_t unit = 1; unit <= longest_unit; ++unit) {
      const std::size_t run = std::min(matches_[unit - 1] / unit + 1, longest_run);
      if (run <= free_run) continue;
      if (matches_[unit - 1] % unit == 0) {
        scores_[latest_[unit - 1]] -=
            in_sixteenths(run_penalty_ * static_cast<std::int64_t>(run - free_run));
      }
      return;
    }
  }

  /// From nats in Q16 to a logit's sixteenths of a bit.
  static int in_sixteenths(std::int64_t nats) {
    return static_cast<int>((nats * sixteenths_per_nat + (1 << 25)) >> 26);
  }

  /// The weight of a score at each distance below the top, for as far as min-p keeps any; none at a
  /// temperature of zero. A division for each token of a large vocabulary would rival the model.
  static std::vector<std::uint32_t> terms_by_distance(const sample_options& options) {
    const std::int64_t temperature = to_q16(options.temperature);
    const std::int64_t least =
        std::max<std::int64_t>(to_q16(options.min_p) << (softmax_top_bits - 16), 1);
    std::vector<std::uint32_t> terms;
    for (std::int64_t distance = 0; temperature > 0; ++distance) {
      const std::int64_t scaled = (distance * q16_one + temperature / 2) / temperature;
      const std::uint32_t term =
          reference::softmax_term(static_cast<int>(std::min<std::int64_t>(scaled, UINT16_MAX)));
      if (std::cmp_less(term, least)) break;
      terms.push_back(term);
    }
    return terms;
  }

  /// Sorts the likeliest first, and among equals the lowest id.
  [[nodiscard]] std::pair<int, std::size_t> rank_key(std::size_t token) const {
    return {-scores_[token], token};
  }

  [[nodiscard]] std::pair<int, std::size_t> last_of_top_k() const {
    if (options_.top_k == 0 || options_.top_k >= scores_.size()) return {INT32_MAX, 0};
    std::vector<std::pair<int, std::size_t>> keys(scores_.size());
    for (std::size_t c = 0; c < keys.size(); ++c) keys[c] = rank_key(c);
    const auto last = keys.begin() + static_cast<std::ptrdiff_t>(options_.top_k - 1);
    std::ranges::nth_element(keys, last);
    return *last;
  }

  sample_options options_;
  int penalty_;
  std::int64_t run_penalty_;  // Q16
  std::array<std::uint32_t, longest_unit> latest_ = {UINT32_MAX, UINT32_MAX, UINT32_MAX,
                                                     UINT32_MAX};
  /// For each unit's length, the latest tokens in a row that equal the one so far before them.
  std::array<std::size_t, longest_unit> matches_{};
  std::deque<std::uint32_t> recent_;
  std::vector<std::uint32_t> presence_;
  std::vector<int> scores_;
  std::vector<std::uint64_t> running_;
  std::vector<std::uint32_t> terms_;
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
