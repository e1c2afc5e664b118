// Whole runs of a team against one trainer: at any size, through losses, and with errors.

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "egg/distributed/team_trainer.hpp"
#include "egg/train/parity.hpp"
#include "support/backends.hpp"
#include "support/gpus.hpp"
#include "support/random_data.hpp"
#include "support/temporary_folder.hpp"
#include "support/threaded_ranks.hpp"

namespace egg::test::team_training {
namespace {

using mishap = threaded_ranks::mishap;

train_options brief(model_kind kind, std::size_t population) {
  train_options options = preset("tiny", kind);
  options.model.width = 16;
  options.model.layers = 1;
  options.optimizer.population = population;
  options.tokens = 3;
  return options;
}

backend one_thread(std::size_t /*rank*/) { return best_backend(); }

/// What one trainer gives, for teams to be checked against.
struct expected_run {
  explicit expected_run(const train_options& given, int steps = 3, std::size_t scored = 20)
      : options(given), held_out(text.slice(0, scored)) {
    trainer alone(options, text, one_thread(0));
    for (int step = 0; step < steps; ++step) bits.push_back(alone.step().bits_per_byte);
    score = alone.evaluate(held_out).bits_per_byte;
    alone.save(folder / "alone");
    checkpoint = read_file(folder / "alone");
  }

  /// Every rank that is left must have seen the same, and the checkpoint be the same to the byte.
  void check(threaded_ranks& all, const team_driver_options& sharing = {},
             const std::function<backend(std::size_t)>& where = one_thread) const {
    std::filesystem::remove(folder / "team");
    all.run([&](const team& ranks) {
      team_trainer run(options, text, ranks, where(ranks.rank()), sharing);
      // Not within CHECK, which would catch what ends a rank.
      std::vector<double> seen(bits.size());
      for (double& each : seen) each = run.step().bits_per_byte;
      const evaluation scored = run.evaluate(held_out);
      CHECK((seen == bits));
      CHECK(scored.bits_per_byte == score);
      run.save(folder / "team");
      return 7;
    });
    for (const std::string& report : all.reports) FAIL_CHECK(report);
    for (std::size_t rank = 0; rank < all.statuses.size(); ++rank) {
      if (all.statuses[rank] || !all.faults.contains(rank)) CHECK(all.statuses[rank] == 7);
    }
    CHECK((read_file(folder / "team") == checkpoint));
  }

  train_options options;
  corpus text = corpus::from_bytes(word_salad(5000));
  corpus held_out;
  temporary_folder folder;
  std::vector<double> bits;
  double score;
  std::string checkpoint;
};

TEST_SUITE_BEGIN("team");

TEST_CASE("a team of any size trains both models as one trainer does") {
  for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
    for (const std::size_t population : {4U, 214U}) {
      const expected_run expected(brief(kind, population), 4, population == 4 ? 20 : 4200);
      for (const std::size_t size : {1U, 2U, 3U, 5U}) {
        INFO(population, " members on ", size, " ranks");
        threaded_ranks all(size);
        expected.check(all);
      }
    }
  }
}

TEST_CASE("every estimator, rule and shaping is shared exactly, under either exchange") {
  for (const train_options& options : detail::parity_cases()) {
    const expected_run expected(options, 2);
    for (const exchange_kind exchange : {exchange_kind::fitness, exchange_kind::votes}) {
      INFO(detail::options_to_json(options).dump(), " by ", detail::spelled(exchange));
      threaded_ranks all(3);
      expected.check(all, {exchange});
    }
  }
}

TEST_CASE("tables are shared by the rows that were read, and survive the death of a rank") {
  train_options options = detail::parity_cases().back();
  const expected_run expected(options);
  for (std::size_t call = 0; call < 90; call += 4) {
    threaded_ranks all(3);
    all.faults[call % 3] = {call};
    expected.check(all, {.snapshot_seconds = call % 8 == 0 ? 0.0 : 100.0});
  }
  options.model.ngram_rows = 1 << 16;
  options.model.layers = 0;
  threaded_ranks(2).run([&](const team& ranks) {
    team_trainer run(options, expected.text, ranks, one_thread(0));
    run.step();
    // The head's gradient, and no more than all of the step's 18 records.
    CHECK(run.own_part().bytes_sent < 8 * 256 * 17 + 18 * 100);
    return 0;
  });
}

TEST_CASE("ranks may have different back ends and threads") {
  const std::vector<std::string> names = usable_backends();
  threaded_ranks all(std::max<std::size_t>(names.size(), 3));
  expected_run(brief(model_kind::gru, 600), 5).check(all, {}, [&](std::size_t rank) {
    return find_backend(names[rank % names.size()]).with_threads(1 + static_cast<int>(rank % 2));
  });
}

TEST_CASE("a GPU shares a run with CPUs, and takes over from one that dies") {
  train_options ranked = brief(model_kind::gru, 10);
  ranked.optimizer.estimator = estimator_kind::plain;
  ranked.optimizer.fitness = fitness_shaping::rank;
  train_options by_draws = preset("small");
  by_draws.optimizer.population = 10;
  by_draws.model.ngrams = 2;
  by_draws.tokens = 2;
  const auto where = [](std::size_t rank) {
    return rank == 1 ? all_gpus().back().open() : one_thread(rank);
  };
  for (const train_options& options :
       {brief(model_kind::gru, 140), brief(model_kind::transformer, 10), ranked, by_draws}) {
    const expected_run expected(options, 3, 4);
    for (const exchange_kind exchange : {exchange_kind::fitness, exchange_kind::votes}) {
      threaded_ranks all(3);
      if (exchange == exchange_kind::votes) all.faults[0] = {30};
      expected.check(all, {exchange}, where);
      CHECK(all.statuses[0].has_value() == all.faults.empty());
    }
  }
}

TEST_CASE("a run saved on three ranks is resumed on two, or one, and survives a loss there") {
  const expected_run expected(brief(model_kind::gru, 70), 4);
  threaded_ranks(3).run([&](const team& ranks) {
    team_trainer run(expected.options, expected.text, ranks, one_thread(0));
    while (run.steps() < 2) run.step();
    run.save(expected.folder / "half");
    return 0;
  });
  const auto resume = [&](threaded_ranks& all) {
    std::filesystem::remove(expected.folder / "whole");
    all.run([&](const team& ranks) {
      auto run = team_trainer::load(expected.folder / "half", expected.text, ranks, one_thread(0));
      while (run.steps() < 4) run.step();
      run.save(expected.folder / "whole");
      return 0;
    });
    CHECK((read_file(expected.folder / "whole") == expected.checkpoint));
  };
  threaded_ranks one(1);
  threaded_ranks two(2);
  resume(one);
  resume(two);
  for (std::size_t call = 0; call < two.calls[0]; call += 3) {
    threaded_ranks all(2);
    all.faults[0] = {call};
    resume(all);
    CHECK(all.statuses[0].has_value() == (all.calls[0] <= call));
  }
}

TEST_CASE("a rank may die at any one of its calls") {
  const expected_run expected(brief(model_kind::gru, 14));
  // With rare snapshots there are steps to replay, and with constant ones, snapshots to break.
  for (const double snapshot_seconds : {100.0, 0.0}) {
    // Work stealing makes the number of calls vary, so the sweep ends once each rank has finished.
    std::size_t deaths = 0;
    for (std::size_t call = 0, spared = 0; spared < 3; ++call) {
      CAPTURE(call);
      const std::size_t victim = call % 3;
      threaded_ranks all(3);
      all.faults[victim] = {call, mishap::death, call % 2 == 1};
      expected.check(all, {.snapshot_seconds = snapshot_seconds});
      const bool has_died = !all.statuses[victim].has_value();
      REQUIRE(has_died == (all.calls[victim] > call));
      deaths += has_died ? 1 : 0;
      spared = has_died ? 0 : spared + 1;
    }
    // Three steps, an evaluation and a save take more calls than this.
    CHECK(deaths > 40);
  }
}

TEST_CASE("more ranks may die while the others regroup") {
  train_options options = brief(model_kind::gru, 14);
  options.optimizer.estimator = estimator_kind::plain;
  const expected_run expected(options);
  threaded_ranks whole(5);
  expected.check(whole, {.snapshot_seconds = 0});
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    threaded_ranks all(5);
    const std::size_t first = detail::mix(seed, 0) % (whole.calls[0] / 2);
    for (std::size_t i = 0; i < 3; ++i) {
      all.faults[(seed + i) % 5] = {first + i * (detail::mix(seed, i) % 6), mishap::death,
                                    seed % 2 == 0};
    }
    expected.check(all, {.snapshot_seconds = 0});
    CHECK(std::ranges::count(all.statuses, 7) == 2);
  }
}

TEST_CASE("a silent rank ends the team by name, and the others can save the run first") {
  const expected_run expected(brief(model_kind::gru, 14), 6);
  threaded_ranks all(3);
  all.timeout = 3;
  all.faults[0] = {35, mishap::silence};
  all.run([&](const team& ranks) {
    team_trainer run(expected.options, expected.text, ranks, one_thread(0));
    try {
      while (run.steps() < 6) run.step();
    } catch (const detail::silence_error&) {
      run.save(expected.folder / "cut short");
      throw;
    }
    return 7;
  });
  CHECK((all.statuses == std::vector<std::optional<int>>{std::nullopt, 1, 1}));
  REQUIRE(all.reports.size() == 1);
  CHECK(all.reports[0].starts_with("rank 0 on host0 was silent for too long: "));

  trainer resumed = trainer::load(expected.folder / "cut short", expected.text, one_thread(0));
  CHECK(resumed.steps() > 0);
  CHECK(resumed.steps() < 6);
  while (resumed.steps() < 6) resumed.step();
  resumed.save(expected.folder / "resumed");
  CHECK((read_file(expected.folder / "resumed") == expected.checkpoint));
}

/// The one line that a run reports, after which every rank has ended with `status`.
std::string failure_of(const rank_main& body, int status = 1) {
  threaded_ranks all(3);
  all.run(body);
  CHECK(std::ranges::count(all.statuses, status) == 3);
  REQUIRE(all.reports.size() == 1);
  return all.reports.front();
}

TEST_CASE("ranks that differ at the start are refused by rank and cause") {
  const auto differing = [](std::size_t odd, double lr, std::size_t length) {
    return failure_of([=](const team& ranks) {
      train_options options = brief(model_kind::gru, 4);
      if (ranks.rank() == odd) options.optimizer.lr = lr;
      const corpus text = corpus::from_bytes(word_salad(ranks.rank() == odd ? length : 500));
      return static_cast<int>(team_trainer(options, text, ranks, one_thread(0)).steps());
    });
  };
  CHECK(differing(2, 0.25, 500)
            .starts_with("rank 2 on host2 has lr 0.25, but rank 0 on host0 has 1:"));
  CHECK(differing(0, 1, 900).starts_with("rank 0 on host0 has corpus fingerprint "));
}

TEST_CASE("an error on one rank ends all of them, with that error") {
  const auto failing = [](std::size_t rank, const auto& cause) {
    return [=](const team& ranks) {
      if (ranks.rank() == rank) throw cause;
      return static_cast<int>(ranks.gather(0).size());
    };
  };
  CHECK(failure_of(failing(2, error("no disk"))) == "rank 2 on host2: no disk");
  CHECK(failure_of(failing(0, option_error("no such")), 2) == "no such");
  CHECK(failure_of(failing(1, std::bad_alloc())).starts_with("rank 1 on host1: out of memory"));
}

/// The ask/tell optimiser, on a fitness that is the sum of a member's weights.
struct climb {
  explicit climb(const optimizer_options& options) : search(options, one_thread(0)) {
    search.add({.rows = 3, .cols = 5});
  }

  void score(const population& members, std::size_t first, std::size_t count) {
    std::vector<int> fitness(count);
    for (std::size_t m = 0; m < count; ++m) {
      for (const int weight : members.weights({0}, first + m)) fitness[m] += weight;
    }
    search.tell_slice(first, fitness);
  }

  optimizer search;
};

TEST_CASE("a driver shares the ask/tell optimiser, through a loss") {
  const optimizer_options options = {.population = 22, .rule = update_rule::adamw};
  climb alone(options);
  for (; alone.search.steps() < 6; alone.search.finish_step())
    alone.score(alone.search.ask(), 0, 22);
  for (const std::size_t size : {1U, 4U}) {
    threaded_ranks all(size);
    all.faults[2] = {30};
    all.run([&](const team& ranks) {
      climb own(options);
      team_driver driver(own.search, ranks);
      while (own.search.steps() < 6) driver.step(std::bind_front(&climb::score, &own));
      CHECK((own.search.save() == alone.search.save()));
      const std::vector<std::string> lost(size == 4 ? 1 : 0, "rank 2 on host2 has died");
      CHECK((ranks.lost_ranks() == lost));
      return 7;
    });
    CHECK(all.statuses[0] == 7);
  }
}

/// A step's scale, outliers and ranks depend on members that other ranks have scored.
void tell_wild_fitness(optimizer& search, const population& members, std::size_t first,
                       std::size_t count) {
  std::vector<double> fitness(count);
  std::vector<std::uint32_t> tokens(count);
  for (std::size_t m = 0; m < count; ++m) {
    tokens[m] = static_cast<std::uint32_t>((first + m) / 2 % 3);
    for (const int weight : members.weights({0}, first + m)) fitness[m] += weight;
    for (const int weight : members.weights({1}, first + m)) fitness[m] += weight;
    if (first + m == 3) fitness[m] = -1e30;
    if (first + m == 40) fitness[m] = -std::numeric_limits<double>::infinity();
    fitness[m] *= search.steps() % 3 == 1 ? 1e-200 : 1e200;
  }
  observations seen = members.observe(first, count);
  seen.rows({1}, tokens);
  search.tell_slice(seen, fitness);
}

TEST_CASE("a driver shares a fitness that changes scale, and has outliers and failures") {
  using enum fitness_shaping;
  for (const fitness_shaping shaping : {sign, magnitude, dead_zone, rank}) {
    const auto made = [&] {
      climb own({.population = 46,
                 .estimator = shaping == rank ? estimator_kind::plain : estimator_kind::rows,
                 .fitness = shaping});
      own.search.add({.kind = parameter_kind::embedding, .rows = 3, .cols = 4});
      return std::move(own.search);
    };
    optimizer alone = made();
    for (; alone.steps() < 5; alone.finish_step()) tell_wild_fitness(alone, alone.ask(), 0, 46);
    for (const exchange_kind exchange : {exchange_kind::fitness, exchange_kind::votes}) {
      INFO(detail::spelled(shaping), " by ", detail::spelled(exchange));
      threaded_ranks all(3);
      all.faults[2] = {30};
      all.run([&](const team& ranks) {
        optimizer own = made();
        team_driver driver(own, ranks, {exchange, 0});
        while (own.steps() < 5) driver.step(std::bind_front(tell_wild_fitness, std::ref(own)));
        CHECK((own.save() == alone.save()));
        return 7;
      });
      CHECK(std::ranges::count(all.statuses, 7) == 2);
    }
  }
}

TEST_CASE("a driver refuses misuse, and finds a rank whose weights have parted") {
  const auto driving = [](const std::function<void(climb&, team_driver&, std::size_t)>& use) {
    return failure_of([&](const team& ranks) {
      climb own({.population = 22});
      team_driver driver(own.search, ranks, {.snapshot_seconds = 0});
      use(own, driver, ranks.rank());
      return 0;
    });
  };
  const auto has = [](const std::string& text, const char* part) {
    INFO(text);
    CHECK(mentions(text, part));
  };
  has(driving([](climb& own, team_driver& driver, std::size_t /*rank*/) {
        driver.step([&](const population& members, auto...) { own.score(members, 0, 22); });
      }),
      "and of no others");
  has(driving([](climb& own, team_driver& driver, std::size_t /*rank*/) {
        own.search.tell(std::vector<int>(22));
        driver.step(std::bind_front(&climb::score, &own));
      }),
      "make a new driver");
  has(driving([](climb& own, team_driver& driver, std::size_t rank) {
        driver.step(std::bind_front(&climb::score, &own));
        if (rank == 1) *const_cast<std::int8_t*>(own.search.weights({0}).data()) ^= 1;
        driver.step(std::bind_front(&climb::score, &own));
      }),
      "rank 1 on host1 has weights ");
}

TEST_SUITE_END();

}  // namespace
}  // namespace egg::test::team_training
