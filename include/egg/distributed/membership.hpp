// Which ranks are present, and how they agree on that when one dies or falls silent.
//
// Every message carries a *generation*. A rank that misses another starts a roll call: it sends its
// *view*, the ranks that it still counts, to all of them under the next generation, and waits for
// theirs. It drops whoever does not answer, and whoever any answer leaves out. If every answer
// equals its own view, the generation stands; otherwise it calls the roll again. Views only shrink,
// so this ends. Messages of older generations are thrown away, and with them the work in hand.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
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

/// A roll call is due. It is no `std::exception`, since only the roster's user should catch it.
struct disruption {};

/// The others have gone on without this rank.
class dismissal : public error {
 public:
  dismissal() : error("this rank was silent for too long, and the others went on without it") {}
};

/// One that every rank finds at once, so that it matters not which of them tells it.
class shared_error : public error {
 public:
  using error::error;
};

class membership {
 public:
  membership(std::unique_ptr<transport> link, seconds timeout)
      : link_(std::move(link)),
        self_(link_ ? link_->rank() : 0),
        members_(link_ ? link_->size() : 1),
        hosts_(members_.size()),
        inboxes_(members_.size()),
        timeout_(timeout) {
    std::iota(members_.begin(), members_.end(), 0);
  }

  /// Ranks keep their first numbers. A *place* counts those that are present.
  [[nodiscard]] std::size_t rank() const { return self_; }
  [[nodiscard]] std::size_t place() const { return place_of(self_); }
  [[nodiscard]] std::size_t size() const { return members_.size(); }
  [[nodiscard]] std::size_t first_size() const { return hosts_.size(); }
  [[nodiscard]] std::span<const std::size_t> members() const { return members_; }
  [[nodiscard]] std::uint64_t generation() const { return generation_; }
  [[nodiscard]] std::uint64_t bytes_sent() const { return bytes_sent_; }
  /// The rank that this one last waited for.
  [[nodiscard]] std::size_t awaited() const { return awaited_; }
  /// A line for each rank that has gone.
  [[nodiscard]] const std::vector<std::string>& lost_ranks() const { return lost_ranks_; }
  /// Whether a rank that was dropped may still be running.
  [[nodiscard]] bool has_stragglers() {
    return link_ && size() + link_->dead().size() < first_size();
  }

  void set_host(std::size_t rank, std::string host) { hosts_[rank] = std::move(host); }
  [[nodiscard]] const std::string& host_of(std::size_t rank) const { return hosts_[rank]; }
  [[nodiscard]] std::string name_of(std::size_t rank) const {
    return "rank " + std::to_string(rank) + (hosts_[rank].empty() ? "" : " on " + hosts_[rank]);
  }

  void send(std::size_t place, payload bytes) {
    post(members_[place], data, std::move(bytes));
    unsettled_.push_back(members_[place]);
  }

  /// This and `settle` throw `disruption`, or another rank's error.
  payload receive(std::size_t place) {
    std::optional<payload> got;
    await(members_[place], [&] { return (got = take(members_[place], data)).has_value(); });
    return std::move(got).value_or(payload{});
  }

  /// It never waits. A message may need one poll to be noticed, and another to be fetched.
  std::optional<payload> try_receive(std::size_t place) {
    for (int poll = 0; poll < 3; ++poll) sort_mail();
    return take(members_[place], data);
  }

  /// Waits until what was sent has left, so that it does not sit here while this rank computes.
  void settle() {
    for (const std::size_t peer : std::exchange(unsettled_, {})) {
      await(peer, [&] { return !link_->is_busy(peer); });
    }
  }

  /// After a `disruption`. Each rank gives the number of the operation that it is in, and gets the
  /// highest. A rank has until the timeout to answer, or `patience` if that is less.
  std::uint64_t regroup(std::uint64_t call, seconds patience) {
    unsettled_.clear();
    waited_ = std::max(waited_, timeout_ - patience);
    for (;; waited_ = timeout_ - std::min(timeout_, patience)) {
      require(++generation_ < largest_tag / kinds, "the ranks have regrouped too often: resume");
      std::vector<std::uint64_t> view(members_.begin(), members_.end());
      view.push_back(call);
      if (call_roll(view, call)) return call;
    }
  }

  /// Ends the other ranks too, with this error, unless one of them had one first.
  void fail(const std::exception& cause) {
    if (has_told_failure_ || dynamic_cast<const dismissal*>(&cause) != nullptr) return;
    has_told_failure_ = true;
    if (failure_.empty()) {
      const bool is_named = self_ != 0 && dynamic_cast<const shared_error*>(&cause) == nullptr;
      failure_ = is_named ? name_of(self_) + ": " : "";
      failure_ +=
          dynamic_cast<const std::bad_alloc*>(&cause) != nullptr ? out_of_memory : cause.what();
      is_usage_ = dynamic_cast<const option_error*>(&cause) != nullptr;
    }
    for (const std::size_t peer : others()) {
      post(peer, is_usage_ ? usage_failure : failure, payload_of(failure_));
    }
  }

  /// Throws what has ended the team, if anything has.
  void require_working() const {
    if (is_dismissed_) throw dismissal();
    if (failure_.empty()) return;
    if (is_usage_) throw option_error(failure_);
    throw error(failure_);
  }

  /// Before a rank writes what outlasts it: one that has stalled may have been replaced meanwhile.
  void require_present() {
    for (int poll = 0; link_ && poll < 16; ++poll) sort_mail();
    if (is_dismissed_) throw dismissal();
  }

  [[nodiscard]] bool is_dismissed() const { return is_dismissed_; }
  [[nodiscard]] const std::string& failure_text() const { return failure_; }
  [[nodiscard]] bool is_usage_failure() const { return is_usage_; }

  /// After `fail`: waits until the others have failed too, and drops those that do not.
  void await_failures() {
    waited_ = {};
    std::vector<std::size_t> absent;
    for (const std::size_t peer : others()) {
      const auto has_failed = [&] {
        return std::ranges::any_of(inboxes_[peer],
                                   [](const message& in) { return is_failure(in); });
      };
      wait(peer, timeout_,
           [&] { return (has_failed() && !link_->is_busy(peer)) || is_dead(peer); });
      if (!has_failed()) absent.push_back(peer);
    }
    for (const std::size_t peer : absent) drop(peer);
  }

 private:
  enum kind : std::uint8_t { data, roll, dismiss, failure, usage_failure };
  static constexpr int kinds = 8;

  static bool is_failure(const message& in) { return in.tag % kinds >= failure; }

  [[nodiscard]] std::size_t place_of(std::size_t rank) const {
    return static_cast<std::size_t>(std::ranges::lower_bound(members_, rank) - members_.begin());
  }
  [[nodiscard]] bool is_member(std::size_t rank) const {
    return std::ranges::binary_search(members_, rank);
  }
  [[nodiscard]] bool is_dead(std::size_t rank) const {
    return std::ranges::count(dead_, rank) != 0;
  }
  [[nodiscard]] std::vector<std::size_t> others() const {
    std::vector<std::size_t> rest = members_;
    std::erase(rest, self_);
    return rest;
  }
  [[nodiscard]] int tag_of(kind what) const { return static_cast<int>(generation_) * kinds + what; }

  void post(std::size_t peer, kind what, payload bytes) {
    bytes_sent_ += bytes.size();
    link_->send({peer, tag_of(what), std::move(bytes)});
  }

  void sort_mail() {
    while (std::optional<message> in = link_->poll()) {
      if (!is_member(in->peer)) continue;
      if (in->tag % kinds == dismiss) is_dismissed_ = true;
      if (in->tag % kinds == roll) called_ = std::max(called_, in->tag);
      if (is_failure(*in) && failure_.empty()) {
        failure_ = value_of<std::string>(in->bytes);
        is_usage_ = in->tag % kinds == usage_failure;
      }
      inboxes_[in->peer].push_back(std::move(*in));
    }
  }

  std::optional<payload> take(std::size_t peer, kind what) {
    std::deque<message>& inbox = inboxes_[peer];
    const auto is_stale = [&](const message& in) {
      return in.tag < tag_of(data) && !is_failure(in);
    };
    while (!inbox.empty() && is_stale(inbox.front())) inbox.pop_front();
    if (inbox.empty() || inbox.front().tag != tag_of(what)) return std::nullopt;
    payload bytes = std::move(inbox.front().bytes);
    inbox.pop_front();
    return bytes;
  }

  /// Until `done()`, or until `waited_` reaches the limit. It spins at first and then sleeps, ever
  /// longer, so that ranks may outnumber cores; a yield would cost a whole time slice on a busy
  /// one. A long gap between two polls counts as a short one, or a job that was suspended as a
  /// whole would lose ranks as it woke.
  template <class Done>
  bool wait(std::size_t peer, seconds limit, const Done& done) {
    constexpr seconds spin(1e-3);
    constexpr seconds shortest_sleep(1e-6);
    constexpr seconds longest_sleep(1e-3);
    constexpr seconds longest_gap(0.25);
    const auto start = steady_clock::now();
    for (auto last = start;;) {
      sort_mail();
      if (done()) return true;
      if (waited_ >= limit) return false;
      const auto now = steady_clock::now();
      waited_ += std::min<seconds>(now - std::exchange(last, now), longest_gap);
      if (now - start < spin) continue;
      dead_ = link_->dead();
      const seconds pause = link_->is_busy(peer) ? shortest_sleep : (now - start) / 64;
      std::this_thread::sleep_for(std::min(pause, longest_sleep));
    }
  }

  /// The end of the timeout is left for the roll call, which finds out who is silent.
  template <class Done>
  void await(std::size_t peer, const Done& done) {
    waited_ = {};
    awaited_ = peer;
    const bool is_done = wait(peer, timeout_ - std::min(timeout_ / 4, seconds(1)), [&] {
      if (done()) return true;
      require_working();
      if (called_ > tag_of(roll) ||
          std::ranges::any_of(dead_, [&](std::size_t rank) { return is_member(rank); })) {
        throw disruption{};
      }
      return false;
    });
    if (!is_done) throw disruption{};
  }

  /// Whether everyone answered with `view`, which is the members and then the operation.
  bool call_roll(const std::vector<std::uint64_t>& view, std::uint64_t& call) {
    payload own;
    append(own, std::span(view));
    for (const std::size_t peer : others()) post(peer, roll, own);
    bool is_agreed = true;
    for (const std::size_t peer : others()) {
      std::optional<payload> answer;
      wait(peer, timeout_, [&] {
        require_working();
        return !is_member(peer) || is_dead(peer) || (answer = take(peer, roll)).has_value();
      });
      if (answer == own) continue;
      is_agreed = false;
      if (answer) {
        adopt(*answer, call);
      } else if (is_member(peer)) {
        drop(peer);
      }
    }
    return is_agreed;
  }

  void adopt(const payload& answer, std::uint64_t& call) {
    std::vector<std::uint64_t> theirs(std::max<std::size_t>(answer.size() / 8, 1));
    copy_out(answer, std::span(theirs));
    call = std::max(call, theirs.back());
    theirs.pop_back();
    dead_ = link_->dead();
    for (const std::size_t peer : others()) {
      if (!std::ranges::binary_search(theirs, peer)) drop(peer);
    }
  }

  void drop(std::size_t peer) {
    lost_ranks_.push_back(name_of(peer) +
                          (is_dead(peer) ? " has died" : " was silent for too long"));
    if (!is_dead(peer)) post(peer, dismiss, {});
    std::erase(members_, peer);
    inboxes_[peer].clear();
  }

  std::unique_ptr<transport> link_;  // null for a rank alone
  std::size_t self_;
  std::vector<std::size_t> members_;  // ascending
  std::vector<std::string> hosts_;
  std::vector<std::deque<message>> inboxes_;
  std::vector<std::size_t> unsettled_;
  std::vector<std::size_t> dead_;
  std::vector<std::string> lost_ranks_;
  seconds timeout_;
  seconds waited_{};
  std::size_t awaited_ = 0;
  std::uint64_t generation_ = 0;
  int called_ = 0;  // the highest tag of a roll call that has arrived
  std::uint64_t bytes_sent_ = 0;
  std::string failure_;
  bool is_usage_ = false;
  bool has_told_failure_ = false;
  bool is_dismissed_ = false;
};

}  // namespace egg::detail::inline EGG_TARGET
