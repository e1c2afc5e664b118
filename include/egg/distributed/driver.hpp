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

#include "egg/core/reading_totals.hpp"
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

class driver {
 public:
  /// The optimiser must stay where it is, and from now on only this may change it.
  driver(optimizer& search, team ranks, const team_driver_options& options, std::size_t state_size,
         first_states origin)
      : search_(&search),
        team_(std::move(ranks)),
        session_(&team_access::of(team_)),
        options_(options),
        state_size_(state_size),
        snapshots_(search, state_size, std::move(origin)),
        choice_(options.exchange),
        epoch_(search.device_->epoch),
        parameters_(search.parameters().size()) {
    require_in_range("snapshot_seconds", options.snapshot_seconds, 0.0, 1e9);
    session_->require_same(own_facts(), "start every rank alike");
  }

  reading_totals step(const workload& work) {
    reading_totals totals;
    at_step(search_->steps() + 1, work, [&](const reading_totals& last) { totals = last; });
    return totals;
  }

  /// Calls `use` on the first rank, with all members' states, once all ranks' weights agree.
  void with_all_states(const workload& work,
                       const std::function<void(std::span<const std::int8_t>)>& use) {
    at_step(search_->steps(), work, [&](const reading_totals& /*last*/) {
      compare_weights();
      const placement all = {0, {0, search_->options().population}};
      const state_span own = {share_, work.states()};
      const std::vector<state_piece> got =
          move_states(ranks(), balancer_.shares(), {&all, 1}, {&own, 1}, state_size_);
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

  [[nodiscard]] member_range share() const { return share_; }
  [[nodiscard]] exchange_kind exchange() const {
    return choice_.pools_noise() ? exchange_kind::votes : exchange_kind::fitness;
  }
  /// By this rank, for the fitness and the votes of the last step.
  [[nodiscard]] std::uint64_t step_bytes() const { return step_bytes_; }

 private:
  /// What every rank hears of every other in a step. Times are in nanoseconds.
  struct report {
    int128 loss = 0;
    int128 differences = 0;
    std::uint64_t bytes = 0;
    std::uint64_t members = 0;
    std::uint64_t step = 0;
    std::uint64_t scoring = 0;
    std::uint64_t recounting = 0;  ///< these two as `exchange_choice::record`, of the step before
    std::uint64_t adding_up = 0;
  };

  [[nodiscard]] membership& ranks() const { return session_->ranks; }
  [[nodiscard]] device& own_device() const { return *search_->device_; }

  static std::uint64_t nanoseconds_since(steady_clock::time_point start) {
    return static_cast<std::uint64_t>(
        std::chrono::nanoseconds(steady_clock::now() - start).count());
  }

  [[nodiscard]] fingerprint_fields own_facts() const {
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

  void hold(const workload& work, state_piece piece) {
    work.states() = std::move(piece.states);
    share_ = piece.members;
    work.hold(share_);
  }

  /// Brings all ranks to that step, from the last snapshot if they have regrouped.
  void at_step(std::uint64_t step, const workload& work,
               const std::function<void(const reading_totals&)>& then) {
    require(epoch_ == own_device().epoch && parameters_ == search_->parameters().size(),
            "step: the optimiser has been changed since its driver was made: make a new driver");
    session_->reliably([&] {
      if (formed_ != ranks().generation()) form(work);
      reading_totals last;
      while (search_->steps() < step) last = advance(work);
      then(last);
    });
    epoch_ = own_device().epoch;
  }

  void form(const workload& work) {
    formed_.reset();
    // What is left of a step that was given up.
    search_->fitness_.clear();
    search_->scores_.clear();
    take_gradient({}, false);
    balancer_ = {gather_values(ranks(), own_capacity()), search_->options().population};
    hold(work, snapshots_.restore(ranks(), *search_, balancer_.shares()));
    choice_ = exchange_choice(options_.exchange);
    last_ = {};
    steps_formed_ = 0;
    // The copies that lost ranks kept are made again at once.
    until_snapshot_ = 0;
    formed_ = ranks().generation();
  }

  reading_totals advance(const workload& work) {
    if (until_snapshot_ == 0) take_snapshot(work);
    if (steps_formed_++ > 0) rebalance(work);

    const scored_share own = score(work);
    share_ = own.members;
    const std::uint64_t sent_before = ranks().bytes_sent();
    report all;
    if (search_->uses_integer_scores()) {
      const auto scores = search_->scores_.take(share_.first, share_.count);
      all = share_reports(report_of(own, total_difference(scores)));
      update(scores, mean_in_q32(all.differences, search_->options().population / 2));
    } else {
      const auto fitness = search_->fitness_.take(share_.first, share_.count);
      all = share_reports(report_of(own, 0));
      update(shape_all(fitness));
    }
    step_bytes_ = ranks().bytes_sent() - sent_before;
    return {all.loss, all.bytes};
  }

  scored_share score(const workload& work) {
    const std::size_t place = ranks().place();
    if (const auto partner = balancer_.partner(place, search_->steps())) {
      const std::span<const pace> paces = balancer_.paces();
      return work_stealing(
                 ranks(), work,
                 {*partner, paces[place], std::max(paces[place].unit, paces[*partner].unit),
                  own_capacity().threads, state_size_},
                 share_)
          .run();
    }
    scored_share own = {share_};
    own.score(work, share_);
    return own;
  }

  [[nodiscard]] report report_of(const scored_share& own, int128 differences) const {
    return {own.totals.loss,  differences,      own.totals.bytes,
            share_.count,     search_->steps(), static_cast<std::uint64_t>(own.busy.count() * 1e9),
            last_.recounting, last_.adding_up};
  }

  /// Returns the sums.
  report share_reports(const report& own) {
    report all = {.adding_up = UINT64_MAX};
    const std::vector<report> reports = gather_values(ranks(), own);
    for (std::size_t place = 0; place < reports.size(); ++place) {
      const report& each = reports[place];
      require_well_formed(each.step == own.step);
      balancer_.record(place, each.members, each.scoring);
      all.loss += each.loss;
      all.differences += each.differences;
      all.bytes += each.bytes;
      all.scoring = std::max(all.scoring, each.scoring);
      all.recounting = std::max(all.recounting, each.recounting);
      all.adding_up = std::min(all.adding_up, each.adding_up);  // the last to arrive has not waited
    }
    if (all.adding_up > 0) choice_.record(all.recounting, all.adding_up);
    until_snapshot_ -= std::min(until_snapshot_, all.scoring);
    return all;
  }

  /// Every pair's weight, from this share's fitness. Ranks and outliers depend on all pairs.
  shaped_step shape_all(std::span<const fitness_key> fitness) {
    const fitness_shaping shaping = search_->options().fitness;
    if (shaping == fitness_shaping::rank)
      return {shape_ranks<fitness_key>(gather_members(fitness, 1))};
    const std::vector<difference_key> own = pair_differences(fitness);
    if (shaping == fitness_shaping::sign) return {gather_shaped(search_->shape_step(own).weights)};
    return search_->shape_step(gather_members<difference_key>(own, 2));
  }

  void update(const shaped_step& step) {
    const auto own = std::span(step.weights).subspan(share_.first / 2, share_.count / 2);
    search_->apply(step, sum_gradient(own, choice_.pools_noise()));
  }

  void update(std::span<const std::int64_t> fitness, int128 mean) {
    const optimizer_options& options = search_->options();
    const bool is_plain = options.estimator == estimator_kind::plain;
    const bool pools_noise = choice_.pools_noise();
    std::vector<std::int8_t> all;
    std::vector<std::int8_t> own;
    if (options.fitness == fitness_shaping::rank) {
      all = shape_fitness(gather_members(fitness, 1), options);
      const auto mine = std::span(all).subspan(share_.first / 2, share_.count / 2);
      own.assign(mine.begin(), mine.end());
    } else {
      own = is_plain ? shape_pairs(fitness, {shaping_of(options), mean}) : search_->shaped(fitness);
      if (!pools_noise) all = gather_shaped(own);
    }
    const gradient_sums pool = sum_gradient(own, pools_noise);
    own_device().update(search_->updates(), all, pool);
    search_->end_step(is_plain ? 0 : mean);
  }

  /// Every share's values end to end, where there is one for each `members_each` members.
  template <class T>
  std::vector<T> gather_members(std::span<const T> own, std::size_t members_each) {
    payload bytes;
    append(bytes, own);
    return gather_shares<T>(std::move(bytes), members_each, copy_out<T>);
  }

  std::vector<std::int8_t> gather_shaped(std::span<const std::int8_t> own) {
    if (fitness_unit(search_->options().fitness) != sign_fitness_unit)
      return gather_members(own, 2);
    return gather_shares<std::int8_t>(pack_signs(own), 2, unpack_signs);
  }

  template <class T>
  std::vector<T> gather_shares(payload own, std::size_t members_each,
                               void (*unpack)(std::span<const std::byte>, std::span<T>)) {
    std::vector<T> all(search_->options().population / members_each);
    const std::vector<payload> parts = all_gather(ranks(), std::move(own));
    for (const auto& [place, members] : balancer_.shares()) {
      unpack(parts[place],
             std::span(all).subspan(members.first / members_each, members.count / members_each));
    }
    return all;
  }

  [[nodiscard]] std::size_t pool_size(bool with_noise) const {
    std::size_t size = 0;
    for (std::size_t i = 0; i < parameters_; ++i)
      size += pooled_size(own_device().info({i}), with_noise);
    return size;
  }

  gradient_sums take_gradient(std::span<const std::int8_t> fitness, bool with_noise) {
    sums_.resize(pool_size(with_noise));
    const gradient_sums pool = {sums_, with_noise};
    if (!sums_.empty())
      own_device().take_gradient(search_->updates(), fitness, share_.first / 2, pool);
    return pool;
  }

  gradient_sums sum_gradient(std::span<const std::int8_t> fitness, bool with_noise) {
    const auto start = steady_clock::now();
    const gradient_sums pool = take_gradient(fitness, with_noise);
    const std::uint64_t counting = nanoseconds_since(start);
    all_reduce(ranks(), pool.sums);
    last_ = {};
    if (!with_noise || sums_.empty()) return pool;
    const int128 adding_up = nanoseconds_since(start) - counting;
    const int128 others = search_->options().population - share_.count;
    last_.recounting =
        static_cast<std::uint64_t>(counting * others / std::max<std::size_t>(share_.count, 2));
    // The other votes are added up either way.
    last_.adding_up = 1 + static_cast<std::uint64_t>(adding_up * (sums_.size() - pool_size(false)) /
                                                     sums_.size());
    return pool;
  }

  void rebalance(const workload& work) {
    const std::vector<placement> before = balancer_.shares();
    balancer_.rebalance();
    const member_range next = balancer_.shares()[ranks().place()].members;
    if (next == share_) return;
    const state_span own = {share_, work.states()};
    hold(work,
         std::move(
             move_states(ranks(), before, balancer_.shares(), {&own, 1}, state_size_).front()));
  }

  void compare_weights() {
    compare(ranks(), {{"weights", search_->weights_hash()}},
            "they parted by step " + std::to_string(search_->steps()) +
                ", so check that rank with `egg parity`, and resume without it");
  }

  void take_snapshot(const workload& work) {
    const auto start = steady_clock::now();
    compare_weights();
    snapshots_.take(ranks(), *search_, balancer_.shares(), {share_, work.states()});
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

  std::optional<std::uint64_t> formed_;  // the generation that the shares are for
  std::uint64_t steps_formed_ = 0;
  member_range share_;
  report last_{};
  std::uint64_t until_snapshot_ = 0;  // nanoseconds of scoring
  std::uint64_t step_bytes_ = 0;
  aligned_buffer<std::int64_t> sums_;
};

}  // namespace detail::inline EGG_TARGET

/// Shares an optimiser's population among a team. Every rank makes the same optimiser, with all its
/// parameters, and then a driver, which alone may change it from then on. The weights are those
/// that one process would reach, whatever the ranks and whichever of them are lost.
class team_driver {
 public:
  /// Tells the optimiser, by `tell_slice`, the fitness of the `count` members from `first`.
  using scorer = std::function<void(const population&, std::size_t first, std::size_t count)>;

  EGG_PER_TARGET team_driver(optimizer& search, team ranks, const team_driver_options& options = {})
      : search_(&search), driver_(search, std::move(ranks), options, 0, {}) {}

  /// One step, for which `score` may be called several times. After a loss it is called for earlier
  /// steps again, so a fitness must depend on nothing but the member and `optimizer::steps`.
  EGG_PER_TARGET void step(const scorer& score) {
    detail::aligned_buffer<std::int8_t> no_states;
    driver_.step({[&](detail::member_range some) {
                    if (some.count > 0) score(search_->ask(), some.first, some.count);
                    return detail::reading_totals{};
                  },
                  [&]() -> auto& { return no_states; }, [](detail::member_range /*share*/) {}});
  }

  // NOLINTNEXTLINE(performance-noexcept-move-constructor): as the compiler would declare it
  EGG_COPYABLE(team_driver);

 private:
  optimizer* search_;
  detail::driver driver_;
};

}  // namespace egg
