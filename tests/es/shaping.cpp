#include "egg/es/shaping.hpp"

#include <doctest/doctest.h>

#include <cstdint>
#include <vector>

#include "es/helpers.hpp"

namespace egg::test {
namespace {

int8s shaped_as(fitness_shaping shaping, const std::vector<std::int64_t>& fitness) {
  detail::reducer alone(fitness.size());
  return detail::shape_scores(
             fitness, 0, detail::loss_shaping_of({.fitness = shaping, .dead_zone = 0.5}), 0, alone)
      .weights;
}

TEST_CASE("fitness shaping gives the documented values, over all of int64") {
  const std::vector<std::int64_t> plain = {10, 0, 0, 30, 7, 7, 45, 5};
  CHECK(shaped_as(fitness_shaping::sign, plain) == int8s{64, -64, 0, 64});
  CHECK(shaped_as(fitness_shaping::magnitude, plain) == int8s{16, -48, 0, 64});
  // The mean difference is 20, so 10 is just inside the zone.
  CHECK(shaped_as(fitness_shaping::dead_zone, plain) == int8s{0, -64, 0, 64});
  CHECK(shaped_as(fitness_shaping::dead_zone, {11, 0, 0, 29, 7, 7, 45, 5})[0] == 64);
  // The ranks are 5, ½, ½, 6, 3½, 3½, 7 and 2.
  CHECK(shaped_as(fitness_shaping::rank, plain) == int8s{38, -47, 0, 43});

  const std::vector<std::int64_t> extreme = {INT64_MAX, INT64_MIN, INT64_MIN, INT64_MAX};
  CHECK(shaped_as(fitness_shaping::sign, extreme) == int8s{64, -64});
  CHECK(shaped_as(fitness_shaping::dead_zone, extreme) == int8s{64, -64});
  CHECK(shaped_as(fitness_shaping::magnitude, extreme) == int8s{32, -32});

  std::vector<std::int64_t> ties(20, 5);
  CHECK(shaped_as(fitness_shaping::magnitude, ties) == int8s(10, 0));
  CHECK(shaped_as(fitness_shaping::rank, ties) == int8s(10, 0));
  ties[1] = 6;
  CHECK(shaped_as(fitness_shaping::magnitude, ties)[0] == -127);
}

TEST_CASE("rank shaping ignores any rising change of scale") {
  const std::vector<std::int64_t> fitness = random_fitness(200);
  std::vector<std::int64_t> cubes = fitness;
  for (std::int64_t& each : cubes) each *= each * each;
  CHECK(shaped_as(fitness_shaping::rank, cubes) == shaped_as(fitness_shaping::rank, fitness));
  CHECK(shaped_as(fitness_shaping::magnitude, cubes) !=
        shaped_as(fitness_shaping::magnitude, fitness));
}

TEST_CASE("an earlier step's scale may be missing, or far from this one's") {
  const std::vector<std::int64_t> fitness = {INT64_MAX, INT64_MIN, 0, 1, 5, 5};
  const auto by_mean = [&](detail::int128 mean) {
    return detail::shape_pairs(fitness,
                               {detail::shaping_of({.fitness = fitness_shaping::magnitude}), mean});
  };
  CHECK(by_mean(0) == int8s{32, -32, 0});
  CHECK(by_mean(512) == int8s{127, -127, 0});
  CHECK(by_mean(detail::int128{1} << 96) == int8s{32, 0, 0});
}

}  // namespace
}  // namespace egg::test
