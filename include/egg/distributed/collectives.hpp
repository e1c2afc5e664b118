// What all ranks do together. With N ranks, the gather and each half of the sum take ⌈log₂ N⌉
// rounds, in which a rank sends each of N − 1 parts once.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/distributed/membership.hpp"
#include "egg/distributed/wire.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// No rank returns before all have called.
inline void barrier(membership& ranks) {
  const std::size_t size = ranks.size();
  for (std::size_t gap = 1; gap < size; gap *= 2) {
    ranks.send((ranks.place() + size - gap) % size, {});
    require_well_formed(ranks.receive((ranks.place() + gap) % size).empty());
  }
  ranks.settle();
}

inline void append_part(payload& out, const payload& part) {
  const auto size = static_cast<std::uint32_t>(part.size());
  append(out, std::span(&size, 1));
  append(out, std::span(part));
}

inline std::span<const std::byte> take_part(std::span<const std::byte>& in) {
  return take_front(in, value_of<std::uint32_t>(take_front(in, sizeof(std::uint32_t))));
}

/// Every rank's bytes, by place. A rank holds its own and those of the next ranks, and doubles
/// that run in each round.
inline std::vector<payload> all_gather(membership& ranks, payload own) {
  const std::size_t size = ranks.size();
  const std::size_t place = ranks.place();
  std::vector<payload> parts(size);
  parts[place] = std::move(own);
  for (std::size_t gap = 1; gap < size; gap *= 2) {
    const std::size_t count = std::min(gap, size - gap);
    payload out;
    for (std::size_t i = 0; i < count; ++i) append_part(out, parts[(place + i) % size]);
    ranks.send((place + size - gap) % size, std::move(out));
    const payload received = ranks.receive((place + gap) % size);
    std::span<const std::byte> in = received;
    for (std::size_t i = 0; i < count; ++i) append(parts[(place + gap + i) % size], take_part(in));
  }
  ranks.settle();
  return parts;
}

template <class T>
std::vector<T> gather_values(membership& ranks, const T& own) {
  std::vector<T> values;
  for (const payload& part : all_gather(ranks, payload_of(own)))
    values.push_back(value_of<T>(part));
  return values;
}

/// So that no message nears MPI's limit of 2 GiB.
inline constexpr std::size_t most_sums_at_once = std::size_t{1} << 23;
inline constexpr std::size_t most_bytes_at_once = std::size_t{1} << 26;

/// The sums are cut into a part for each place. A round either `adds` parts to those of the rank
/// that is `gap` places ahead, or copies totals to the one that is as far behind.
inline void pass_parts(membership& ranks, std::span<std::int64_t> sums, std::size_t gap,
                       bool adds) {
  const std::size_t size = ranks.size();
  const std::size_t place = ranks.place();
  const auto part = [&](std::size_t index) {
    const std::size_t first = index % size * sums.size() / size;
    return sums.subspan(first, (index % size + 1) * sums.size() / size - first);
  };
  const std::size_t count = std::min(gap, size - gap);
  const std::size_t ahead = (place + gap) % size;
  const std::size_t behind = (place + size - gap) % size;
  payload out;
  out.reserve(5 * count * (sums.size() / size + 1));
  for (std::size_t i = 0; i < count; ++i) pack_sums(out, part((adds ? ahead : place) + i));
  ranks.send(adds ? ahead : behind, std::move(out));
  const payload received = ranks.receive(adds ? behind : ahead);
  std::span<const std::byte> in = received;
  for (std::size_t i = 0; i < count; ++i) unpack_sums(in, part((adds ? place : ahead) + i), adds);
  require_well_formed(in.empty());
}

/// Each rank's sums become the totals over all ranks. Each totals one part, by the gather's rounds
/// run backwards, and the totals then spread as in the gather.
inline void all_reduce(membership& ranks, std::span<std::int64_t> all) {
  const std::size_t size = ranks.size();
  for (std::size_t done = 0; size > 1 && done < all.size(); done += most_sums_at_once) {
    const auto sums = all.subspan(done, std::min(most_sums_at_once, all.size() - done));
    for (std::size_t gap = std::bit_floor(size - 1); gap > 0; gap /= 2)
      pass_parts(ranks, sums, gap, true);
    for (std::size_t gap = 1; gap < size; gap *= 2) pass_parts(ranks, sums, gap, false);
    ranks.settle();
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

/// Gives this rank a piece for each of its `wanted` placements, in order. `sources` cover every
/// member once, and each of this rank's lies within one of its `held` pieces.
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
  ranks.settle();
  return pieces;
}

}  // namespace egg::detail::inline EGG_TARGET
