#include "egg/es/fitness.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "support/backends.hpp"
#include "support/random_data.hpp"

namespace egg::test::fitness_keys {
namespace {

template <class T>
detail::fitness_key key(T value) {
  return detail::key_of(value, 0);
}

template <class First, class Second>
long double difference(First first, Second second) {
  const detail::difference_key d = detail::difference_of(key(first), key(second));
  const auto size = static_cast<long double>(std::abs(d) % (std::int64_t{1} << 47));
  return std::ldexp(d < 0 ? -size : size, static_cast<int>(std::abs(d) >> 47) - 32'768 - 47);
}

TEST_CASE("a number has one key, whatever its type") {
  for (const int value : {0, 1, -1, 6, -100, 127}) {
    for (const detail::fitness_key other :
         {key(static_cast<std::int8_t>(value)), key(std::int64_t{value}),
          key(static_cast<float>(value)), key(static_cast<double>(value)),
          key(static_cast<long double>(value))}) {
      CHECK((other == key(value)));
    }
  }
  CHECK((key(-0.0) == key(0U)));
  CHECK((key(INT64_MIN) == key(-0x1p63F)));
  CHECK((key(std::uint64_t{1} << 63) == key(0x1p63)));
  CHECK((key(0x3p-149F) == key(0x3p-149)));  // subnormal as a float only
}

TEST_CASE("keys are in the order of their numbers, with failure below all") {
  using real = std::numeric_limits<double>;
  const std::vector keys = {key(-real::infinity()),
                            key(std::numeric_limits<long double>::lowest()),
                            key(-1e200),
                            key(INT64_MIN),
                            key(INT64_MIN + 1),
                            key(-0.5F),
                            key(-real::denorm_min()),
                            key(0),
                            key(real::denorm_min()),
                            key(real::min()),
                            key(0.1),
                            key(0.1F),
                            key(INT64_MAX),
                            key(UINT64_MAX - 1),
                            key(UINT64_MAX),
                            key(0x1p64),
                            key(real::max())};
  CHECK((std::ranges::adjacent_find(keys, std::greater_equal{}) == keys.end()));
}

TEST_CASE_TEMPLATE("NaN and +infinity are refused, and -infinity is a failure", T, float, double,
                   long double) {
  using real = std::numeric_limits<T>;
  CHECK(mentions(error_from([] { key(real::quiet_NaN()); }), "is NaN"));
  CHECK(mentions(error_from([] { key(-real::quiet_NaN()); }), "is NaN"));
  CHECK(mentions(error_from([] { key(real::infinity()); }), "is +infinity"));
  const detail::fitness_key failed = key(-real::infinity());
  CHECK(detail::difference_of(failed, failed) == 0);
  CHECK(detail::difference_of(key(real::lowest()), failed) == detail::infinite_difference);
  CHECK(detail::difference_of(failed, key(0)) == -detail::infinite_difference);
  CHECK(detail::difference_of(key(real::max()), key(real::lowest())) < detail::infinite_difference);
  CHECK(detail::difference_of(key(real::denorm_min()), key(0)) > 0);
}

TEST_CASE("a difference keeps 47 bits, however large or close its terms") {
  CHECK(difference(INT64_MAX, INT64_MAX - 1) == 1);
  CHECK(difference(INT64_MAX, 0x1p63) == -1);
  CHECK(difference(3, 0.25F) == 2.75L);
  CHECK(difference(0, 0x1p-1000) == -0x1p-1000L);
  CHECK(difference(0x1p600, -0x1p-600) == 0x1p600L);
  CHECK(difference(0x1p600, std::nextafter(0x1p600, 0.0)) == 0x1p547L);
  random_source random(5);
  const auto draw = [&] {
    return std::ldexp(random.between(-99'999, 99'999) / 7.0, random.between(-70, 70));
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const double first = draw();
    const double second = draw();
    const long double expected = first - second;
    REQUIRE(std::abs(difference(first, second) - expected) <= std::abs(expected) * 0x1.1p-46L);
  }
}

}  // namespace
}  // namespace egg::test::fitness_keys
