// What a team does when ranks stop answering: one that stalls, or a network that splits.

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <latch>
#include <optional>
#include <set>
#include <vector>

#include "support/threaded_ranks.hpp"

namespace egg::test::team_silence {
namespace {

bool may_write(const team& ranks) {
  try {
    detail::team_access::of(ranks).ranks.require_present();
    return ranks.leads();
  } catch (const error&) {
    return false;
  }
}

TEST_SUITE_BEGIN("team");

TEST_CASE("ranks end in the same operation, though a silent one let only some finish the last") {
  // After the five calls of `meet`, each gather is a collective and an agreement.
  for (const std::size_t call : {7U, 8U}) {
    CAPTURE(call);
    threaded_ranks all(3);
    all.timeout = 1;
    all.faults[2] = {call, threaded_ranks::mishap::silence, true};
    std::array<int, 3> finished{};
    all.run([&](const team& ranks) {
      for (int& done = finished.at(ranks.rank()); done < 9; ++done) {
        const std::vector<int> each = ranks.gather(done);
        CHECK(std::ranges::count(each, done) == std::ssize(each));
      }
      return 7;
    });
    CHECK(finished[0] == (call == 7 ? 2 : 3));
    CHECK(finished[1] == finished[0]);
    REQUIRE(all.reports.size() == 1);
    CHECK(all.reports[0].starts_with("rank 2 on host2 was silent for too long: "));
  }
}

TEST_CASE("a split network leaves one writer, and ends both sides") {
  struct split {
    std::set<std::size_t> side;
    std::size_t writer;
  };
  for (const split& each : {split{{0}, 1}, split{{1, 2}, 0}}) {
    threaded_ranks all(4);
    all.timeout = 1;
    std::latch met(4);
    std::array<bool, 4> writes{};
    all.run([&](const team& ranks) {
      met.arrive_and_wait();
      all.split_off(each.side);
      static_cast<void>(ranks.gather(0));
      writes.at(ranks.rank()) = may_write(ranks);
      return 7;
    });
    CHECK(std::ranges::count(writes, true) == 1);
    CHECK(writes.at(each.writer));
    CHECK(std::ranges::count(all.statuses, 1) == 4);
    CHECK(all.reports.size() == 2);
  }
}

TEST_CASE("a leader that wakes after it was excluded writes nothing, and leaves quietly") {
  threaded_ranks all(3);
  all.timeout = 1;
  std::latch excluded(2);
  all.run([&](const team& ranks) {
    if (ranks.rank() == 0) {
      excluded.wait();
      CHECK(!may_write(ranks));
    }
    static_cast<void>(ranks.gather(0));
    CHECK(may_write(ranks) == (ranks.rank() == 1));
    excluded.count_down();
    return 7;
  });
  CHECK((all.statuses == std::vector<std::optional<int>>{0, 1, 1}));
  CHECK(all.reports.size() == 1);
}

TEST_SUITE_END();

}  // namespace
}  // namespace egg::test::team_silence
