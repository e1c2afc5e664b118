// Compiled and linked with -ffast-math, as a user's program may be.

#include <doctest/doctest.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "egg/es/fitness.hpp"
#include "egg/es/options.hpp"
#include "egg/ops/scaled_gemm.hpp"
#include "kernels/layer_digest.hpp"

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

TEST_CASE("the standard layers keep their bits") {
  CHECK(layer_digest<arch::native>() == expected_layer_digest);
}

TEST_CASE("the standard layers keep a NaN, and read -infinity as a mask") {
  constexpr std::size_t size = 19;
  for (std::size_t k = 0; k < size; ++k) {
    CAPTURE(k);
    std::vector<float> values(size, 1);
    std::vector<float> results(size);
    const matrix_view<const float> x(values.data(), 1, size);
    const matrix_view<float> y(results.data(), 1, size);
    values[k] = from_bits<float>(0xff800000U);
    softmax(x, y);
    REQUIRE((std::bit_cast<std::uint32_t>(y(0, k)) == 0 && !holds_nan(y(0, size - 1))));

    values[k] = from_bits<float>(k % 2 == 0 ? 0x7fc00000U : 0xffc00001U);
    softmax(x, y);
    REQUIRE(holds_nan(y(0, 0)));
    layer_norm(x, {}, y);
    REQUIRE(holds_nan(y(0, 0)));
    gelu(x, y);
    REQUIRE(holds_nan(y(0, k)));
    const std::vector<float> ones(size, 1);
    const heads_view<const float> sound(ones.data(), 1, 1, 1, size);
    for (const auto products : {attention_products::int16, attention_products::float32}) {
      scaled_dot_product_attention(sound, split_heads(x, 1), sound, split_heads(y, 1),
                                   {.products = products});
      REQUIRE(holds_nan(y(0, 0)));
    }
    std::uint8_t bytes[size];
    quantize(x, quantized{matrix_view(+bytes, 1, size), 1.0F, 7});
    REQUIRE(bytes[k] == 0);
    REQUIRE_THROWS_AS(dynamic_quantize(x, matrix_view(+bytes, 1, size)), error);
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
