// Which ranks are present, and how this rank waits for them. Every wait is polled against a
// deadline, and ends early in one of three ways:
//
// - A rank has died. The others revoke, agree and shrink, as ULFM prescribes, and try again.
// - The deadline has passed. Every rank that can sends a heartbeat to all, to name the silent ones.
// - Another rank has sent the error that ends the team.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/distributed/transport.hpp"
#include "egg/distributed/wire.hpp"

namespace egg::detail::inline EGG_TARGET {

using steady_clock = std::chrono::steady_clock;
using seconds = std::chrono::duration<double>;

/// Thrown when a wait has timed out on any rank. Only `session` catches it.
struct deadline_passed {};

/// Thrown on a rank that wakes to find that the others have excluded it.
class dismissal : public error {
 public:
  dismissal() : error("this rank was silent for too long, and the others went on without it") {}
};

/// An error that every rank finds at once, so its report does not name the rank that makes it.
class shared_error : public error {
 public:
  using error::error;
};

class membership {
 public:
  /// `link` is null for a process that runs alone.
  membership(std::unique_ptr<transport> link, seconds timeout)
      : link_(std::move(link)),
        self_(link_ ? link_->rank() : 0),
        members_(link_ ? link_->size() : 1),
        hosts_(members_.size()),
        heard_(members_.size()),
        timeout_(timeout) {
    std::iota(members_.begin(), members_.end(), 0);
  }

  /// A rank keeps its original number. Its *place* is its index among the ranks that are present.
  [[nodiscard]] std::size_t rank() const { return self_; }
  [[nodiscard]] std::size_t place() const {
    return static_cast<std::size_t>(std::ranges::lower_bound(members_, self_) - members_.begin());
  }
  [[nodiscard]] std::size_t size() const { return members_.size(); }
  [[nodiscard]] std::size_t first_size() const { return hosts_.size(); }
  [[nodiscard]] std::span<const std::size_t> members() const { return members_; }
  /// How many times the ranks have regrouped.
  [[nodiscard]] std::uint64_t generation() const { return generation_; }
  /// The bytes that this rank has contributed to collectives, or sent to another rank.
  [[nodiscard]] std::uint64_t bytes_sent() const { return bytes_sent_; }
  /// A line for each rank that has died or fallen silent.
  [[nodiscard]] const std::vector<std::string>& lost_ranks() const { return lost_ranks_; }
  /// Whether a rank that was excluded may still be running.
  [[nodiscard]] bool has_stragglers() {
    return link_ && size() + link_->dead().size() < first_size();
  }

  void set_host(std::size_t rank, std::string host) { hosts_[rank] = std::move(host); }
  [[nodiscard]] const std::string& host_of(std::size_t rank) const { return hosts_[rank]; }
  [[nodiscard]] std::string name_of(std::size_t rank) const {
    return "rank " + std::to_string(rank) + (hosts_[rank].empty() ? "" : " on " + hosts_[rank]);
  }

  /// All ranks' bytes end to end. `sizes` has each rank's count, by place.
  payload concatenate(payload own, std::span<const int> sizes) {
    if (size() == 1) return own;
    bytes_sent_ += own.size();
    link_->start_all_gather(std::move(own), sizes);
    return await_result(true);
  }

  /// The elementwise sum of all ranks' arrays of signed integers, each `width` bytes wide.
  payload sum(payload terms, std::size_t width) {
    if (size() == 1) return terms;
    bytes_sent_ += terms.size();
    link_->start_sum(std::move(terms), width);
    return await_result(true);
  }

  void send(std::size_t place, payload bytes) {
    bytes_sent_ += bytes.size();
    link_->send(channel::data, {place, std::move(bytes)});
  }

  /// Polls a few times, since MPI may need one call to notice a message and another to fetch it.
  std::optional<payload> try_receive(std::size_t place) {
    for (int poll = 0; poll < 3; ++poll) {
      if (auto in = link_->receive(channel::data, place)) return std::move(in->bytes);
    }
    return std::nullopt;
  }

  payload receive(std::size_t place) {
    std::optional<payload> got;
    await(true, [&] { return (got = try_receive(place)).has_value(); });
    return std::move(got).value_or(payload{});
  }

  /// Waits until this rank's messages have left, so that none is held up while it computes.
  void finish_sending() {
    if (size() > 1) await(true, [&] { return !link_->is_busy(channel::data); });
  }

  /// Runs `work` on every rank, and again after each death, until all agree that it has finished.
  void complete(const std::function<void()>& work) {
    for (;; regroup(link_->shrink(), "has died")) {
      bool has_finished = true;
      try {
        work();
      } catch (const disruption&) {
        has_finished = false;
        link_->revoke();
      }
      if (size() == 1) return;
      link_->start_agreement(has_finished);
      if (value_of<int>(await_result(false)) != 0) return;
    }
  }

  /// After `deadline_passed`, regroups as the ranks that send a heartbeat in time. If the network
  /// has split, each side does so, but only one has a quorum: most of the ranks, or half of them
  /// with the first.
  void exclude_silent() {
    const std::vector<std::size_t> awake =
        tell_and_listen(notice::heartbeat, std::clamp(timeout_ / 4, seconds(1), seconds(10)));
    has_quorum_ = 2 * awake.size() + (awake.front() == members_.front() ? 1 : 0) > size();
    std::vector<std::size_t> silent = members_;
    std::erase_if(silent,
                  [&](std::size_t rank) { return contains(awake, rank) || contains(dead_, rank); });
    for (const std::size_t rank : silent) tell(rank, notice::dismissal);
    silence_ = "the ranks waited for each other too long: raise rank-timeout";
    if (!silent.empty()) {
      const std::string more = " and " + std::to_string(silent.size() - 1) + " more were";
      silence_ = name_of(silent.front()) + (silent.size() == 1 ? " was" : more) +
                 " silent for too long: check the hosts and the network, or raise rank-timeout";
    }
    require_working();
    link_->keep_only(awake);
    regroup(awake, "was silent for too long");
  }

  /// Why the team must end, once `exclude_silent` has run.
  [[nodiscard]] const std::string& silence() const { return silence_; }

  /// Throws unless this rank may write the run's files. One that has stalled may have been
  /// excluded meanwhile, and one without a quorum may have a rival.
  void require_present() {
    for (int poll = 0; link_ && poll < 16; ++poll) read_notices();
    if (is_dismissed_) throw dismissal();
    require(has_quorum_, "too few ranks answer to rule out a split network");
  }

  /// Records the error that ends the team, unless there has been one already.
  void fail(const std::exception& cause) {
    if (failure_ != notice::none) return;
    const bool is_usage = dynamic_cast<const option_error*>(&cause) != nullptr;
    failure_ = is_usage ? notice::usage_failure : notice::failure;
    failure_text_ =
        dynamic_cast<const std::bad_alloc*>(&cause) != nullptr ? out_of_memory : cause.what();
    if (self_ != 0 && dynamic_cast<const shared_error*>(&cause) == nullptr)
      failure_text_ = name_of(self_) + ": " + failure_text_;
    if (!silence_.empty() && failure_text_ != silence_)
      failure_text_ = silence_ + "; then " + failure_text_;
  }

  /// Throws the error that has ended the team, if one has.
  void require_working() const {
    if (is_dismissed_) throw dismissal();
    if (failure_ == notice::usage_failure) throw option_error(failure_text_);
    if (failure_ == notice::failure) throw error(failure_text_);
  }

  /// Sends the recorded error to all ranks, and excludes those that do not then send one too.
  void share_failure() {
    if (size() > 1) regroup(tell_and_listen(failure_, timeout_), "was silent for too long");
  }

  [[nodiscard]] bool is_dismissed() const { return is_dismissed_; }
  [[nodiscard]] const std::string& failure_text() const { return failure_text_; }
  [[nodiscard]] bool is_usage_failure() const { return failure_ == notice::usage_failure; }

 private:
  /// The first byte of a message on the control channel. A failure's text follows it.
  enum class notice : std::uint8_t { none, dismissal, heartbeat, failure, usage_failure };

  static bool contains(const std::vector<std::size_t>& ranks, std::size_t rank) {
    return std::ranges::find(ranks, rank) != ranks.end();
  }

  void tell(std::size_t rank, notice what) {
    link_->send(channel::control, {rank, payload_of(static_cast<char>(what) + failure_text_)});
  }

  void read_notices() {
    while (const std::optional<message> in = link_->receive(channel::control, std::nullopt)) {
      if (!contains(members_, in->peer)) continue;
      std::span<const std::byte> bytes = in->bytes;
      const auto what = value_of<notice>(take_front(bytes, 1));
      heard_[in->peer] = std::max(heard_[in->peer], what);
      is_dismissed_ = is_dismissed_ || what == notice::dismissal;
      is_overdue_ = is_overdue_ || what == notice::heartbeat;
      if (what < notice::failure || failure_ != notice::none) continue;
      failure_ = what;
      failure_text_ = value_of<std::string>(bytes);
    }
  }

  /// Sends a heartbeat or a failure to all ranks, and returns those that do likewise in time.
  std::vector<std::size_t> tell_and_listen(notice what, seconds limit) {
    for (const std::size_t rank : members_) {
      if (rank != self_) tell(rank, what);
    }
    const auto has_answered = [&](std::size_t rank) {
      return rank == self_ || heard_[rank] >= std::min(what, notice::failure);
    };
    const auto is_settled = [&](std::size_t rank) {
      return has_answered(rank) || contains(dead_, rank);
    };
    poll_until(limit, [&] {
      return is_dismissed_ ||
             (std::ranges::all_of(members_, is_settled) && !link_->is_busy(channel::control));
    });
    std::vector<std::size_t> answered = members_;
    std::erase_if(answered, std::not_fn(has_answered));
    return answered;
  }

  /// Whether `done()` held within the limit. It spins at first and then sleeps, ever longer, so
  /// that ranks may outnumber cores. Data moves only while it is polled, so a transfer restarts the
  /// spin. A long gap between two polls counts as a short one, or a job that was suspended as a
  /// whole would time out as it woke.
  bool poll_until(seconds limit, const std::function<bool()>& done) {
    constexpr seconds spin(1e-3);
    constexpr seconds longest_sleep(1e-3);
    constexpr seconds longest_gap(0.25);
    seconds waited{};
    for (auto start = steady_clock::now(), last = start; !done();) {
      if (waited >= limit) return false;
      const auto now = steady_clock::now();
      waited += std::min<seconds>(now - std::exchange(last, now), longest_gap);
      const bool is_busy = link_->is_busy(channel::data);
      if (now - start < spin) continue;
      std::this_thread::sleep_for(std::min<seconds>((now - start) / 64, longest_sleep));
      if (is_busy) start = now;
      dead_ = link_->dead();
      read_notices();
    }
    return true;
  }

  void await(bool ends_at_death, const std::function<bool()>& done) {
    const auto is_member = [&](std::size_t rank) { return contains(members_, rank); };
    const bool is_done = poll_until(timeout_, [&] {
      if (done()) return true;
      require_working();
      if (is_overdue_ && silence_.empty()) throw deadline_passed{};
      if (ends_at_death && std::ranges::any_of(dead_, is_member)) throw disruption{};
      return false;
    });
    if (is_done) return;
    if (silence_.empty()) throw deadline_passed{};
    throw shared_error("the other ranks timed out too");
  }

  payload await_result(bool ends_at_death) {
    std::optional<payload> got;
    await(ends_at_death, [&] { return (got = link_->result()).has_value(); });
    return std::move(got).value_or(payload{});
  }

  void regroup(std::vector<std::size_t> present, const std::string& fate) {
    for (const std::size_t rank : members_) {
      if (contains(present, rank)) continue;
      lost_ranks_.push_back(name_of(rank) + " " + (contains(dead_, rank) ? "has died" : fate));
    }
    members_ = std::move(present);
    ++generation_;
  }

  std::unique_ptr<transport> link_;
  std::size_t self_;
  std::vector<std::size_t> members_;  // ascending
  std::vector<std::string> hosts_;    // by rank
  std::vector<notice> heard_;         // the gravest notice from each rank
  std::vector<std::size_t> dead_;
  std::vector<std::string> lost_ranks_;
  seconds timeout_;
  std::uint64_t generation_ = 0;
  std::uint64_t bytes_sent_ = 0;
  std::string silence_;
  std::string failure_text_;
  notice failure_ = notice::none;
  bool is_overdue_ = false;  // another rank's deadline has passed
  bool has_quorum_ = true;
  bool is_dismissed_ = false;
};

}  // namespace egg::detail::inline EGG_TARGET
