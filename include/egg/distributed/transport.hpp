// All that a team asks of a network: messages between two ranks, and no call that blocks. MPI's own
// collectives can neither time out nor be given up, so they could not outlast a silent rank.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

using payload = std::vector<std::byte>;

/// The least that any MPI allows.
inline constexpr int largest_tag = 32'767;

struct message {
  std::size_t peer = 0;  ///< the rank that it goes to, or came from
  int tag = 0;
  payload bytes{};
};

class transport {
 public:
  virtual ~transport() = default;

  [[nodiscard]] virtual std::size_t rank() const = 0;
  [[nodiscard]] virtual std::size_t size() const = 0;

  /// Messages to one peer arrive in order. Those to a dead one vanish.
  virtual void send(message out) = 0;
  /// Moves all transfers along, and gives a message if one is whole.
  [[nodiscard]] virtual std::optional<message> poll() = 0;
  /// Whether a transfer to or from that peer needs more calls of `poll`.
  [[nodiscard]] virtual bool is_busy(std::size_t peer) const = 0;
  /// The ranks that are known to have died.
  [[nodiscard]] virtual std::vector<std::size_t> dead() = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
