// The calls that a team makes on MPI, as an interface. It keeps mpi.h out of the trainer, and lets
// tests run ranks as threads that fail on demand.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

using payload = std::vector<std::byte>;

/// Thrown when a rank's death interrupts communication. It is no `std::exception`, so that only
/// the recovery code catches it.
struct disruption {};

enum class channel : std::uint8_t {
  data,    ///< among the present ranks, addressed by place; a death disrupts it
  control  ///< among all ranks, addressed by original rank; it outlasts deaths
};

struct message {
  std::size_t peer = 0;  ///< the destination or the source
  payload bytes{};
};

/// Only `shrink` and `keep_only` block. A transport owns the buffers of unfinished operations, so
/// a caller may stop waiting for one at any time.
class transport {
 public:
  virtual ~transport() = default;

  /// This rank's number, and the number of ranks, when the job started.
  [[nodiscard]] virtual std::size_t rank() const = 0;
  [[nodiscard]] virtual std::size_t size() const = 0;

  /// Starts to concatenate all ranks' bytes, whose `sizes` are given by place.
  virtual void start_all_gather(payload own, std::span<const int> sizes) = 0;
  /// Starts to add all ranks' arrays of signed integers, which are 2, 4 or 8 bytes wide.
  virtual void start_sum(payload terms, std::size_t width) = 0;
  /// Starts the AND of the living ranks' flags. All get the same `int`, even if ranks die.
  virtual void start_agreement(bool flag) = 0;
  /// The result of the collective that was started last, once it has finished.
  [[nodiscard]] virtual std::optional<payload> result() = 0;

  /// Messages to one peer on one channel arrive in order.
  virtual void send(channel way, message out) = 0;
  /// The next whole message from `peer`, or from any rank if none is given. Until a message that
  /// has begun to arrive is whole, the channel must not be asked for another peer's.
  [[nodiscard]] virtual std::optional<message> receive(channel way,
                                                       std::optional<std::size_t> peer) = 0;
  /// Whether messages or sums are in transit, and need polling to move.
  [[nodiscard]] virtual bool is_busy(channel way) = 0;

  /// The ranks that are known to have died.
  [[nodiscard]] virtual std::vector<std::size_t> dead() = 0;
  /// Disrupts the data channel and the collectives, except agreement, on every rank.
  virtual void revoke() = 0;
  /// Replaces the data channel with one of the living ranks, and returns those. All must call it.
  virtual std::vector<std::size_t> shrink() = 0;
  /// Replaces the data channel with one of just these ranks. All of them must give the same list.
  virtual void keep_only(std::span<const std::size_t> ranks) = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
