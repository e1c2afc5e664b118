// The VNNI and AMX variants, with their instructions replaced by models that follow the pseudocode
// in Intel's manual. That tests all of their packing and tiling on any processor with AVX2.

#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "kernels/quantized_layer.hpp"
#include "kernels/scaled_formulas.hpp"

#ifndef __AVX2__

TEST_CASE("the VNNI and AMX variants are exact on models of their instructions" * doctest::skip()) {
}

#else

namespace egg::test {
namespace {

/// One 32-bit lane of vpdpbusd or tdpbsud: four unsigned bytes by four signed ones, wrapping.
std::uint32_t four_products(const void* unsigned_bytes, const void* signed_bytes) {
  int sum = 0;
  for (int i = 0; i < 4; ++i) {
    sum += static_cast<const std::uint8_t*>(unsigned_bytes)[i] *
           static_cast<const std::int8_t*>(signed_bytes)[i];
  }
  return static_cast<std::uint32_t>(sum);
}

struct vnni_model {
  [[maybe_unused]] static constexpr const char* name = "vnni-model";

  template <class Words, class Unsigned, class Signed>
  [[gnu::noinline]] static Words dot(Words sums, Unsigned as_unsigned, Signed as_signed) {
    std::uint32_t lanes[Words::size];
    std::uint32_t unsigned_terms[Words::size];
    std::uint32_t signed_terms[Words::size];
    std::memcpy(lanes, &sums, sizeof(lanes));
    std::memcpy(unsigned_terms, &as_unsigned, sizeof(lanes));
    std::memcpy(signed_terms, &as_signed, sizeof(lanes));
    for (std::size_t i = 0; i < Words::size; ++i) {
      lanes[i] += four_products(&unsigned_terms[i], &signed_terms[i]);
    }
    std::memcpy(&sums.data, lanes, sizeof(lanes));
    return sums;
  }

  /// vpdpwssd.
  template <class Words, class Halves>
  [[gnu::noinline]] static Words dot_words(Words sums, Halves first, Halves second) {
    std::uint32_t lanes[Words::size];
    std::int16_t terms[2][Halves::size];
    std::memcpy(lanes, &sums, sizeof(lanes));
    std::memcpy(terms[0], &first, sizeof(lanes));
    std::memcpy(terms[1], &second, sizeof(lanes));
    for (std::size_t i = 0; i < Halves::size; ++i) {
      lanes[i / 2] += static_cast<std::uint32_t>(terms[0][i] * terms[1][i]);
    }
    std::memcpy(&sums.data, lanes, sizeof(lanes));
    return sums;
  }
};

// AMX builds on AVX-512. Without that, its tiles are modelled at half their width.
#ifdef EGG_HAS_AVX512
using widest = arch::avx512;
#else
using widest = arch::avx2;
#endif

struct tiles_model {
  static inline bool system_refuses = false;
  static inline std::size_t requests = 0;
  static inline std::size_t configurations = 0;  ///< and releases, which also need permission
  static inline bool configured = false;
  static inline std::size_t multiplies = 0;
  static inline std::size_t streamed_rows = 0;
  static inline std::size_t streamed_panels = 0;
  static inline std::size_t bands_from_sums = 0;
  static inline std::size_t bands_from_corrections = 0;
  static inline std::uint32_t sums[2][16][widest::lanes];
  static inline std::uint8_t panel[64 * widest::lanes];

  static bool are_granted() {
    ++requests;
    return !system_refuses;
  }
  static void configure() {
    ++configurations;
    configured = true;
  }
  static void release() {
    ++configurations;
    configured = false;
  }

  template <bool Streams>
  static void load_panel(const std::int8_t* from) {
    streamed_panels += Streams ? 1 : 0;
    std::memcpy(panel, from, sizeof(panel));
  }

  template <int Band>
  static void load_sums(const std::int32_t* low, const std::int32_t* high, std::size_t stride) {
    constexpr std::size_t half = widest::lanes / 2;
    ++(low == high ? bands_from_corrections : bands_from_sums);
    for (std::size_t m = 0; m < 16; ++m) {
      std::memcpy(sums[Band][m], low + m * stride, half * sizeof(*low));
      std::memcpy(sums[Band][m] + half, high + m * stride, half * sizeof(*high));
    }
  }

  template <int Band>
  static void store_sums(std::int32_t* to, std::size_t stride) {
    for (std::size_t m = 0; m < 16; ++m) {
      std::memcpy(to + m * stride, sums[Band][m], sizeof(sums[Band][m]));
    }
  }

  template <int Band, bool Streams>
  [[gnu::noinline]] static void multiply_add(const std::int8_t* rows, std::size_t stride) {
    detail::require(configured, "a tile instruction would fault: the tiles are not configured");
    ++multiplies;
    streamed_rows += Streams ? 1 : 0;
    for (std::size_t m = 0; m < 16; ++m) {
      for (std::size_t i = 0; i < 16 * widest::lanes; ++i) {
        sums[Band][m][i % widest::lanes] +=
            four_products(panel + 4 * i, rows + m * stride + i / widest::lanes * 4);
      }
    }
  }
};

using modelled_vnni = detail::vnni_products<arch::avx2, vnni_model>;
using modelled_amx = detail::amx_products<detail::vnni_products<widest, vnni_model>, tiles_model>;

TEST_CASE_TEMPLATE("gemm is exact on models of VNNI and AMX", Arch, modelled_vnni, modelled_amx) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const std::size_t m = awkward_size(random);
    const std::size_t n = awkward_size(random);
    const std::size_t k = seed < 3 ? 4200 : awkward_size(random);
    const guarded_bytes x(random, m, k);
    const guarded_bytes w(random, n, k);
    const guarded_matrix<std::int32_t> y(random, m, n);
    gemm(x.view(), packed_weights<dynamic, dynamic, Arch>(w.view()), y.view());
    REQUIRE(y.holds([&](std::size_t i, std::size_t j) {
      return exact_sum(x.view(), w.view(), nullptr, i, j);
    }));
  }
}

TEST_CASE_TEMPLATE("zero points, few outputs and cache blocks are exact on models of VNNI and AMX",
                   Arch, modelled_vnni, modelled_amx) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    random_layer layer =
        seed < 2 ? random_layer(seed, 133, 150, 1900) : random_layer::awkward(seed);
    REQUIRE(layer.gives_sums(product_of<Arch>(layer)));
  }
}

TEST_CASE("uint8 is read in place on the model of VNNI, and not past its end") {
  check_unsigned_rows<modelled_vnni>();
}

TEST_CASE("AMX's blocks, slices and pieces are exact on its model") {
  // Two blocks of three slices; a last band and rows left over; terms left over; fewer rows for a
  // greater depth; two pieces, with and without terms left over; a streamed panel.
  const std::size_t shapes[][3] = {{288, 130, 2112}, {91, 200, 1344}, {70, 130, 2100},
                                   {200, 70, 4160},  {128, 45, 6272}, {125, 45, 6300},
                                   {32, 70, 1536}};
  std::uint64_t seed = 0;
  for (const auto& shape : shapes) {
    CAPTURE(++seed);
    random_layer layer(seed, shape[0], shape[1], shape[2]);
    const auto multiply = product_of<modelled_amx>(layer);
    CHECK(layer.gives_sums(multiply));
    if (seed == 2) CHECK(layer.gives_bytes(multiply));
  }
}

TEST_CASE("AMX streams one operand, and reads its sums back only for a further slice") {
  const auto multiply = [](std::size_t m, std::size_t n, std::size_t k) {
    tiles_model::streamed_rows = tiles_model::streamed_panels = 0;
    tiles_model::bands_from_sums = tiles_model::bands_from_corrections = 0;
    random_layer layer(m, m, n, k);
    CHECK(layer.gives_sums(product_of<modelled_amx>(layer)));
  };
  multiply(32, 64, 128);
  CHECK(tiles_model::streamed_rows + tiles_model::streamed_panels == 0);
  CHECK(tiles_model::bands_from_sums == 0);

  multiply(32, 64, 1024);
  CHECK(tiles_model::streamed_rows == 0);
  CHECK(tiles_model::streamed_panels > 0);
  CHECK(tiles_model::bands_from_sums == 0);

  multiply(64, 160, 2048);
  CHECK(tiles_model::streamed_rows > 0);
  CHECK(tiles_model::streamed_panels == 0);
  CHECK(tiles_model::bands_from_sums == tiles_model::bands_from_corrections);
}

TEST_CASE_TEMPLATE("the scaled gemm follows its formula on models of VNNI and AMX", Arch,
                   modelled_vnni, modelled_amx) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    REQUIRE(scaled_gemm_follows_formula<Arch>(seed));
  }
}

TEST_CASE("an epilogue may run another product on the model of AMX") {
  random_source random(1);
  const guarded_bytes x(random, 80, 64);
  const guarded_bytes w(random, 40, 64);
  const guarded_matrix<std::int32_t> y(random, 80, 40);
  const packed_weights<dynamic, dynamic, modelled_amx> packed(w.view());
  int calls = 0;
  CHECK_NOTHROW(gemm(x.view(), packed, [&](const tile& /*sums*/) {
    ++calls;
    gemm(x.view(), packed, y.view());
  }));
  CHECK(calls > 1);
  const packed_weights<dynamic, dynamic, modelled_amx> narrow(guarded_bytes(random, 3, 256).view());
  gemm(guarded_bytes(random, 1, 256).view(), narrow, [](const tile& /*sums*/) {});
  CHECK_FALSE(tiles_model::configured);
}

TEST_CASE("a product too shallow for AMX does not ask the system for its registers") {
  random_source random(2);
  const guarded_bytes x(random, 48, 16);
  const guarded_matrix<std::int32_t> y(random, 48, 48);
  const std::size_t before = tiles_model::requests;
  gemm(x.view(), packed_weights<dynamic, dynamic, modelled_amx>(x.view()), y.view());
  CHECK(tiles_model::requests == before);
}

TEST_CASE("where the system refuses AMX's registers, VNNI does the work on the same weights") {
  random_source random(3);
  const guarded_bytes x(random, 80, 200);
  const guarded_bytes w(random, 40, 200);
  const guarded_matrix<std::int32_t> y(random, 80, 40);
  const packed_weights<dynamic, dynamic, modelled_amx> packed(w.view());
  const auto instructions = [] { return tiles_model::configurations + tiles_model::multiplies; };
  const std::size_t before = instructions();

  tiles_model::system_refuses = true;
  CHECK_NOTHROW(gemm(x.view(), packed, y.view()));
  CHECK_NOTHROW(gemm(x.view(), packed, [](const tile& /*sums*/) {}));
  const detail::kernel_table kernels = detail::kernels_as_they_run<modelled_amx>();
  CHECK_NOTHROW(detail::self_test(kernels));
  tiles_model::system_refuses = false;

  CHECK(instructions() == before);
  CHECK(std::string(kernels.name) == vnni_model::name);
  CHECK(y.holds(
      [&](std::size_t i, std::size_t j) { return exact_sum(x.view(), w.view(), nullptr, i, j); }));
}

TEST_CASE("block operations pass the known-answer check on models of VNNI and AMX") {
  CHECK_NOTHROW(native_backend<modelled_vnni>());
  const std::size_t before = tiles_model::multiplies;
  CHECK(native_backend<modelled_amx>().name() == "amx");
  CHECK(tiles_model::multiplies > before);
  CHECK_FALSE(tiles_model::configured);
}

}  // namespace
}  // namespace egg::test

#endif
