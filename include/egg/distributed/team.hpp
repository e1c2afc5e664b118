#pragma once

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

/// A roster, and operations that all of its ranks finish or none does.
class session {
 public:
  session(std::unique_ptr<transport> link, seconds timeout) : ranks(std::move(link), timeout) {}

  /// Runs `work` on every rank, and again after each regrouping, until it has run through on all.
  /// A barrier ends it, so if any rank has gone on, the rest have only that barrier left to skip.
  void reliably(const std::function<void()>& work, seconds patience = seconds::max()) {
    if (ranks.first_size() == 1) {
      work();
      return;
    }
    ranks.require_working();
    ++operation_;
    try {
      for (int false_alarms = 0; !attempt(work);) {
        const std::size_t before = ranks.size();
        const std::size_t awaited = ranks.awaited();
        if (ranks.regroup(operation_, patience) > operation_) return;
        if (ranks.size() < before || ++false_alarms < most_false_alarms) continue;
        throw shared_error("the wait for " + ranks.name_of(awaited) +
                           " nears the timeout again and again: raise rank-timeout");
      }
    } catch (const std::exception& cause) {
      ranks.fail(cause);
      throw;
    }
  }

  /// By place. A rank may have gone since, so this is for values that say whose they are, or where
  /// that does not matter.
  template <class T>
  std::vector<T> gather(const T& own) {
    std::vector<T> all;
    reliably([&] { all = gather_values(ranks, own); });
    return all;
  }

  /// Runs `work` on the first rank, and on the next if that one is lost meanwhile.
  std::string from_leader(const std::function<std::string()>& work) {
    std::string result;
    reliably([&] { result = gather_values(ranks, ranks.place() == 0 ? work() : "").front(); });
    return result;
  }

  void require_same(const fingerprint_fields& own, const std::string& advice) {
    reliably([&] { compare(ranks, own, advice); });
  }

  /// The first operation. Its messages must keep their form, since it compares versions.
  void meet(const std::string& host) {
    reliably([&] {
      const std::vector<std::string> hosts = gather_values(ranks, host);
      for (std::size_t place = 0; place < hosts.size(); ++place) {
        ranks.set_host(ranks.members()[place], printable(hosts[place], false));
      }
      compare(ranks, {{"egg version", EGG_VERSION}}, "run the same version on every rank");
    });
  }

  /// The last operation, which keeps a rank here while another may still need a roll call. One that
  /// has got through it answers no more, so the wait for answers is short.
  void part() {
    reliably([] {}, seconds(5));
  }

  membership ranks;

 private:
  /// Roll calls in one operation that everybody answers, each of which starts its work again.
  static constexpr int most_false_alarms = 4;

  bool attempt(const std::function<void()>& work) {
    try {
      work();
      barrier(ranks);
      return true;
    } catch (const disruption&) {
      return false;
    }
  }

  std::uint64_t operation_ = 0;
};

struct team_access;

}  // namespace detail::inline EGG_TARGET

/// The ranks that work on one run; by default, this process alone. Copies are the same team. All
/// ranks make the same calls on it and on what uses it, in the same order, each from one thread.
class team {
 public:
  EGG_PER_TARGET team() : session_(std::make_shared<detail::session>(nullptr, detail::seconds{})) {}

  /// It keeps its number when others are lost.
  [[nodiscard]] EGG_PER_TARGET std::size_t rank() const { return session_->ranks.rank(); }
  /// The ranks that are still present.
  [[nodiscard]] EGG_PER_TARGET std::size_t size() const { return session_->ranks.size(); }
  /// Whether this is the first of them, which is the one to print and write.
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

  /// They have yet to `meet`.
  static team over(std::unique_ptr<transport> link, seconds timeout) {
    return team(std::make_shared<session>(std::move(link), timeout));
  }
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
