// Ranks as threads, whose messages can be counted, and which can be made to fail at any of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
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
    std::size_t before_message;  ///< of those that the rank sends, from 0
    mishap kind = mishap::death;
  };

  explicit threaded_ranks(std::size_t size) : statuses(size), sent(size), mailboxes_(size) {}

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

  double timeout = 200;
  std::map<std::size_t, fault> faults;
  std::vector<std::optional<int>> statuses;  ///< none for a rank that met its fault
  std::vector<std::size_t> sent;             ///< messages
  std::vector<std::string> reports;

 private:
  struct stopped {};

  class link final : public detail::transport {
   public:
    link(threaded_ranks& all, std::size_t rank) : all_(&all), rank_(rank) {}

    [[nodiscard]] std::size_t rank() const override { return rank_; }
    [[nodiscard]] std::size_t size() const override { return all_->mailboxes_.size(); }
    [[nodiscard]] bool is_busy(std::size_t /*peer*/) const override { return false; }

    void send(detail::message out) override {
      const std::scoped_lock guard(all_->lock_);
      const auto due = all_->faults.find(rank_);
      if (due != all_->faults.end() && due->second.before_message == all_->sent[rank_]) {
        if (due->second.kind == mishap::death) all_->dead_.push_back(rank_);
        throw stopped{};
      }
      ++all_->sent[rank_];
      std::deque<detail::message>& mailbox = all_->mailboxes_[std::exchange(out.peer, rank_)];
      mailbox.push_back(std::move(out));
    }

    [[nodiscard]] std::optional<detail::message> poll() override {
      std::this_thread::yield();
      const std::scoped_lock guard(all_->lock_);
      std::deque<detail::message>& mailbox = all_->mailboxes_[rank_];
      if (mailbox.empty()) return std::nullopt;
      detail::message first = std::move(mailbox.front());
      mailbox.pop_front();
      return first;
    }

    [[nodiscard]] std::vector<std::size_t> dead() override {
      const std::scoped_lock guard(all_->lock_);
      return all_->dead_;
    }

   private:
    threaded_ranks* all_;
    std::size_t rank_;
  };

  std::mutex lock_;
  std::vector<std::deque<detail::message>> mailboxes_;
  std::vector<std::size_t> dead_;
};

}  // namespace egg::test
