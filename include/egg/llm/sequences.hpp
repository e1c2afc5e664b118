// Many sequences that advance a token at a time, and compute once whatever they have in common: the
// start that all prompts share, each prompt, and the unperturbed lower layers of members whose
// tokens have been the same so far.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "egg/llm/network.hpp"

namespace egg::detail::inline EGG_TARGET {

using token_list = std::vector<std::uint32_t>;

/// A prompt, which is not empty, and the members that continue it. They are perturbed from its last
/// token on.
struct prompt_group {
  std::span<const std::uint32_t> tokens;
  std::size_t first_member = unperturbed;
  std::size_t members = 1;
  std::uint64_t seed = 0;  ///< of its first pair's draws
  /// Has all its tokens but the last, and perhaps more, so that they need not be read again.
  const sequence_cache* cache = nullptr;
};

/// Takes the row at which a sequence reaches an output matrix, in its read number `step`.
using sequence_observer = std::function<void(std::size_t sequence, std::size_t step,
                                             const observed_rows& rows, std::size_t row)>;

/// What stays the same while sequences advance.
struct decoding_setup {
  llm_network* network;
  std::size_t first_layer = 0;  ///< in which members differ, and are observed
  std::span<const low_rank_term> terms{};
  sequence_observer observe{};
  std::function<void()> poll{};
};

/// Reads into empty caches. The start that all have in common, before any wanted token, is read
/// once.
inline void read_with_shared_start(const decoding_setup& setup, std::span<sequence_input> inputs) {
  if (inputs.empty()) return;
  std::span<const std::uint32_t> common = inputs.front().tokens;
  for (const sequence_input& input : inputs) {
    const auto unwanted = input.tokens.first(input.tokens.size() - input.wanted);
    common = {common.begin(), std::ranges::mismatch(common, unwanted).in1};
  }
  const pass_options pass{.terms = setup.terms, .poll = setup.poll};
  sequence_cache start = setup.network->empty_cache();
  const sequence_input shared{&start, common};
  setup.network->forward({&shared, 1}, pass);
  for (sequence_input& input : inputs) {
    *input.cache = start;
    input.tokens = input.tokens.subspan(common.size());
  }
  setup.network->forward(inputs, pass);
}

/// A copy goes on by itself.
class member_sequences {
 public:
  static constexpr std::uint32_t ended = UINT32_MAX;

  /// Sequences are numbered from `first`, group after group. The setup must outlive it.
  member_sequences(const decoding_setup& setup, std::span<const prompt_group> groups,
                   std::size_t first)
      : setup_(&setup) {
    std::vector<sequence_input> inputs;
    branches_.reserve(groups.size());
    for (const prompt_group& group : groups) {
      const std::size_t before = group.tokens.size() - 1;
      branches_.push_back({group.cache != nullptr ? *group.cache : setup.network->empty_cache(),
                           group.tokens.back(), before + 1});
      sequence_cache& cache = branches_.back().cache;
      cache.truncate(before);
      if (group.cache == nullptr) inputs.push_back({&cache, group.tokens.first(before)});
    }
    read_with_shared_start(setup, inputs);
    for (std::size_t g = 0; g < groups.size(); ++g) {
      for (std::size_t m = 0; m < groups[g].members; ++m) {
        const bool is_perturbed = groups[g].first_member != unperturbed;
        live_.push_back({branches_[g].cache, g, first + live_.size(),
                         is_perturbed ? groups[g].first_member + m : unperturbed,
                         groups[g].seed + m / 2});
      }
    }
  }

  /// Those that have not ended.
  [[nodiscard]] std::size_t size() const { return live_.size(); }
  [[nodiscard]] std::size_t number(std::size_t i) const { return live_[i].number; }
  [[nodiscard]] std::uint64_t seed(std::size_t i) const { return live_[i].seed; }
  /// Its tokens, with the one that `read` takes.
  [[nodiscard]] std::size_t length(std::size_t i) const {
    return branches_[live_[i].branch].length;
  }

  /// Reads each one's latest token, and gives its last state. `step` is for the observer.
  matrix_view<const float> read(std::size_t step) {
    llm_network& network = *setup_->network;
    const std::size_t width = network.config().width;
    const bool has_lower = setup_->first_layer > 0;
    std::vector<sequence_input> inputs;
    if (has_lower) {
      lower_states_.resize(branches_.size() * width);
      for (branch& each : branches_)
        inputs.push_back(
            {&each.cache, {&each.token, 1}, {}, 1, &lower_states_[inputs.size() * width]});
      network.forward(inputs, {.end_layer = setup_->first_layer, .poll = setup_->poll});
      inputs.clear();
    }
    states_.resize(size() * width);
    for (sequence& each : live_) {
      inputs.push_back({&each.cache,
                        {&branches_[each.branch].token, 1},
                        has_lower ? &lower_states_[each.branch * width] : nullptr,
                        1,
                        &states_[inputs.size() * width],
                        each.member});
    }
    pass_options pass{
        .first_layer = setup_->first_layer, .terms = setup_->terms, .poll = setup_->poll};
    if (setup_->observe) {
      pass.observe = [&](const observed_rows& rows) {
        for (std::size_t row = 0; row < rows.inputs.rows(); ++row)
          setup_->observe(number(rows.first + row), step, rows, row);
      };
    }
    network.forward(inputs, pass);
    return {states_.data(), size(), width};
  }

  /// Gives each its next token, or drops it for `ended`.
  void extend(std::span<const std::uint32_t> tokens) {
    std::vector<branch> grown;
    std::vector<std::vector<std::size_t>> children(branches_.size());
    std::vector<sequence> kept;
    for (std::size_t i = 0; i < size(); ++i) {
      if (tokens[i] == ended) continue;
      branch& parent = branches_[live_[i].branch];
      std::vector<std::size_t>& own = children[live_[i].branch];
      auto same =
          std::ranges::find_if(own, [&](std::size_t b) { return grown[b].token == tokens[i]; });
      if (same == own.end()) {
        sequence_cache cache = own.empty() ? std::move(parent.cache) : grown[own.front()].cache;
        same = own.insert(same, grown.size());
        grown.push_back({std::move(cache), tokens[i], parent.length + 1});
      }
      kept.push_back(std::move(live_[i]));
      kept.back().branch = *same;
    }
    branches_ = std::move(grown);
    live_ = std::move(kept);
  }

 private:
  /// The lower layers of the members that have the same tokens.
  struct branch {
    sequence_cache cache;
    std::uint32_t token;
    std::size_t length;
  };

  struct sequence {
    sequence_cache cache;
    std::size_t branch;
    std::size_t number;
    std::size_t member;
    std::uint64_t seed;
  };

  const decoding_setup* setup_;
  std::vector<branch> branches_;
  std::vector<sequence> live_;
  aligned_buffer<float> lower_states_;
  aligned_buffer<float> states_;
};

/// The most that sequences which run together keep in their caches, unless one group needs more.
inline constexpr std::size_t wave_cache_bytes = std::size_t{384} << 20;

inline std::size_t cache_bytes_of(const llm_network& network, const prompt_group& group,
                                  std::size_t added_tokens) {
  const std::size_t own = ceil_div(min(added_tokens, network.config().context), page_positions);
  return (ceil_div(group.tokens.size(), page_positions) + group.members * own) *
         network.page_bytes();
}

inline std::size_t members_of(std::span<const prompt_group> groups) {
  std::size_t count = 0;
  for (const prompt_group& group : groups) count += group.members;
  return count;
}

/// How many of the first groups may each grow by `added_tokens` together.
inline std::size_t wave_size(const llm_network& network, std::span<const prompt_group> groups,
                             std::size_t added_tokens) {
  std::size_t count = 0;
  for (std::size_t bytes = 0; count < groups.size(); ++count) {
    bytes += cache_bytes_of(network, groups[count], added_tokens);
    if (count > 0 && bytes > wave_cache_bytes) break;
  }
  return count;
}

/// Calls `run(sequences)` for each wave of the groups.
template <class Run>
void for_each_wave(const decoding_setup& setup, std::span<const prompt_group> groups,
                   std::size_t added_tokens, const Run& run) {
  for (std::size_t first = 0; !groups.empty();) {
    const std::size_t count = wave_size(*setup.network, groups, added_tokens);
    member_sequences sequences(setup, groups.first(count), first);
    run(sequences);
    first += members_of(groups.first(count));
    groups = groups.subspan(count);
  }
}

}  // namespace egg::detail::inline EGG_TARGET
