// Ranks as threads, over a model of MPI with ULFM. A rank's calls on it are counted, and the rank
// can be made to die or fall silent at any of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "egg/distributed/launcher.hpp"

namespace egg::test {

class threaded_ranks {
 public:
  enum class mishap : std::uint8_t { death, silence };
  struct fault {
    std::size_t at_call;  ///< counting the rank's collectives and data messages from 0
    mishap kind = mishap::death;
    /// The rank fails within that call, if it is a collective, and only rank 0 gets the result.
    /// An agreement still reaches all the living if the rank dies, as ULFM promises.
    bool is_midway = false;
  };

  explicit threaded_ranks(std::size_t size) : statuses(size), calls(size), notices_(size) {}

  void run(const rank_main& body) {
    const team_options options = {timeout, [&](const std::string& text) {
                                    const std::scoped_lock guard(lock_);
                                    reports.push_back(text);
                                  }};
    std::vector<std::thread> threads;
    threads.reserve(statuses.size());
    for (std::size_t rank = 0; rank < statuses.size(); ++rank) {
      threads.emplace_back([&, rank] {
        const team ranks = detail::team_access::over(std::make_unique<link>(*this, rank),
                                                     detail::seconds(timeout));
        try {
          statuses[rank] = detail::run_rank(ranks, "host" + std::to_string(rank), options, body);
        } catch (const stopped&) {
          statuses[rank].reset();
        }
      });
    }
    for (std::thread& each : threads) each.join();
  }

  /// From now on nothing passes between these ranks and the rest.
  void split_off(std::set<std::size_t> ranks) {
    const std::scoped_lock guard(lock_);
    split_off_ = std::move(ranks);
  }

  double timeout = 200;
  std::map<std::size_t, fault> faults;
  std::vector<std::optional<int>> statuses;  ///< none for a rank that met its fault
  std::vector<std::size_t> calls;
  std::vector<std::string> reports;

 private:
  using payload = detail::payload;
  using rank_list = std::vector<std::size_t>;
  struct stopped {};

  struct collective {
    std::map<std::size_t, payload> parts;  // by rank
    bool reaches_all = true;
  };

  struct communicator {
    rank_list members;
    bool is_revoked = false;
    std::map<std::pair<bool, std::size_t>, collective> collectives;  // agreements count apart
    std::map<std::pair<std::size_t, std::size_t>, std::deque<payload>>
        mail;                            // by source and target
    std::optional<rank_list> survivors;  // as the first rank to shrink it found them
  };

  class link final : public detail::transport {
   public:
    link(threaded_ranks& all, std::size_t rank) : all_(&all), rank_(rank) {
      rank_list everyone(all.statuses.size());
      std::iota(everyone.begin(), everyone.end(), 0);
      join(everyone);
    }

    [[nodiscard]] std::size_t rank() const override { return rank_; }
    [[nodiscard]] std::size_t size() const override { return all_->statuses.size(); }
    [[nodiscard]] bool is_busy(detail::channel /*way*/) override { return false; }

    void start_all_gather(payload own, std::span<const int> /*sizes*/) override {
      start(std::move(own), false,
            [](payload& all, const payload& part) { detail::append(all, std::span(part)); });
    }

    /// The sums wrap around, as they would if a width were too narrow.
    void start_sum(payload terms, std::size_t width) override {
      start(std::move(terms), false, [width](payload& sums, const payload& part) {
        sums.resize(part.size());
        for (std::size_t i = 0, total = 0; i < part.size(); ++i) {
          total = (i % width == 0 ? 0 : total >> 8) + std::to_integer<std::size_t>(sums[i]) +
                  std::to_integer<std::size_t>(part[i]);
          sums[i] = static_cast<std::byte>(total);
        }
      });
    }

    void start_agreement(bool flag) override {
      start(detail::payload_of(flag ? 1 : 0), true, [](payload& all, const payload& part) {
        if (all.empty() || detail::value_of<int>(part) == 0) all = part;
      });
    }

    [[nodiscard]] std::optional<payload> result() override {
      std::this_thread::yield();
      const std::scoped_lock guard(all_->lock_);
      if (comm_->is_revoked && !is_agreeing_) throw detail::disruption{};
      if (!pending_->reaches_all && rank_ != 0) return std::nullopt;
      payload combined;
      for (const std::size_t member : comm_->members) {
        if (pending_->parts.contains(member) && reaches(member)) {
          combine_(combined, pending_->parts[member]);
        } else if (!is_agreeing_ || !all_->dead_.contains(member)) {
          return std::nullopt;
        }
      }
      return combined;
    }

    void send(detail::channel way, detail::message out) override {
      const std::scoped_lock guard(all_->lock_);
      if (way == detail::channel::control) {
        if (reaches(out.peer)) all_->notices_[out.peer].push_back({rank_, std::move(out.bytes)});
        return;
      }
      if (const fault* due = count_call()) stop(*due);
      const std::size_t target = comm_->members[out.peer];
      if (reaches(target)) comm_->mail[{rank_, target}].push_back(std::move(out.bytes));
    }

    [[nodiscard]] std::optional<detail::message> receive(detail::channel way,
                                                         std::optional<std::size_t> peer) override {
      const std::scoped_lock guard(all_->lock_);
      if (way == detail::channel::control) return take_first(all_->notices_[rank_]);
      if (comm_->is_revoked) throw detail::disruption{};
      const std::size_t place = peer.value_or(0);
      std::optional<payload> bytes = take_first(comm_->mail[{comm_->members[place], rank_}]);
      if (!bytes) return std::nullopt;
      return detail::message{place, std::move(*bytes)};
    }

    [[nodiscard]] rank_list dead() override {
      const std::scoped_lock guard(all_->lock_);
      return {all_->dead_.begin(), all_->dead_.end()};
    }

    void revoke() override {
      const std::scoped_lock guard(all_->lock_);
      comm_->is_revoked = true;
    }

    rank_list shrink() override {
      std::unique_lock guard(all_->lock_);
      rank_list living = comm_->members;
      std::erase_if(living, [&](std::size_t member) { return all_->dead_.contains(member); });
      comm_->survivors = living = comm_->survivors.value_or(living);
      guard.unlock();
      join(living);
      return living;
    }

    void keep_only(std::span<const std::size_t> ranks) override {
      join({ranks.begin(), ranks.end()});
    }

   private:
    using combiner = std::function<void(payload&, const payload&)>;

    template <class T>
    static std::optional<T> take_first(std::deque<T>& queue) {
      if (queue.empty()) return std::nullopt;
      T first = std::move(queue.front());
      queue.pop_front();
      return first;
    }

    [[nodiscard]] bool reaches(std::size_t other) const {
      return all_->split_off_.contains(other) == all_->split_off_.contains(rank_);
    }

    void join(const rank_list& members) {
      const std::scoped_lock guard(all_->lock_);
      comm_ = &all_->communicators_[{generation_++, members}];
      if (comm_->members.empty()) comm_->members = members;
      started_ = {};
    }

    /// The fault that is due at this call, if any.
    const fault* count_call() {
      const auto found = all_->faults.find(rank_);
      const std::size_t call = all_->calls[rank_]++;
      return found != all_->faults.end() && found->second.at_call == call ? &found->second
                                                                          : nullptr;
    }

    [[noreturn]] void stop(const fault& due) {
      if (due.kind == mishap::death) all_->dead_.insert(rank_);
      throw stopped{};
    }

    void start(payload own, bool is_agreement, combiner combine) {
      const std::scoped_lock guard(all_->lock_);
      const fault* due = count_call();
      if (due != nullptr && !due->is_midway) stop(*due);
      is_agreeing_ = is_agreement;
      combine_ = std::move(combine);
      pending_ = &comm_->collectives[{is_agreement, started_[is_agreement]++}];
      pending_->parts[rank_] = std::move(own);
      if (due == nullptr) return;
      pending_->reaches_all = is_agreement && due->kind == mishap::death;
      stop(*due);
    }

    threaded_ranks* all_;
    std::size_t rank_;
    std::size_t generation_ = 0;
    communicator* comm_ = nullptr;
    std::map<bool, std::size_t> started_;
    collective* pending_ = nullptr;
    bool is_agreeing_ = false;
    combiner combine_;
  };

  std::mutex lock_;
  std::map<std::pair<std::size_t, rank_list>, communicator> communicators_;  // by generation
  std::vector<std::deque<detail::message>> notices_;
  std::set<std::size_t> dead_;
  std::set<std::size_t> split_off_;
};

}  // namespace egg::test
