#include "egg/es/statistics.hpp"

#include <doctest/doctest.h>

#include "es/helpers.hpp"

namespace egg::test {
namespace {

TEST_CASE("statistics describe the values") {
  const value_statistics found = statistics_of(int8s{127, -127, 3, 3, 3, 3, -6, -6});
  CHECK(found.mean == 0);
  CHECK(found.deviation == doctest::Approx(63.6062));
  CHECK(found.entropy == 1.75);
  CHECK(found.saturation == 0.25);
  CHECK(statistics_of(int8s(9, 5)).deviation == 0);
  CHECK(share_moved(int8s{1, 2, 3, 4}, int8s{1, 2, 0, 4}) == 0.25);
  CHECK_THROWS_AS(share_moved(int8s{1}, int8s{1, 2}), error);
}

}  // namespace
}  // namespace egg::test
