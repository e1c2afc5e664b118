#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "kernels/formulas.hpp"
#include "support/backends.hpp"

namespace egg::test {
namespace {

/// Operands that are carved from one buffer, at offsets in bytes.
struct arena {
  template <class T = std::int8_t>
  matrix_view<T> at(std::size_t offset, std::size_t rows = 4, std::size_t cols = 16) {
    return {reinterpret_cast<T*>(bytes + offset), rows, cols};
  }

  alignas(64) std::int8_t bytes[4096] = {};
};

template <class Action>
bool refuses_overlap(Action action) {
  return mentions(error_from(action), "overlap");
}

TEST_CASE("views overlap exactly when they share a byte") {
  arena memory;
  random_source random(0);
  const auto any_view = [&]<class T>(T /*element*/) {
    const std::size_t cols = random.below(5);
    return matrix_view<T>(memory.at<T>(random.below(24) * sizeof(T)).data(), random.below(6), cols,
                          cols + random.below(9));
  };
  for (int trial = 0; trial < 20'000; ++trial) {
    const auto narrow = any_view(std::int8_t{});
    const auto broad = any_view(std::int16_t{});
    std::set<const void*> addresses;
    for (std::size_t i = 0; i < narrow.rows() * narrow.cols(); ++i) {
      addresses.insert(&narrow(i / narrow.cols(), i % narrow.cols()));
    }
    bool shares = false;
    for (std::size_t i = 0; i < broad.rows() * broad.cols(); ++i) {
      const auto* low = reinterpret_cast<const char*>(&broad(i / broad.cols(), i % broad.cols()));
      shares = shares || addresses.contains(low) || addresses.contains(low + 1);
    }
    REQUIRE(detail::overlap(narrow, broad) == shares);
    REQUIRE(detail::overlap(broad, narrow) == shares);
  }
}

TEST_CASE("attention refuses an output on k, on v, or partly on q") {
  arena memory;
  const auto into = [&](matrix_view<std::int8_t> out) {
    return error_from([&] { attention(memory.at(256), memory.at(512), memory.at(768), out); });
  };
  CHECK(mentions(into(memory.at(512)), "overlaps k"));
  CHECK(mentions(into(memory.at(768 + 63)), "overlaps v"));
  CHECK(mentions(into(memory.at(768 - 63)), "overlaps v"));
  CHECK(mentions(into(memory.at(256 + 16)), "overlaps q"));
  CHECK(mentions(into({memory.bytes + 256, 4, 16, 32}), "overlaps q"));
  CHECK(into(memory.at(256)).empty());
  CHECK(into(memory.at(768 + 64)).empty());
  CHECK(into(memory.at(768 - 64)).empty());
}

TEST_CASE("attention takes blocks of one matrix, and an output in a cache's unfilled rows") {
  arena memory;
  const auto part = [&](std::size_t i) { return memory.at(0, 4, 64).block(0, 16 * i, 4, 16); };
  CHECK_NOTHROW(attention(part(0), part(1), part(2), part(0)));
  CHECK_NOTHROW(attention(part(0), part(1), part(2), part(3)));
  const auto cache = memory.at(0, 8);
  const auto into_row = [&](std::size_t row) {
    attention(memory.at(512, 2), cache, cache, cache.block(row, 0, 2, 16),
              {.sequences = 2, .length = 2});
  };
  CHECK_NOTHROW(into_row(2));
  CHECK(refuses_overlap([&] { into_row(3); }));
}

TEST_CASE("products refuse a result that overlaps an input") {
  arena memory;
  const packed_weights<> weights(memory.at(0, 16));
  const auto x = memory.at(256);
  const perturbation noise{.a = memory.at(512), .b = memory.at(768)};
  const auto bias = memory.at<std::int32_t>(1024, 1);
  CHECK(refuses_overlap([&] { gemm(x, weights, memory.at<std::int32_t>(4)); }));
  for (const std::size_t offset : {256U, 512U, 768U, 1024U}) {
    const requantize rule{.out = memory.at(offset), .bias = {bias.data(), 16}};
    CHECK(refuses_overlap([&] { gemm(x, perturbed(weights, noise), rule); }));
  }
  std::vector<float> reals(16);
  const matrix_view<float> square(reals.data(), 4, 4);
  CHECK(refuses_overlap([&] {
    gemm(scaled_rows<>(square), scaled_weights<>(square), square, {.bias = {reals.data(), 4}});
  }));

  const gru_cell<packed_weights<>> cell{weights, weights,        weights,
                                        weights, memory.at(512), memory.at(768)};
  const auto step = [&](std::size_t state, std::size_t workspace) {
    gru_step(x, cell, memory.at(state), memory.at(workspace, 4, 48));
  };
  CHECK_NOTHROW(step(256, 2048));
  CHECK(refuses_overlap([&] { step(768 + 16, 2048); }));
  for (const std::size_t workspace : {256U, 512U, 768U, 1024U}) {
    CHECK(refuses_overlap([&] { step(1024, workspace); }));
  }
}

TEST_CASE("row kernels refuse an output that overlaps an input") {
  arena memory;
  const auto x = memory.at(0);
  for (const std::size_t offset : {1U, 256U, 512U}) {
    CHECK(refuses_overlap(
        [&] { layernorm(x, memory.at(256, 1), memory.at(512), memory.at(offset)); }));
  }
  const auto logits = memory.at<std::int16_t>(0);
  CHECK(refuses_overlap([&] { rescale(logits, memory.at(16)); }));
  CHECK(refuses_overlap([&] { rescale(logits, {memory.bytes, 4, 16, 64}); }));
  const std::span tokens(memory.at<std::uint32_t>(1024).data(), 4);
  const perturbation noise{.a = memory.at(512), .b = memory.at(768)};
  for (const std::size_t offset : {0U, 513U, 769U, 1024U}) {
    CHECK(refuses_overlap([&] { embed(memory.at(0, 16), tokens, noise, memory.at(offset)); }));
  }
  for (const std::size_t offset : {0U, 513U, 769U}) {
    CHECK(refuses_overlap([&] { perturb_vector(memory.at(0, 1), noise, memory.at(offset)); }));
  }
  for (const std::size_t offset : {64U, 1028U}) {
    CHECK(refuses_overlap(
        [&] { cross_entropy(logits, tokens, {memory.at<std::int32_t>(offset).data(), 4}); }));
  }
}

TEST_CASE_TEMPLATE("rescale narrows in place", Arch, EGG_ARCHITECTURES) {
  random_source random(0);
  const guarded_matrix<std::int16_t> x(random, 5, 75);
  const guarded_bytes apart(random, 5, 75);
  rescale<Arch>(x.view(), apart.view());
  const matrix_view<std::int8_t> in_place(reinterpret_cast<std::int8_t*>(x.view().data()), 5, 75);
  rescale<Arch>(x.view(), in_place);
  CHECK(apart.holds(in_place));
}

}  // namespace
}  // namespace egg::test
