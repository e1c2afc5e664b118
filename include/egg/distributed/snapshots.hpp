// Copies of a run in memory, to which a team rolls back when it loses a rank. Every rank keeps the
// optimiser's arrays, and several ranks keep each shard's states.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/distributed/collectives.hpp"
#include "egg/es/optimizer.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Gives any members' states as they were when a run started or was resumed.
using first_states = std::function<aligned_buffer<std::int8_t>(member_range)>;

class snapshots {
 public:
  /// Takes the first snapshot, which needs no other rank, since `origin` gives all states.
  snapshots(const optimizer& search, std::size_t state_size, first_states origin)
      : state_size_(state_size) {
    kept_.push_back(copy_of(search, 0));
    kept_.back().origin = std::move(origin);
  }

  /// Takes a new snapshot. The previous one is kept until every rank has this one.
  void take(membership& ranks, const optimizer& search, std::span<const placement> shards,
            const state_span& own) {
    const std::size_t size = ranks.size();
    const std::size_t shard_bytes = search.options().population * state_size_ / size + 1;
    const std::size_t copies =
        std::min(size, std::clamp<std::size_t>(copy_budget / shard_bytes, 2, most_copies));
    // Neighbours are often on one host, and fail together, so the copies are spread out.
    std::vector<placement> keepers;
    for (const placement& shard : shards) {
      for (std::size_t copy = 0; copy < copies; ++copy) {
        keepers.push_back({(shard.place + copy * size / copies) % size, shard.members});
      }
    }
    snapshot next = copy_of(search, kept_.back().number + 1);
    next.pieces = move_states(ranks, shards, keepers, {&own, 1}, state_size_);
    kept_.push_back(std::move(next));
    barrier(ranks);
    kept_.pop_front();
  }

  /// Sets the optimiser to the newest snapshot that all have, and gives this rank's shard of it.
  state_piece restore(membership& ranks, optimizer& search, std::span<const placement> shards) {
    const std::uint64_t newest = std::ranges::min(gather_values(ranks, kept_.back().number));
    std::erase_if(kept_, [&](const snapshot& each) { return each.number > newest; });
    barrier(ranks);  // or the next regrouping could find that some have only an older one
    std::erase_if(kept_, [&](const snapshot& each) { return each.number < newest; });
    const snapshot& chosen = kept_.front();
    std::vector<state_view> arrays = search.state_views();
    for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i].bytes = chosen.arrays[i];
    search.set_state(chosen.step, arrays);

    const member_range own = shards[ranks.place()].members;
    if (state_size_ == 0) return {own};
    if (chosen.origin) return {own, chosen.origin(own)};
    const std::vector<placement> sources = find_keepers(ranks, chosen, shards.back().members.end());
    std::vector<state_span> held;
    held.reserve(chosen.pieces.size());
    for (const state_piece& piece : chosen.pieces) held.push_back({piece.members, piece.states});
    return std::move(move_states(ranks, sources, shards, held, state_size_).front());
  }

 private:
  /// A rank keeps two shards' states, or more while they fit in this many bytes.
  static constexpr std::size_t copy_budget = std::size_t{64} << 20;
  static constexpr std::size_t most_copies = 8;

  struct snapshot {
    std::uint64_t number;
    std::uint64_t step;
    std::vector<payload> arrays{};
    std::vector<state_piece> pieces{};
    first_states origin{};
  };

  static snapshot copy_of(const optimizer& search, std::uint64_t number) {
    snapshot copy{number, search.steps()};
    for (const state_view& array : search.state_views()) {
      copy.arrays.emplace_back(array.bytes.begin(), array.bytes.end());
    }
    return copy;
  }

  /// For each shard of the snapshot, a present rank that keeps its states.
  static std::vector<placement> find_keepers(membership& ranks, const snapshot& chosen,
                                             std::size_t population) {
    payload own;
    for (const state_piece& piece : chosen.pieces) append(own, std::span(&piece.members, 1));
    const std::vector<payload> all = all_gather(ranks, std::move(own));
    std::vector<placement> held;
    for (std::size_t place = 0; place < all.size(); ++place) {
      for (std::span<const std::byte> in = all[place]; !in.empty();) {
        held.push_back({place, value_of<member_range>(take_front(in, sizeof(member_range)))});
      }
    }
    std::vector<placement> sources;
    for (std::size_t next = 0; next < population; next = sources.back().members.end()) {
      const auto keeper = std::ranges::find_if(held, [&](const placement& each) {
        return each.members.first == next && each.members.count > 0;
      });
      if (keeper == held.end()) {
        throw shared_error("every rank that held the state of member " + std::to_string(next) +
                           " is lost: resume from the last checkpoint");
      }
      sources.push_back(*keeper);
    }
    return sources;
  }

  std::size_t state_size_;
  std::deque<snapshot> kept_;  // one or two, the oldest first
};

}  // namespace egg::detail::inline EGG_TARGET
