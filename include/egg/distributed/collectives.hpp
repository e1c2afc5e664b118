// Typed gathers and sums over MPI's collectives, and the transfer of members' states.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/distributed/membership.hpp"
#include "egg/distributed/wire.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Returns on no rank before all have called it.
inline void barrier(membership& ranks) { ranks.sum(payload(4), 4); }

template <class T>
std::vector<T> gather_values(membership& ranks, const T& own);

/// Every rank's bytes, by place. Their lengths may differ.
inline std::vector<payload> all_gather(membership& ranks, payload own) {
  const std::vector<int> sizes = gather_values(ranks, static_cast<int>(own.size()));
  const payload all = ranks.concatenate(std::move(own), sizes);
  std::span<const std::byte> in = all;
  std::vector<payload> parts(sizes.size());
  for (std::size_t place = 0; place < sizes.size(); ++place)
    append(parts[place], take_front(in, static_cast<std::size_t>(sizes[place])));
  return parts;
}

/// Every rank's value, by place: a string, or anything that can be copied as bytes.
template <class T>
std::vector<T> gather_values(membership& ranks, const T& own) {
  std::vector<T> values;
  values.reserve(ranks.size());
  if constexpr (std::is_same_v<T, std::string>) {
    for (const payload& part : all_gather(ranks, payload_of(own)))
      values.push_back(value_of<T>(part));
  } else {
    const payload all =
        ranks.concatenate(payload_of(own), std::vector<int>(ranks.size(), sizeof(T)));
    for (std::span<const std::byte> in = all; !in.empty();)
      values.push_back(value_of<T>(take_front(in, sizeof(T))));
  }
  return values;
}

/// These keep every buffer far below MPI's limit of 2 GiB.
inline constexpr std::size_t most_sums_at_once = std::size_t{1} << 23;
inline constexpr std::size_t most_bytes_at_once = std::size_t{1} << 26;

/// `all_reduce` chooses one integer width for each run of this many sums.
inline constexpr std::size_t sums_per_run = 512;

/// Replaces each of `runs` by its sum over all ranks, which must fit a `Narrow`.
template <class Narrow>
void sum_as(membership& ranks, const std::vector<std::span<std::int64_t>>& runs) {
  if (runs.empty()) return;
  std::array<Narrow, sums_per_run> narrowed{};
  payload terms;
  terms.reserve(runs.size() * sizeof(narrowed));
  for (const std::span<std::int64_t> run : runs) {
    for (std::size_t i = 0; i < run.size(); ++i) narrowed[i] = static_cast<Narrow>(run[i]);
    append(terms, std::span(narrowed).first(run.size()));
  }
  const payload totals = ranks.sum(std::move(terms), sizeof(Narrow));
  std::span<const std::byte> in = totals;
  for (const std::span<std::int64_t> run : runs) {
    copy_out(take_front(in, run.size() * sizeof(Narrow)), std::span(narrowed).first(run.size()));
    std::copy_n(narrowed.begin(), run.size(), run.begin());
  }
}

/// Replaces each rank's values by their exact sums over all ranks. The ranks first add up each
/// run's largest magnitudes, which bounds every partial sum. The run then travels in 2, 4 or 8
/// bytes a value, or not at all if it is zero everywhere.
inline void all_reduce(membership& ranks, std::span<std::int64_t> all) {
  for (std::size_t done = 0; ranks.size() > 1 && done < all.size(); done += most_sums_at_once) {
    const auto sums = all.subspan(done, std::min(most_sums_at_once, all.size() - done));
    std::vector<std::span<std::int64_t>> runs;
    payload peaks;
    for (std::size_t first = 0; first < sums.size(); first += sums_per_run) {
      runs.push_back(sums.subspan(first, std::min(sums_per_run, sums.size() - first)));
      // A peak is capped where it alone calls for 8 bytes, so that the bound cannot overflow.
      constexpr std::int64_t cap = std::int64_t{1} << 31;
      const auto [least, most] = std::ranges::minmax(runs.back());
      const std::int64_t peak = std::max(-std::max(least, -cap), std::min(most, cap));
      append(peaks, std::span(&peak, 1));
    }
    std::vector<std::int64_t> bounds(runs.size());
    copy_out(ranks.sum(std::move(peaks), sizeof(std::int64_t)), std::span(bounds));
    const auto runs_within = [&](std::int64_t above, std::int64_t most) {
      std::vector<std::span<std::int64_t>> chosen;
      for (std::size_t i = 0; i < runs.size(); ++i) {
        if (above < bounds[i] && bounds[i] <= most) chosen.push_back(runs[i]);
      }
      return chosen;
    };
    sum_as<std::int16_t>(ranks, runs_within(0, INT16_MAX));
    sum_as<std::int32_t>(ranks, runs_within(INT16_MAX, INT32_MAX));
    sum_as<std::int64_t>(ranks, runs_within(INT32_MAX, INT64_MAX));
  }
}

/// Some members, and the place of a rank that has or wants their states.
struct placement {
  std::size_t place = 0;
  member_range members;
};

struct state_piece {
  member_range members;
  aligned_buffer<std::int8_t> states{};
};

struct state_span {
  member_range members;
  std::span<const std::int8_t> states;
};

inline member_range overlap(member_range one, member_range other) {
  const std::size_t first = std::max(one.first, other.first);
  return {first, std::max(first, std::min(one.end(), other.end())) - first};
}

/// Copies members' states from the ranks in `sources` to those in `wanted`, and returns a piece for
/// each of this rank's `wanted` placements. `sources` must cover every member once, and each of
/// this rank's must lie within one of its `held` spans.
inline std::vector<state_piece> move_states(membership& ranks, std::span<const placement> sources,
                                            std::span<const placement> wanted,
                                            std::span<const state_span> held,
                                            std::size_t state_size) {
  const std::size_t place = ranks.place();
  const auto bytes_of = [&](auto& piece, member_range some) {
    return std::span(piece.states)
        .subspan((some.first - piece.members.first) * state_size, some.count * state_size);
  };
  const auto own = [&](member_range some) {
    const auto piece = std::ranges::find_if(
        held, [&](const state_span& each) { return overlap(each.members, some) == some; });
    require_well_formed(piece != held.end());
    return bytes_of(*piece, some);
  };
  const auto in_messages = [](auto bytes, const auto& handle) {
    for (std::size_t done = 0; done < bytes.size(); done += most_bytes_at_once) {
      handle(bytes.subspan(done, std::min(most_bytes_at_once, bytes.size() - done)));
    }
  };
  std::vector<placement> offered(sources.begin(), sources.end());
  std::erase_if(offered, [&](const placement& each) { return each.place != place; });
  for (const placement& to : wanted) {
    for (const placement& from : offered) {
      const member_range some = overlap(from.members, to.members);
      if (to.place == place || some.count == 0) continue;
      in_messages(std::as_bytes(own(some)), [&](std::span<const std::byte> bytes) {
        ranks.send(to.place, {bytes.begin(), bytes.end()});
      });
    }
  }
  std::vector<state_piece> pieces;
  for (const placement& to : wanted) {
    if (to.place != place) continue;
    state_piece& piece = pieces.emplace_back(state_piece{to.members});
    piece.states.resize(to.members.count * state_size);
    for (const placement& from : sources) {
      const member_range some = overlap(from.members, to.members);
      if (some.count == 0) continue;
      if (from.place == place) {
        std::ranges::copy(own(some), bytes_of(piece, some).begin());
        continue;
      }
      in_messages(bytes_of(piece, some), [&](std::span<std::int8_t> bytes) {
        copy_out(ranks.receive(from.place), bytes);
      });
    }
  }
  ranks.finish_sending();
  return pieces;
}

}  // namespace egg::detail::inline EGG_TARGET
