// An optimiser's step, shared among ranks: each scores some members, and all make the same update.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/distributed/exchange.hpp"
#include "egg/distributed/shards.hpp"
#include "egg/distributed/snapshots.hpp"
#include "egg/distributed/team.hpp"
#include "egg/distributed/work_stealing.hpp"
#include "egg/es/optimizer.hpp"

namespace egg {

struct team_driver_options {
  exchange_kind exchange = exchange_kind::automatic;
  /// The least time between two snapshots, at each of which weights are compared. There is more
  /// where they would take over a hundredth of the time.
  double snapshot_seconds = 1;
};

namespace detail::inline EGG_TARGET {

/// The reducer of a team. Around each step it balances the shards, takes snapshots, and goes back
/// to one after a loss.
class driver final : public reducer {
 public:
  /// The optimiser must stay where it is, and from now on only this may change it.
  driver(optimizer& search, team ranks, const team_driver_options& options, std::size_t state_size,
         first_states origin)
      : reducer(search.options().population),
        search_(&search),
        team_(std::move(ranks)),
        session_(&team_access::of(team_)),
        options_(options),
        state_size_(state_size),
        snapshots_(search, state_size, std::move(origin)),
        choice_(options.exchange),
        epoch_(optimizer_access::of(search).store->epoch),
        parameters_(search.parameters().size()) {
    require_in_range("snapshot_seconds", options.snapshot_seconds, 0.0, 1e9);
    session_->require_same(own_fingerprint(), "start every rank alike");
  }

  void step(const workload& work) {
    at_step(search_->steps() + 1, work, [] {});
  }

  /// Calls `use` on the first rank, with all members' states, once all ranks' weights agree.
  void with_all_states(const workload& work,
                       const std::function<void(std::span<const std::int8_t>)>& use) {
    at_step(search_->steps(), work, [&] {
      compare_weights();
      const placement all = {0, {0, search_->options().population}};
      const state_span own = {shard_, work.states()};
      const std::vector<state_piece> got =
          move_states(ranks(), balancer_.shards(), {&all, 1}, {&own, 1}, state_size_);
      if (!got.empty()) use(got.front().states);
    });
  }

  /// Within an operation: this rank's part of other work, by its speed so far.
  member_range part_of(std::size_t total) {
    if (formed_ == ranks().generation()) {
      return apportion(balancer_.paces(), total)[ranks().place()].members;
    }
    const balancer guess(gather_values(ranks(), own_capacity()), 2);
    return apportion(guess.paces(), total)[ranks().place()].members;
  }

  [[nodiscard]] member_range shard() const override { return shard_; }
  [[nodiscard]] exchange_kind exchange() const {
    return choice_.sums_noise() ? exchange_kind::votes : exchange_kind::fitness;
  }
  /// By this rank, for the fitness and the gradients of the last step.
  [[nodiscard]] std::uint64_t step_bytes() const { return step_bytes_; }

  [[nodiscard]] bool is_local() const override { return false; }

  void for_each_part(const std::function<void(member_range)>& score) override {
    scored_shard own = {&score, shard_};
    const std::size_t place = ranks().place();
    if (const auto partner = balancer_.partner(place, search_->steps())) {
      const std::span<const pace> paces = balancer_.paces();
      own =
          work_stealing(ranks(), *running_,
                        {*partner, paces[place], std::max(paces[place].unit, paces[*partner].unit),
                         own_capacity().threads, state_size_},
                        own)
              .run();
    } else {
      own.score(shard_);
    }
    shard_ = own.members;
    busy_ = static_cast<std::uint64_t>(own.busy.count() * 1e9);
    scored_at_ = steady_clock::now();
    sent_before_ = ranks().bytes_sent();
  }

  step_totals sum(const step_totals& own) override {
    // A GPU has only recorded its work until its losses are read, just before this.
    const std::uint64_t scoring = busy_ + nanoseconds_since(scored_at_);
    const std::vector<report> reports = gather_values(
        ranks(), report{own.loss, own.differences, own.bytes, shard_.count, search_->steps(),
                        scoring, last_.recomputing, last_.adding_up});
    report all = {.adding_up = UINT64_MAX};
    for (std::size_t place = 0; place < reports.size(); ++place) {
      const report& each = reports[place];
      require_well_formed(each.step == search_->steps());
      balancer_.record(place, each.members, each.scoring);
      all.loss += each.loss;
      all.differences += each.differences;
      all.bytes += each.bytes;
      all.scoring = std::max(all.scoring, each.scoring);
      all.recomputing = std::max(all.recomputing, each.recomputing);
      all.adding_up = std::min(all.adding_up, each.adding_up);  // the last to arrive has not waited
    }
    if (all.adding_up > 0) choice_.record(all.recomputing, all.adding_up);
    until_snapshot_ -= std::min(until_snapshot_, all.scoring);
    return {all.loss, all.differences, all.bytes};
  }

  void gather_bytes(std::span<const std::byte> own, std::span<std::byte> all) override {
    for (const payload& part : all_gather(ranks(), {own.begin(), own.end()})) {
      require_well_formed(part.size() <= all.size());
      std::ranges::copy(part, all.begin());
      all = all.subspan(part.size());
    }
  }

  std::vector<std::int8_t> gather_signs(std::vector<std::int8_t> own) override {
    std::vector<std::int8_t> all(population() / 2);
    const std::vector<payload> parts = all_gather(ranks(), pack_signs(own));
    for (const auto& [place, members] : balancer_.shards()) {
      unpack_signs(parts[place], std::span(all).subspan(members.first / 2, members.count / 2));
    }
    return all;
  }

  std::vector<std::int64_t> concatenate(std::vector<std::int64_t> own) override {
    return concatenated(own);
  }

  [[nodiscard]] bool sums_every_gradient() const override { return choice_.sums_noise(); }

  gradient_sums sum_gradient(std::span<const parameter_update> updates,
                             const pair_weights& weights) override {
    const bool with_noise = sums_every_gradient();
    const auto start = steady_clock::now();
    gradient_sums pool = take_gradient(updates, weights, with_noise);
    const std::uint64_t counting = nanoseconds_since(start);
    all_reduce(ranks(), pool.sums);
    if (!state().has_pairs()) pool.records = records_ = concatenated(own_device().take_records());
    last_ = {};
    if (!with_noise || sums_.empty()) return pool;
    const int128 adding_up = nanoseconds_since(start) - counting;
    const int128 others = search_->options().population - shard_.count;
    last_.recomputing =
        static_cast<std::uint64_t>(counting * others / std::max<std::size_t>(shard_.count, 2));
    // The other gradients are added up either way.
    last_.adding_up = 1 + static_cast<std::uint64_t>(adding_up * (sums_.size() - sums_size(false)) /
                                                     sums_.size());
    return pool;
  }

 private:
  /// What every rank hears of every other in a step. Times are in nanoseconds.
  struct report {
    int128 loss = 0;
    int128 differences = 0;
    std::uint64_t bytes = 0;
    std::uint64_t members = 0;
    std::uint64_t step = 0;
    std::uint64_t scoring = 0;
    std::uint64_t recomputing = 0;  ///< these two as `exchange_choice::record`, of the step before
    std::uint64_t adding_up = 0;
  };

  [[nodiscard]] membership& ranks() const { return session_->ranks; }
  [[nodiscard]] optimizer_state& state() const { return optimizer_access::of(*search_); }
  [[nodiscard]] device& own_device() const { return *state().store; }

  static std::uint64_t nanoseconds_since(steady_clock::time_point start) {
    return static_cast<std::uint64_t>(
        std::chrono::nanoseconds(steady_clock::now() - start).count());
  }

  /// Every rank's values, end to end.
  template <class Values>
  [[nodiscard]] Values concatenated(const Values& own) const {
    payload bytes;
    append(bytes, std::span(own));
    Values all;
    for (const payload& part : all_gather(ranks(), std::move(bytes))) {
      const std::size_t first = all.size();
      all.resize(first + part.size() / sizeof(all[0]));
      copy_out(part, std::span(all).subspan(first));
    }
    return all;
  }

  [[nodiscard]] fingerprint_fields own_fingerprint() const {
    fingerprint_fields own;
    for_each_optimizer_option(listing_in(own), search_->options());
    own.emplace_back("exchange", spelled(options_.exchange));
    own.emplace_back("snapshot_seconds", spelled(options_.snapshot_seconds));
    own.emplace_back("step", spelled(search_->steps()));
    own.emplace_back("weights", search_->weights_hash());
    own.emplace_back("parameters and optimiser state", checksum_of(search_->save()));
    return own;
  }

  [[nodiscard]] capacity own_capacity() const {
    const block_traits blocks = own_device().blocks();
    return {blocks.unit, static_cast<std::uint64_t>(blocks.fits_request ? 0 : search_->threads())};
  }

  void take_on(const workload& work, state_piece piece) {
    work.states() = std::move(piece.states);
    shard_ = piece.members;
    work.set_shard(shard_);
  }

  /// Brings all ranks to that step, from the last snapshot if they have regrouped.
  void at_step(std::uint64_t step, const workload& work, const std::function<void()>& then) {
    require(epoch_ == own_device().epoch && parameters_ == search_->parameters().size(),
            "step: the optimiser has been changed since its driver was made: make a new driver");
    session_->reliably([&] {
      if (formed_ != ranks().generation()) form(work);
      while (search_->steps() < step) advance(work);
      then();
    });
    epoch_ = own_device().epoch;
  }

  void form(const workload& work) {
    formed_.reset();
    // What is left of a step that was given up.
    state().fitness.clear();
    state().draws->differences.clear();
    own_device().take_records();
    take_gradient(state().updates(), {}, false);
    balancer_ = {gather_values(ranks(), own_capacity()), search_->options().population};
    take_on(work, snapshots_.restore(ranks(), *search_, balancer_.shards()));
    choice_ = exchange_choice(options_.exchange);
    last_ = {};
    steps_formed_ = 0;
    // The copies that lost ranks kept are made again at once.
    until_snapshot_ = 0;
    formed_ = ranks().generation();
  }

  void advance(const workload& work) {
    if (until_snapshot_ == 0) take_snapshot(work);
    if (steps_formed_++ > 0) rebalance(work);
    running_ = &work;
    work.step(*this);
    step_bytes_ = ranks().bytes_sent() - sent_before_;
  }

  [[nodiscard]] std::size_t sums_size(bool with_noise) const {
    std::size_t size = 0;
    for (std::size_t i = 0; i < parameters_; ++i)
      size += pooled_size(own_device().info({i}), with_noise);
    return size;
  }

  gradient_sums take_gradient(std::span<const parameter_update> updates,
                              const pair_weights& weights, bool with_noise) {
    sums_.resize(sums_size(with_noise));
    const gradient_sums pool = {sums_, with_noise};
    if (!sums_.empty()) own_device().take_gradient(updates, weights, pool);
    return pool;
  }

  void rebalance(const workload& work) {
    const std::vector<placement> before = balancer_.shards();
    balancer_.rebalance();
    const member_range next = balancer_.shards()[ranks().place()].members;
    if (next == shard_) return;
    const state_span own = {shard_, work.states()};
    take_on(work,
            std::move(
                move_states(ranks(), before, balancer_.shards(), {&own, 1}, state_size_).front()));
  }

  void compare_weights() {
    compare(ranks(), {{"weights", search_->weights_hash()}},
            "they parted by step " + std::to_string(search_->steps()) +
                ", so check that rank with `egg parity`, and resume without it");
  }

  void take_snapshot(const workload& work) {
    const auto start = steady_clock::now();
    compare_weights();
    snapshots_.take(ranks(), *search_, balancer_.shards(), {shard_, work.states()});
    const std::uint64_t cost = std::ranges::min(gather_values(ranks(), nanoseconds_since(start)));
    if (options_.snapshot_seconds == 0) return;
    until_snapshot_ =
        std::max(100 * cost, static_cast<std::uint64_t>(options_.snapshot_seconds * 1e9));
  }

  optimizer* search_;
  team team_;
  session* session_;
  team_driver_options options_;
  std::size_t state_size_;
  snapshots snapshots_;
  balancer balancer_;
  exchange_choice choice_;
  std::uint64_t epoch_;
  std::size_t parameters_;

  std::optional<std::uint64_t> formed_;  // the generation that the shards are for
  std::uint64_t steps_formed_ = 0;
  member_range shard_;
  report last_{};
  std::uint64_t until_snapshot_ = 0;  // nanoseconds of scoring
  const workload* running_ = nullptr;
  std::uint64_t busy_ = 0;  // nanoseconds of scoring in this step
  steady_clock::time_point scored_at_;
  std::uint64_t sent_before_ = 0;
  std::uint64_t step_bytes_ = 0;
  aligned_buffer<std::int64_t> sums_;
  row_records records_;
};

}  // namespace detail::inline EGG_TARGET

/// Shares an optimiser's population among a team. Every rank makes the same optimiser, with all its
/// parameters, and then a driver, which alone may change it from then on. The weights are those
/// that one process would reach, whatever the ranks and whichever of them are lost.
class team_driver {
 public:
  /// Tells the optimiser, by `tell_slice` or `tell_outputs`, the fitness of the `count` members
  /// from `first`.
  using scorer = std::function<void(const population&, std::size_t first, std::size_t count)>;

  EGG_PER_TARGET team_driver(optimizer& search, team ranks, const team_driver_options& options = {})
      : search_(&search), driver_(search, std::move(ranks), options, 0, {}) {}

  /// One step, for which `score` may be called several times. After a loss it is called for earlier
  /// steps again, so a fitness must depend on nothing but the member and `optimizer::steps`.
  EGG_PER_TARGET void step(const scorer& score) {
    detail::state_buffer no_states;
    const auto one_step = [&](detail::reducer& ranks) {
      ranks.for_each_part([&](detail::member_range some) {
        if (some.count > 0) score(search_->ask(), some.first, some.count);
      });
      detail::optimizer_state& state = detail::optimizer_access::of(*search_);
      if (state.has_pairs()) {
        state.finish_step(state.fitness.take(ranks.shard().first, ranks.shard().count), ranks);
      } else {
        state.finish_draws(ranks);
      }
    };
    driver_.step(
        {one_step, [&]() -> auto& { return no_states; }, [](detail::member_range /*shard*/) {}});
  }

  // NOLINTNEXTLINE(performance-noexcept-move-constructor): as the compiler would declare it
  EGG_COPYABLE(team_driver);

 private:
  optimizer* search_;
  detail::driver driver_;
};

}  // namespace egg
