#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/formulas.hpp"
#include "support/backends.hpp"

namespace egg::test {
namespace {

/// The operands of one query of one head: its keys and values are those that it may see.
struct one_query {
  const std::int8_t* q;
  const_bytes keys;
  const_bytes values;

  [[nodiscard]] std::vector<std::int64_t> documented() const {
    const auto size = static_cast<double>(keys.cols());
    const auto divisor = (726'817 * static_cast<std::int64_t>(std::sqrt(size) * 65'536)) >> 16;
    const int shift = std::ilogb(static_cast<double>(divisor));
    const auto multiplier =
        std::min<std::int64_t>(((std::int64_t{32'768} << shift) + divisor / 2) / divisor, 32'512);
    std::vector<std::int64_t> weights(keys.rows());
    for (std::size_t j = 0; j < keys.rows(); ++j) {
      const std::int64_t sum = exact_dot(q, keys.row(j), keys.cols()) >> (shift - 16);
      weights[j] = (std::clamp<std::int64_t>(sum, -32'768, 32'767) * multiplier + 16'384) >> 15;
    }
    const std::int64_t top = std::ranges::max(weights);
    std::int64_t total = 0;
    for (std::int64_t& each : weights) {
      const std::int64_t mantissa =
          std::lround(512 * std::exp2(static_cast<double>((top - each) % 16) / -16));
      total += each = (8 * mantissa) >> std::min<std::int64_t>((top - each) / 16, 63);
    }
    const std::int64_t reciprocal = std::llround(0x1p31 / static_cast<double>(total));
    std::vector<std::int64_t> out(keys.cols());
    for (std::size_t k = 0; k < out.size(); ++k) {
      for (std::size_t j = 0; j < keys.rows(); ++j) out[k] += weights[j] * values(j, k);
      out[k] = clipped(((out[k] >> 8) * reciprocal + (1 << 22)) >> 23);
    }
    return out;
  }

  [[nodiscard]] std::vector<double> real() const {
    std::vector<double> scores(keys.rows());
    for (std::size_t j = 0; j < keys.rows(); ++j) {
      scores[j] = static_cast<double>(exact_dot(q, keys.row(j), keys.cols())) / 256 /
                  std::sqrt(static_cast<double>(keys.cols()));
    }
    const double top = std::ranges::max(scores);
    double total = 0;
    for (double& each : scores) total += each = std::exp(each - top);
    std::vector<double> out(keys.cols());
    for (std::size_t i = 0; i < keys.rows() * out.size(); ++i) {
      out[i % out.size()] +=
          scores[i / out.size()] / total * values(i / out.size(), i % out.size());
    }
    return out;
  }
};

struct attention_case {
  attention_case(random_source& random, std::size_t size, std::size_t query_count,
                 std::size_t key_count, attention_options chosen)
      : options{chosen.heads, chosen.sequences, key_count},
        queries(query_count),
        room(key_count + random.one_of<std::size_t>({0, 0, 3})),
        q(random, options.sequences * queries, options.heads * size),
        k(random, options.sequences * room, options.heads * size),
        v(random, options.sequences * room, options.heads * size),
        out(random, options.sequences * queries, options.heads * size) {}

  [[nodiscard]] one_query at(std::size_t row, std::size_t head) const {
    const std::size_t size = q.view().cols() / options.heads;
    const std::size_t seen = options.length - queries + row % queries + 1;
    return {&q(row, head * size), k.view().block(row / queries * room, head * size, seen, size),
            v.view().block(row / queries * room, head * size, seen, size)};
  }

  template <class Arch, std::size_t HeadSize = dynamic>
  void check() const {
    std::vector<std::int64_t> expected;
    for (std::size_t i = 0; i < q.view().rows() * options.heads; ++i) {
      const auto one = at(i / options.heads, i % options.heads).documented();
      expected.insert(expected.end(), one.begin(), one.end());
    }
    attention<Arch, HeadSize>(q.view(), k.view(), v.view(), out.view(), options);
    REQUIRE(
        out.holds([&](std::size_t m, std::size_t n) { return expected[m * q.view().cols() + n]; }));
    attention<Arch, HeadSize>(q.view(), k.view(), v.view(), q.view(), options);
    REQUIRE(q.holds(out.view()));
  }

  attention_options options;
  std::size_t queries, room;
  guarded_bytes q, k, v, out;
};

TEST_CASE_TEMPLATE("attention follows its formula, in place too", Arch, EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const auto size = random.one_of<std::size_t>({8, 16, 24, 32, 40, 64, 136});
    const std::size_t keys = awkward_size(random);
    const auto queries = random.one_of<std::size_t>({keys, keys, 1, 1 + random.below(keys)});
    attention_case(random, size, queries, keys, {1 + random.below(3), 1 + random.below(2)})
        .check<Arch>();
  }
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    attention_case(random, 8, 9, max_window, {}).check<Arch>();
    attention_case(random, seed % 2 == 0 ? max_head_size : 536, 9, 10, {}).check<Arch>();
    attention_case(random, 16, 37, 37, {.heads = 2}).check<Arch, 16>();
  }
}

TEST_CASE_TEMPLATE("many short windows follow the formula", Arch, EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const std::size_t size = 8 * (1 + seed % 4);
    const auto keys = random.one_of<std::size_t>({1, 2, 7, 16, 31, 32, 33});
    attention_case(random, size, keys, keys, {3, 11 + random.below(12)}).check<Arch>();
  }
}

TEST_CASE_TEMPLATE("a token against the cache equals its row of the whole window", Arch,
                   EGG_ARCHITECTURES) {
  random_source random(0);
  const guarded_bytes qkv(random, 70, 144, pattern::small);
  const auto part = [&](std::size_t index) { return qkv.view().block(0, 48 * index, 70, 48); };
  const guarded_bytes whole(random, 70, 48);
  const guarded_bytes decoded(random, 70, 48);
  attention<Arch>(part(0), part(1), part(2), whole.view(), {.heads = 2});
  for (std::size_t t = 0; t < 70; ++t) {
    attention<Arch>(part(0).block(t, 0, 1, 48), part(1), part(2), decoded.view().block(t, 0, 1, 48),
                    {.heads = 2, .length = t + 1});
  }
  CHECK(decoded.holds(whole.view()));
}

/// Each output's distance from double-precision attention.
std::vector<double> attention_errors(const guarded_bytes& q, const guarded_bytes& k,
                                     const guarded_bytes& v) {
  const std::size_t size = q.view().cols();
  std::vector<std::int8_t> out(q.view().rows() * size);
  attention(q.view(), k.view(), v.view(), {out.data(), q.view().rows(), size});
  std::vector<double> errors;
  for (std::size_t i = 0; i < q.view().rows(); ++i) {
    const one_query query{&q(i, 0), k.view().block(0, 0, i + 1, size), v.view()};
    for (const double real : query.real()) errors.push_back(std::abs(out[errors.size()] - real));
  }
  return errors;
}

TEST_CASE("attention stays within its stated error of double precision") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const auto size = random.one_of<std::size_t>({8, 24, 64, 120});
    const std::size_t keys = awkward_size(random);
    const guarded_bytes q(random, keys, size);
    const guarded_bytes k(random, keys, size);
    const guarded_bytes v(random, keys, size, seed % 2 == 0 ? pattern::small : pattern::extremes);
    const double range = seed % 2 == 0 ? 60 : 255;
    CHECK(std::ranges::max(attention_errors(q, k, v)) <=
          1.1 + (0.025 + static_cast<double>(keys) / 4096) * range);
  }
  // On values of about deviation one, the error is little more than the output's own rounding.
  random_source random(0);
  const guarded_bytes q(random, 256, 64, pattern::small);
  const guarded_bytes k(random, 256, 64, pattern::small);
  const guarded_bytes v(random, 256, 64, pattern::small);
  CHECK(std::ranges::max(attention_errors(q, k, v)) < 1);
}

TEST_CASE("a rope table holds the real cosines and sines, to one unit") {
  for (const std::size_t size : {8U, 64U, 136U}) {
    for (const std::uint64_t base : {2U, 10'000U, 1U << 24}) {
      const rope_table table(size, 600, base);
      double worst = 0;
      for (std::size_t i = 0; i < 600 * size; i += 2) {
        const double power = static_cast<double>(i % size) / static_cast<double>(size);
        const std::size_t position = i / size;
        const double angle = static_cast<double>(position) * std::pow(base, -power);
        worst = std::max({worst, std::abs(table.at(position)[i % size] - 16'384 * std::cos(angle)),
                          std::abs(table.at(position)[i % size + 1] - 16'384 * std::sin(angle))});
      }
      CHECK(worst < 0.501);
    }
  }
}

TEST_CASE_TEMPLATE("rope follows its formula", Arch, EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const std::size_t size = 8 * (1 + random.below(9));
    const std::size_t cols = size * (1 + random.below(3));
    const std::size_t first = random.below(40);
    const rope_table table(size, first + 5);
    random_source twin = random;
    const guarded_bytes x(random, 5, cols);
    const guarded_bytes before(twin, 5, cols);
    rope<Arch>(x.view(), table, first);
    REQUIRE(x.holds([&](std::size_t m, std::size_t k) {
      const std::int16_t* turn = &table.at(first + m)[k % size / 2 * 2];
      const int across = k % 2 == 0 ? -before(m, k + 1) : before(m, k - 1);
      return clipped((before(m, k) * turn[0] + across * turn[1] + 8192) >> 14);
    }));
  }
}

TEST_CASE("attention and rope refuse bad shapes, and name the cause") {
  random_source random(0);
  const guarded_bytes x(random, 6, 32);
  const auto refusal = [&](std::size_t keys, const attention_options& options) {
    const const_bytes cache = x.view().block(0, 0, keys, 32);
    return error_from([&] { attention(x.view(), cache, cache, x.view(), options); });
  };
  CHECK(mentions(refusal(6, {.heads = 3}), "3 heads do not divide the width 32"));
  CHECK(mentions(refusal(6, {.heads = 0}), "0 heads"));
  CHECK(mentions(refusal(6, {.heads = 8}), "multiple of 8"));
  CHECK(mentions(refusal(6, {.sequences = 4}), "sequences"));
  CHECK(mentions(refusal(6, {.length = 7}), "length"));
  CHECK(mentions(refusal(5, {}), "its own key"));
  const guarded_bytes too_long(random, max_window + 1, 32);
  CHECK_THROWS_AS(attention(x.view(), too_long.view(), too_long.view(), x.view()), error);
  CHECK_THROWS_AS((attention<arch::native, 16>(x.view(), x.view(), x.view(), x.view())), error);
  CHECK_THROWS_AS(rope(x.view(), rope_table(24, 6)), error);
  CHECK_THROWS_AS(rope(x.view(), rope_table(16, 6), 1), error);
  CHECK_THROWS_AS(rope_table(12, 6), error);
}

}  // namespace
}  // namespace egg::test
