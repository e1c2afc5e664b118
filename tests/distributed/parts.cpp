// The wire formats, the collectives, and the choice of shards and of what to exchange.

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "egg/distributed/driver.hpp"
#include "support/threaded_ranks.hpp"

namespace egg::test::team_parts {
namespace {

using detail::member_range;
using detail::pace;
using detail::payload;

TEST_CASE("five signs travel in a byte") {
  CHECK((detail::pack_signs(std::vector<std::int8_t>{64, -64, 0, 0, 64, 64}) ==
         payload{std::byte{2 + 0 + 9 + 27 + 162}, std::byte{2}}));
  for (int digits = 0; digits < 729; ++digits) {
    std::vector<std::int8_t> signs;
    for (int rest = digits + 729; rest > 1; rest /= 3) {
      signs.push_back(static_cast<std::int8_t>(64 * (rest % 3 - 1)));
    }
    std::vector<std::int8_t> back(signs.size());
    detail::unpack_signs(detail::pack_signs(signs), back);
    REQUIRE((back == signs));
  }
  std::vector<std::int8_t> six(6);
  CHECK_THROWS_AS(detail::unpack_signs(payload(1), six), error);
}

TEST_CASE("sums travel in the least width that bounds them") {
  struct terms {
    std::int64_t first;
    std::int64_t second;
    std::size_t width;
  };
  const terms cases[] = {
      {0, 0, 0},          {-1, 0, 2},           {32'766, 1, 2},           {32'767, 1, 4},
      {-32'768, -1, 4},   {20'000, -20'000, 4}, {INT32_MAX, 0, 4},        {INT32_MAX, 1, 8},
      {INT32_MIN, -1, 8}, {INT64_MAX, -1, 8},   {INT64_MIN, INT64_MAX, 8}};
  threaded_ranks all(2);
  all.run([&](const team& ranks) {
    detail::membership& both = detail::team_access::of(ranks).ranks;
    for (const terms& each : cases) {
      CAPTURE(each.first);
      std::vector<std::int64_t> sums(detail::sums_per_run + 3);
      std::vector<std::int64_t> expected = sums;
      sums.back() = ranks.leads() ? each.first : each.second;
      expected.back() = each.first + each.second;
      const std::uint64_t before = both.bytes_sent();
      detail::all_reduce(both, sums);
      CHECK((sums == expected));
      // Two runs' bounds, and the second run.
      CHECK(both.bytes_sent() - before == 16 + 3 * each.width);
    }
    return 7;
  });
  CHECK(std::ranges::count(all.statuses, 7) == 2);
}

void check_collectives(detail::membership& ranks, std::size_t length) {
  const std::size_t size = ranks.size();
  const auto part_of = [](std::size_t place) {
    return payload(place % 3, static_cast<std::byte>(place));
  };
  const std::vector<payload> all = detail::all_gather(ranks, part_of(ranks.place()));
  for (std::size_t place = 0; place < size; ++place) CHECK((all[place] == part_of(place)));

  const auto term = [](std::size_t place, std::size_t i) {
    return (static_cast<std::int64_t>((place + 1) * (i % 7)) - 9) * (std::int64_t{1} << (i / 40));
  };
  std::vector<std::int64_t> sums(length);
  std::vector<std::int64_t> expected(length);
  for (std::size_t i = 0; i < length; ++i) {
    sums[i] = term(ranks.place(), i);
    for (std::size_t place = 0; place < size; ++place) expected[i] += term(place, i);
  }
  detail::all_reduce(ranks, sums);
  CHECK((sums == expected));
}

TEST_CASE("gathers and sums are right on any number of ranks") {
  for (const std::size_t size : {1U, 2U, 3U, 4U, 5U, 6U, 7U, 8U, 9U, 13U}) {
    threaded_ranks all(size);
    all.run([](const team& ranks) {
      for (const std::size_t length : {0U, 2U, 1601U}) {
        check_collectives(detail::team_access::of(ranks).ranks, length);
      }
      return 7;
    });
    CHECK(std::ranges::count(all.statuses, 7) == size);
  }
}

TEST_CASE("shards cover the members, and no other split ends sooner") {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const auto draw = [&](std::uint64_t i, std::uint64_t most) {
      return 1 + detail::mix(seed, i) % most;
    };
    const std::vector<pace> paces = {
        {2 * draw(0, 4), draw(1, 9)}, {2 * draw(2, 4), draw(3, 9)}, {2 * draw(4, 4), draw(5, 90)}};
    const std::size_t total = 2 * (draw(6, 30) - 1);
    const auto time_of = [&](std::size_t a, std::size_t b) {
      return std::max(
          {paces[0].time_for(a), paces[1].time_for(b), paces[2].time_for(total - a - b)});
    };
    std::uint64_t best = UINT64_MAX;
    for (std::size_t a = 0; a <= total; ++a) {
      for (std::size_t b = 0; a + b <= total; ++b) best = std::min(best, time_of(a, b));
    }
    const auto shards = detail::apportion(paces, total);
    std::size_t next = 0;
    for (const detail::placement& share : shards) {
      REQUIRE(share.members.first == next);
      REQUIRE(share.members.count % 2 == 0);
      next = share.members.end();
    }
    REQUIRE(next == total);
    REQUIRE(time_of(shards[0].members.count, shards[1].members.count) == best);
  }
}

TEST_CASE("shards follow the measured speed, and a rank with none gets another try") {
  const std::vector<detail::capacity> ranks = {{32, 1}, {32, 1}};
  detail::balancer shards(ranks, 1024);
  const auto run = [&](int steps, std::uint64_t slowdown) {
    for (int step = 0; step < steps; ++step) {
      const std::size_t slow = shards.shards()[1].members.count;
      shards.record(0, 1024 - slow, 1000 * (1024 - slow));
      shards.record(1, slow, 1000 * slowdown * slow);
      shards.rebalance();
    }
    return shards.shards()[1].members;
  };
  CHECK((shards.shards()[1].members == member_range{512, 512}));
  CHECK((run(1, 3) == member_range{768, 256}));
  CHECK(run(40, 100).count == 0);
  CHECK(run(600, 1).count >= 480);  // a unit from even is too little to move states for
}

TEST_CASE("first shards follow the threads, and give every rank a pair while there are any") {
  const std::vector<detail::capacity> ranks = {{32, 1}, {128, 0}, {32, 1}};
  CHECK((detail::balancer(ranks, 100).shards()[1].members == member_range{2, 96}));
  CHECK((detail::balancer(ranks, 4).shards()[2].members == member_range{4, 0}));
}

TEST_CASE("a fast rank steals members and their states from its neighbour, on either side") {
  for (const std::size_t slow : {0U, 1U}) {
    std::vector<std::atomic<int>> times_scored(120);
    std::array<member_range, 2> ended;
    std::atomic<std::size_t> by_fast = 0;
    threaded_ranks(2).run([&](const team& ranks) {
      member_range share = {60 * ranks.rank(), 60};
      detail::aligned_buffer<std::int8_t> states(60);
      std::iota(states.begin(), states.end(), static_cast<std::int8_t>(share.first));
      std::size_t scored = 0;
      const std::function<void(member_range)> score = [&](member_range some) {
        for (std::size_t member = some.first; member < some.end(); ++member) {
          CHECK(std::cmp_equal(states.at(member - share.first), member));
          ++times_scored[member];
        }
        if (ranks.rank() != slow) by_fast += some.count;
        // Until the other has been given some, each batch lasts long enough for it to ask.
        if (ranks.rank() == slow && by_fast <= 60)
          std::this_thread::sleep_for(detail::seconds(0.1));
        scored += some.count;
      };
      const detail::workload work = {
          {}, [&]() -> auto& { return states; }, [&](member_range held) { share = held; }};
      detail::membership& both = detail::team_access::of(ranks).ranks;
      const detail::scored_shard done =
          detail::work_stealing(both, work, {1 - ranks.rank(), {2, 1000}, 2, 1, 1}, {&score, share})
              .run();
      CHECK(scored == share.count);
      CHECK(states.size() == share.count);
      ended.at(ranks.rank()) = done.members;
      return 0;
    });
    for (const std::atomic<int>& times : times_scored) CHECK(times.load() == 1);
    CHECK(ended[0].end() == ended[1].first);
    CHECK(ended.at(slow).count < 60);
  }
}

TEST_CASE("fitness replaces summed gradients only where it is measured to be faster") {
  const auto pools = [](exchange_kind asked, std::uint64_t recomputing) {
    detail::exchange_choice choice(asked);
    CHECK(choice.sums_noise() == (asked != exchange_kind::fitness));
    choice.record(recomputing, 5000);
    choice.record(recomputing, 100);
    return choice.sums_noise();
  };
  CHECK(pools(exchange_kind::automatic, 101));
  CHECK(!pools(exchange_kind::automatic, 99));
  CHECK(pools(exchange_kind::votes, 99));
  CHECK(!pools(exchange_kind::fitness, 101));
}

}  // namespace
}  // namespace egg::test::team_parts
