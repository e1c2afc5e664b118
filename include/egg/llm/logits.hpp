// From a pretrained model's logits to log-probabilities and to drawn tokens, without libm.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

#include "egg/llm/network.hpp"
#include "egg/train/sampling.hpp"

namespace egg::detail::inline EGG_TARGET {

[[noreturn]] inline void refuse_logits(const llm_network& network) {
  network.file().refuse("its weights give logits that are not finite");
}

inline softmax_total softmax_of(const llm_network& network, std::span<const float> logits) {
  const auto total = network.engine().kernel<float_softmax_op>()(logits.data(), logits.size());
  if (!is_finite(total.sum)) refuse_logits(network);
  return total;
}

/// Of a number from 1 to 2²⁴, within 2 · 10⁻⁵.
inline float log_of(float value) {
  const std::int32_t bits = log2_q16(static_cast<std::uint64_t>(value * 0x1p32F)) - 32 * q16_one;
  return unfused(static_cast<float>(bits) * (std::numbers::ln2_v<float> / q16_one));
}

inline float log_probability(const llm_network& network, std::span<const float> logits,
                             std::size_t token) {
  const auto [top, sum] = softmax_of(network, logits);
  return (ordered{logits[token]} - top - log_of(sum)).value;
}

/// Calls `take(row, logits, worker)` for each state, from several threads.
template <class Take>
void for_each_logit_row(llm_network& network, const matrix_view<const float>& states,
                        const Take& take) {
  for (std::size_t first = 0; first < states.rows(); first += llm_network::logit_rows) {
    const std::size_t count = min(llm_network::logit_rows, states.rows() - first);
    const auto logits = network.logits(states.block(first, 0, count, states.cols()));
    parallel_for(network.engine().threads(), count, [&](std::size_t row, std::size_t worker) {
      take(first + row, std::span(logits.row(row), logits.cols()), worker);
    });
  }
}

/// The first of the largest.
inline std::uint32_t likeliest(const llm_network& network, std::span<const float> logits) {
  const std::size_t token = network.engine().kernel<likeliest_op>()(logits.data(), logits.size());
  if (token == logits.size()) refuse_logits(network);
  return static_cast<std::uint32_t>(token);
}

/// The token that `rank` others come before, or the last. Of equal logits the first comes first.
inline std::uint32_t token_of_rank(std::span<const float> logits, std::size_t rank) {
  std::vector<std::uint32_t> best;
  for (std::uint32_t token = 0; token < logits.size(); ++token) {
    if (best.size() > rank && !(logits[token] > logits[best.back()])) continue;
    const auto is_worse = [&](std::uint32_t other) { return logits[token] > logits[other]; };
    best.insert(std::ranges::find_if(best, is_worse), token);
    best.resize(min(best.size(), rank + 1));
  }
  return best.back();
}

/// `sampler` on floats. A model may have spare rows, which stand for no text, and are not drawn.
class logit_sampler : public sampler {
 public:
  logit_sampler(const llm_network& network, const sample_options& options, std::size_t classes)
      : sampler(options, classes, /*run_penalty=*/0),
        network_(&network),
        scores_(classes),
        is_greedy_(options.temperature == 0 && options.presence_penalty == 0) {}

  /// Scores are in sixteenths of a bit. Only the very largest logit becomes zero, so that a
  /// temperature of zero takes it.
  std::uint32_t choose(std::span<const float> logits, std::uint64_t position) {
    logits = logits.first(scores_.size());
    if (is_greedy_) return likeliest(*network_, logits);
    constexpr float per_nat = 16 * std::numbers::log2e_v<float>;
    const float top = softmax_of(*network_, logits).top;
    for (std::size_t c = 0; c < logits.size(); ++c) {
      const float below = std::min((top - logits[c]) * (2 * per_nat), 65534.0F);
      const int rounded = (static_cast<int>(below) + 1) / 2;
      scores_[c] = static_cast<std::int16_t>(-std::max(rounded, below > 0 ? 1 : 0));
    }
    return draw(scores_, position);
  }

 private:
  const llm_network* network_;
  std::vector<std::int16_t> scores_;
  bool is_greedy_;
};

}  // namespace egg::detail::inline EGG_TARGET
