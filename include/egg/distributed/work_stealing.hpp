// Work stealing between two neighbouring ranks. Cores change speed from one moment to the next, so
// shards that are fixed before a step never end together. Both ranks therefore work toward their
// common border. One that runs low asks the other for members not yet begun, with their states.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>

#include "egg/distributed/collectives.hpp"
#include "egg/distributed/shards.hpp"
#include "egg/runtime/batch_store.hpp"

namespace egg::detail::inline EGG_TARGET {

/// What a team shares out.
struct workload {
  /// One step. It is called again for steps that are replayed.
  std::function<void(reducer&)> step;
  /// These two are as in `batch_store`.
  std::function<state_buffer&()> states;
  std::function<void(member_range)> set_shard;
};

/// A rank's members in a step, and how long it has spent on them.
struct scored_shard {
  const std::function<void(member_range)>* scorer;
  member_range members;
  seconds busy{};

  void score(member_range some) {
    const auto start = steady_clock::now();
    (*scorer)(some);
    busy += steady_clock::now() - start;
  }
};

class work_stealing {
 public:
  struct terms {
    std::size_t partner;  ///< its place, next to this rank's
    pace own;
    std::size_t unit;  ///< members move in multiples of this: the larger of the ranks' units
    std::size_t threads;
    std::size_t state_size;
  };

  work_stealing(membership& ranks, const workload& work, const terms& agreed,
                const scored_shard& shard)
      : ranks_(&ranks),
        work_(&work),
        terms_(agreed),
        is_lower_(ranks.place() < agreed.partner),
        done_(shard),
        left_(shard.members.count),
        ask_at_(std::max(shard.members.count / 4, 2 * least_batch())) {}

  /// Scores the shard. Returns once each rank has asked with nothing left, and been given nothing.
  scored_shard run() {
    while (!is_refused_ || !has_refused_) {
      if (!asked_ && !is_refused_ && left_ <= ask_at_) ask();
      if (left_ == 0) {
        read(ranks_->receive(terms_.partner));
      } else if (const std::optional<payload> in = ranks_->try_receive(terms_.partner)) {
        read(*in);
      } else {
        score_batch();
      }
    }
    return done_;
  }

 private:
  struct header {
    std::uint64_t is_request;
    std::uint64_t members;  ///< those that the asker has left, or those whose states follow
    double cost;            ///< the asker's seconds for a member

    [[nodiscard]] double time_left() const { return static_cast<double>(members) * cost; }
  };

  [[nodiscard]] std::size_t least_batch() const { return terms_.own.unit * terms_.threads; }

  /// This rank's seconds for a member: in this step if it has scored any, or else in earlier ones.
  [[nodiscard]] double cost() const {
    const std::size_t scored = round_up(done_.members.count - left_, terms_.own.unit);
    if (scored > 0) return done_.busy.count() / static_cast<double>(scored);
    return 1e-9 * static_cast<double>(terms_.own.cost) / static_cast<double>(terms_.own.unit);
  }

  /// Batches shrink, so that near the end a request never waits long.
  void score_batch() {
    const std::size_t count = std::min(left_, round_up(left_ / 8 + 1, least_batch()));
    const member_range shard = done_.members;
    done_.score({is_lower_ ? shard.end() - left_ : shard.first + left_ - count, count});
    left_ -= count;
  }

  void ask() {
    asked_ = header{1, left_, cost()};
    ranks_->send(terms_.partner, payload_of(*asked_));
  }

  void read(std::span<const std::byte> in) {
    const auto said = value_of<header>(take_front(in, sizeof(header)));
    if (said.is_request != 0) {
      answer(said);
      return;
    }
    require_well_formed(asked_ && in.size() == said.members * terms_.state_size);
    is_refused_ = said.members == 0 && asked_.value_or(header{}).members == 0;
    asked_.reset();
    left_ += said.members;
    ask_at_ = left_ / 2;
    if (said.members == 0) return;
    state_buffer& states = work_->states();
    const auto* given = reinterpret_cast<const std::int8_t*>(in.data());
    states.insert(is_lower_ ? states.end() : states.begin(), given, given + in.size());
    move_border(done_.members.count + said.members);
  }

  void answer(const header& request) {
    const std::size_t count = members_to_give(request);
    has_refused_ = count == 0 && request.members == 0;
    payload out = payload_of(header{0, count, 0});
    if (count > 0) {
      state_buffer& states = work_->states();
      const auto size = static_cast<std::ptrdiff_t>(count * terms_.state_size);
      const auto first = is_lower_ ? states.end() - size : states.begin();
      append(out, std::span(first, first + size));
      states.erase(first, first + size);
      left_ -= count;
      move_border(done_.members.count - count);
    }
    ranks_->send(terms_.partner, std::move(out));
  }

  /// Gives whole units for as long as the asker would finish the last one sooner than this rank.
  [[nodiscard]] std::size_t members_to_give(const header& request) const {
    // Where two requests cross, both ranks see both, and only the one with more to do may give.
    if (left_ == 0 || (asked_ && asked_->time_left() <= request.time_left())) return 0;
    const auto unit = static_cast<double>(terms_.unit);
    const double lead = (static_cast<double>(left_) + unit) * cost() - request.time_left();
    const double units = std::clamp(lead / (unit * (cost() + request.cost) + 1e-9), 0.0, 1e9);
    const std::size_t fitting = most_bytes_at_once / (terms_.state_size + 1) / terms_.unit;
    return std::min(std::min(static_cast<std::size_t>(units), fitting) * terms_.unit, left_);
  }

  void move_border(std::size_t count) {
    done_.members = {is_lower_ ? done_.members.first : done_.members.end() - count, count};
    work_->set_shard(done_.members);
  }

  membership* ranks_;
  const workload* work_;
  terms terms_;
  bool is_lower_;
  scored_shard done_;
  std::size_t left_;  // how many members are not yet scored; they lie next to the border
  std::size_t ask_at_;
  std::optional<header> asked_;  // until it is answered
  bool is_refused_ = false;
  bool has_refused_ = false;
};

}  // namespace egg::detail::inline EGG_TARGET
