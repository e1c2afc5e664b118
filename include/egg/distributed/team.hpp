#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "egg/core/config.hpp"
#include "egg/core/error.hpp"
#include "egg/distributed/collectives.hpp"
#include "egg/distributed/fingerprint.hpp"
#include "egg/distributed/membership.hpp"
#include "egg/io/printable.hpp"

namespace egg {

namespace detail::inline EGG_TARGET {

/// Thrown on all ranks that still answer, in the first operation after the one in which a wait
/// timed out. They are then in step, so a caller may catch it, save the run, and throw it again.
class silence_error : public shared_error {
 public:
  using shared_error::shared_error;
};

/// A membership, and operations that either all of its ranks finish or none does.
class session {
 public:
  session(std::unique_ptr<transport> link, seconds timeout) : ranks(std::move(link), timeout) {}

  /// Runs `work` on every rank, and again whenever ranks are lost, until all have finished it.
  void reliably(const std::function<void()>& work) {
    if (ranks.first_size() == 1) {
      work();
      return;
    }
    ranks.require_working();
    if (++operation_ == ending_operation_) throw silence_error(ranks.silence());
    try {
      complete(work);
    } catch (const std::exception& cause) {
      ranks.fail(cause);
      throw;
    }
  }

  /// Every rank's value, by place. Places change when a rank is lost, so a value must say whose it
  /// is if that matters.
  template <class T>
  std::vector<T> gather(const T& own) {
    std::vector<T> all;
    reliably([&] { all = gather_values(ranks, own); });
    return all;
  }

  /// Gives all ranks the result of `work` on the first rank, or on the next if the first is lost.
  std::string from_leader(const std::function<std::string()>& work) {
    std::string result;
    reliably([&] { result = gather_values(ranks, ranks.place() == 0 ? work() : "").front(); });
    return result;
  }

  void require_same(const fingerprint_fields& own, const std::string& advice) {
    reliably([&] { compare(ranks, own, advice); });
  }

  /// Exchanges host names and compares versions. It is a team's first operation, and must use the
  /// same collectives in every version.
  void meet(const std::string& host) {
    reliably([&] {
      const std::vector<std::string> hosts = gather_values(ranks, host);
      for (std::size_t place = 0; place < hosts.size(); ++place) {
        ranks.set_host(ranks.members()[place], printable(hosts[place], false));
      }
      compare(ranks, {{"egg version", EGG_VERSION}}, "run the same version on every rank");
    });
  }

  /// A team's last operation, which keeps every rank here while another may need it to recover.
  void part() {
    reliably([] {});
  }

  membership ranks;

 private:
  /// A rank that fell silent during an agreement may have let only some ranks go on to the next
  /// operation. In that case all have finished this one's work, and the rest just follow.
  void complete_without_silent(const std::function<void()>& work) {
    ranks.exclude_silent();
    std::uint64_t newest = 0;
    ranks.complete([&] { newest = std::ranges::max(gather_values(ranks, operation_)); });
    ending_operation_ = newest + 1;
    if (newest == operation_) ranks.complete(work);
  }

  /// Callers catch only standard exceptions, so an interruption of the recovery itself becomes one.
  void complete(const std::function<void()>& work) {
    constexpr const char* cause = "the ranks could not regroup: resume from the last checkpoint";
    try {
      try {
        ranks.complete(work);
      } catch (const deadline_passed&) {
        complete_without_silent(work);
      }
    } catch (const deadline_passed&) {
      throw shared_error(cause);
    } catch (const disruption&) {
      throw shared_error(cause);
    }
  }

  std::uint64_t operation_ = 0;         // counts from 1
  std::uint64_t ending_operation_ = 0;  // the one that throws `silence_error`
};

struct team_access;

}  // namespace detail::inline EGG_TARGET

/// The ranks that work on one run; by default, this process alone. Copies are the same team. All
/// ranks make the same calls on it and on what uses it, in the same order, each from one thread.
class team {
 public:
  EGG_PER_TARGET team() : session_(std::make_shared<detail::session>(nullptr, detail::seconds{})) {}

  /// This rank's number, which it keeps when others are lost.
  [[nodiscard]] EGG_PER_TARGET std::size_t rank() const { return session_->ranks.rank(); }
  /// The number of ranks that are still present.
  [[nodiscard]] EGG_PER_TARGET std::size_t size() const { return session_->ranks.size(); }
  /// Whether this is the first rank that is present, which is the one to print and write.
  [[nodiscard]] EGG_PER_TARGET bool leads() const { return session_->ranks.place() == 0; }
  /// A line for each rank that has died or fallen silent.
  [[nodiscard]] EGG_PER_TARGET const std::vector<std::string>& lost_ranks() const {
    return session_->ranks.lost_ranks();
  }

  /// A value from each rank, in their order, so that all can take one decision.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  [[nodiscard]] EGG_PER_TARGET std::vector<T> gather(const T& own) const {
    return session_->gather(own);
  }

  EGG_COPYABLE(team);

 private:
  friend detail::team_access;
  EGG_PER_TARGET explicit team(std::shared_ptr<detail::session> session)
      : session_(std::move(session)) {}

  std::shared_ptr<detail::session> session_;
};

namespace detail::inline EGG_TARGET {

struct team_access {
  static session& of(const team& ranks) { return *ranks.session_; }

  /// A team over `link`. Its first operation must be `session::meet`.
  static team over(std::unique_ptr<transport> link, seconds timeout) {
    return team(std::make_shared<session>(std::move(link), timeout));
  }
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
