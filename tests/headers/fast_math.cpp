// Compiled and linked with -ffast-math, as a user's program may be.

#include <doctest/doctest.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "egg/es/fitness.hpp"
#include "egg/es/options.hpp"
#include "egg/ops/scaled_gemm.hpp"

namespace egg::test {
namespace {

/// The compiler may not see which bits these are.
template <class Real, class Bits>
Real from_bits(Bits bits) {
  const volatile Bits hidden = bits;
  return std::bit_cast<Real>(+hidden);
}

bool holds_nan(const float& value) {
  const volatile auto bits = std::bit_cast<std::uint32_t>(value);
  return (bits & 0x7fffffffU) > 0x7f800000U;
}

TEST_CASE_TEMPLATE("a NaN or an infinity in a product gives NaN", Arch, arch::scalar,
                   arch::native) {
  constexpr std::size_t depth = 40;
  for (const std::uint32_t bad : {0x7fc00000U, 0xffc00001U, 0x7f800000U, 0xff800000U}) {
    for (std::size_t k = 0; k < depth; ++k) {
      INFO("bits ", bad, " at ", k);
      std::vector<float> values(2 * depth, 1);
      values[depth + k] = from_bits<float>(bad);
      const matrix_view<const float> both(values.data(), 2, depth);
      float y[4] = {};
      gemm(scaled_rows<Arch>(both), scaled_weights<dynamic, dynamic, Arch>(both), {y, 2, 2});
      REQUIRE((holds_nan(y[1]) && holds_nan(y[2]) && holds_nan(y[3])));
      REQUIRE((!holds_nan(y[0]) && y[0] > 39 && y[0] < 41));
    }
  }
}

TEST_CASE("a NaN is refused as an option and as a fitness") {
  const auto nan = from_bits<double>(std::uint64_t{0x7ff8} << 48);
  CHECK_THROWS_AS(detail::require_valid({.lr = nan}), option_error);
  CHECK_THROWS_AS(detail::require_valid({.cols = 1, .sigma_scale = nan}, {}), option_error);
  CHECK_THROWS_AS(detail::key_of(nan, 0), error);
  CHECK_THROWS_AS(detail::key_of(from_bits<float>(0x7fc00000U), 0), error);
}

TEST_CASE("a fitness of -infinity is a failure, and a subnormal one is not zero") {
  CHECK((detail::key_of(from_bits<float>(0xff800000U), 0) == detail::failed_fitness));
  CHECK((detail::key_of(from_bits<float>(1U), 0) == detail::key_of(0x1p-149, 0)));
}

}  // namespace
}  // namespace egg::test
