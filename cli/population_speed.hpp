// How fast many sequences decode together, for `egg llm compare`. This is a tuner's worst case:
// every layer is perturbed, and no two members have the same tokens, so they share only the prompt.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cli/llm_requests.hpp"
#include "egg/io/stopwatch.hpp"
#include "egg/llm.hpp"

namespace egg::cli {

/// Seconds, for each run.
struct population_times {
  std::size_t sequences = 0;
  std::vector<double> plain{};
  std::vector<double> perturbed{};
};

/// The values change no time, and are small enough to leave the model sound.
inline std::vector<detail::low_rank_term> terms_for_timing(const detail::llm_network& network,
                                                           std::size_t pairs) {
  const std::size_t width = network.config().width;
  std::vector<detail::low_rank_term> terms;
  for (std::size_t matrix = 0; matrix < 2 * network.config().layers; ++matrix) {
    const detail::packed_linear& layer = network.weights().output_matrix(matrix);
    detail::low_rank_term& term = terms.emplace_back(
        network.engine(), layer, std::vector(detail::change_rank * layer.inputs, 1e-3F));
    term.set_gains(network.engine(), std::vector(width * detail::change_rank, 1e-3F));
    term.noise_a.assign(pairs * width, 1e-3F);
    term.noise_b.assign(pairs * detail::change_rank, 1);
  }
  return terms;
}

inline double decoding_seconds(const detail::decoding_setup& setup,
                               const detail::prompt_group& group, std::size_t length) {
  detail::llm_network& network = *setup.network;
  detail::member_sequences live(setup, {&group, 1}, 0);
  detail::token_list next(group.members);
  for (std::size_t m = 0; m < next.size(); ++m)
    next[m] = static_cast<std::uint32_t>(m % network.config().vocabulary);
  live.read(0);
  return detail::seconds_taken([&] {
    for (std::size_t step = 1; step <= length; ++step) {
      live.extend(next);
      detail::for_each_logit_row(
          network, live.read(step),
          [&](std::size_t m, std::span<const float> logits, std::size_t /*worker*/) {
            next[m] = detail::likeliest(network, logits);
          });
    }
  });
}

inline population_times time_population(const pretrained_model& model,
                                        const compare_request& request,
                                        std::span<const std::uint32_t> prompt) {
  detail::llm_network& network = detail::pretrained_access::network(model);
  const std::size_t count = request.sequences;
  const auto terms = terms_for_timing(network, detail::ceil_div(count, 2));
  population_times times{count};
  // The first run only brings in the cache's pages.
  decoding_seconds({&network}, {prompt, detail::unperturbed, count}, request.length);
  for (std::size_t round = 0; round < request.runs; ++round) {
    times.plain.push_back(
        decoding_seconds({&network}, {prompt, detail::unperturbed, count}, request.length));
    times.perturbed.push_back(
        decoding_seconds({&network, 0, terms}, {prompt, 0, count}, request.length));
  }
  return times;
}

}  // namespace egg::cli
