// Float attention, beside its definition in double precision.

#include <doctest/doctest.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/formulas.hpp"
#include "kernels/layer_digest.hpp"
#include "support/backends.hpp"

namespace egg::test {
namespace {

using std::size_t;

constexpr attention_products both_products[] = {attention_products::int16,
                                                attention_products::float32};

/// Heads side by side in a guarded matrix.
template <class T>
struct guarded_heads {
  guarded_heads(random_source& random, size_t batch, size_t heads, size_t positions, size_t size)
      : matrix(random, batch * positions, heads * size, pattern::all_zero),
        view(split_heads(matrix.view(), heads, batch)) {
    fill([&] { return any_real(random) / 2; });
  }

  void fill(auto next) const {
    const size_t cols = matrix.view().cols();
    for (size_t i = 0; i < matrix.view().rows() * cols; ++i)
      matrix(i / cols, i % cols) = static_cast<T>(next());
  }

  [[nodiscard]] std::span<T> row(size_t head, size_t position) const {
    return {view.row(0, head, position), view.size()};
  }

  guarded_matrix<T> matrix;
  heads_view<T> view;
};

struct sizes {
  size_t batch = 1;
  size_t kv_heads = 1;
  size_t group = 1;
  size_t queries;
  size_t keys;
  size_t size;
  size_t value_size = size;
};

template <class T>
T broadcast(const heads_view<const T>& view, size_t entry, size_t head, size_t query, size_t key) {
  return view.row(entry % view.batch(), head % view.heads(), query % view.positions())[key];
}

double norm_of(const float* row, size_t size) {
  double squares = 0;
  for (size_t i = 0; i < size; ++i) squares += double{row[i]} * row[i];
  return std::sqrt(squares);
}

struct problem {
  problem(random_source& random, sizes given)
      : n(given),
        q(random, n.batch, n.kv_heads * n.group, n.queries, n.size),
        k(random, n.batch, n.kv_heads, n.keys, n.size),
        v(random, n.batch, n.kv_heads, n.keys, n.value_size),
        out(random, n.batch, n.kv_heads * n.group, n.queries, n.value_size),
        again(random, n.batch, n.kv_heads * n.group, n.queries, n.value_size) {}

  template <class Arch>
  void run(const guarded_heads<float>& to) const {
    scaled_dot_product_attention<Arch>(q.view, k.view, v.view, to.view, options);
  }

  [[nodiscard]] bool both_agree() const { return again.matrix.holds(out.matrix.view()); }

  /// Whether every result is within the bound of docs/layers.md, and no other memory changed.
  [[nodiscard]] bool is_right() const {
    for (size_t i = 0; i < n.batch * q.view.heads() * n.queries; ++i) {
      if (!is_right(i / n.queries / q.view.heads(), i / n.queries % q.view.heads(), i % n.queries))
        return false;
    }
    return out.matrix.holds(out.matrix.view());
  }

  [[nodiscard]] bool is_right(size_t entry, size_t head, size_t query) const {
    const double scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(n.size)));
    const float* const asked = q.view.row(entry, head, query);
    std::vector<double> scores(n.keys, -HUGE_VAL);
    double top = -DBL_MAX;
    double reach = 0;
    for (size_t key = 0; key < n.keys; ++key) {
      const bool is_later = options.first_position ? key > query + *options.first_position
                                                   : key + n.queries > query + n.keys;
      if (options.causal && is_later) continue;
      if (!options.mask.is_empty() && !broadcast(options.mask, entry, head, query, key)) continue;
      const float* const row = k.view.row(entry, head / n.group, key);
      scores[key] = options.bias.is_empty() ? 0 : broadcast(options.bias, entry, head, query, key);
      for (size_t i = 0; i < n.size; ++i) scores[key] += scale * asked[i] * row[i];
      top = std::max(top, scores[key]);
      reach = std::max(reach, norm_of(row, n.size));
    }
    std::vector<double> sums(n.value_size);
    double total = 0;
    double peak = 0;
    for (size_t key = 0; key < n.keys; ++key) {
      if (std::isinf(scores[key])) continue;
      const double term = std::exp(scores[key] - top);
      const float* const row = v.view.row(entry, head / n.group, key);
      total += term;
      for (size_t i = 0; i < n.value_size; ++i) {
        sums[i] += term * row[i];
        peak = std::max<double>(peak, std::abs(row[i]));
      }
    }
    reach *= norm_of(asked, n.size) * std::abs(scale);
    const double allowed =
        peak * (options.products == attention_products::float32 ? 1e-6 + 2e-7 * reach
                                                                : 5e-4 + 2e-5 * reach);
    const float* const result = out.view.row(entry, head, query);
    return std::ranges::equal(sums, std::span(result, n.value_size), [&](double sum, float value) {
      return std::abs(value - (total == 0 ? 0 : sum / total)) <= allowed;
    });
  }

  sizes n;
  guarded_heads<float> q;
  guarded_heads<float> k;
  guarded_heads<float> v;
  guarded_heads<float> out;
  guarded_heads<float> again;
  dot_product_options options;
};

TEST_CASE_TEMPLATE("float attention is right for any shape, mask, bias and threads", Arch,
                   EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 80; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const bool is_long = seed % 4 == 0;
    const sizes n{.batch = 1 + random.below(2),
                  .kv_heads = 1 + random.below(2),
                  .group = 1 + random.below(3),
                  .queries = 1 + random.below(is_long ? 8 : 30),
                  .keys = 1 + random.below(is_long ? 700 : 70),
                  .size = 1 + random.below(seed % 8 == 1 ? 140 : 40),
                  .value_size = 1 + random.below(seed % 8 == 2 ? 300 : 40)};
    problem given(random, n);
    const auto or_one = [&](size_t size) { return random.coin() ? size : 1; };
    const size_t heads = n.kv_heads * n.group;
    const guarded_heads<std::uint8_t> mask(random, or_one(n.batch), or_one(heads),
                                           or_one(n.queries), n.keys);
    const guarded_heads<float> bias(random, or_one(n.batch), or_one(heads), or_one(n.queries),
                                    n.keys);
    const size_t run = random.one_of<size_t>({2, 90, 400});
    bool is_on = random.coin();
    mask.fill([&] { return is_on = is_on != (random.below(run) == 0); });
    bias.fill([&] { return random.below(5) == 0 ? -INFINITY : any_real(random); });

    dot_product_options& options = given.options;
    options.products = random.one_of(
        {attention_products::automatic, attention_products::int16, attention_products::float32});
    options.causal = random.coin();
    if (options.causal && random.coin()) options.first_position = random.below(n.keys + 2);
    if (random.coin()) options.scale = random.one_of({0.0F, -0.3F, 1.0F, 5.0F});
    if (random.coin()) options.bias = bias.view;
    if (random.coin()) {
      options.mask = {reinterpret_cast<const bool*>(mask.view.data()),
                      mask.view.batch(),
                      mask.view.heads(),
                      mask.view.positions(),
                      n.keys,
                      mask.view.strides()};
    }
    given.run<Arch>(given.out);
    REQUIRE(given.is_right());
    auto backwards = [](size_t parts, workers::task task) {
      while (parts > 0) task(--parts);
    };
    options.threads = seed % 8 == 3 ? workers(2) : workers(5, backwards);
    given.run<arch::native>(given.again);
    REQUIRE(given.both_agree());
  }
}

TEST_CASE_TEMPLATE("float attention takes long windows, many queries and huge heads", Arch,
                   EGG_ARCHITECTURES) {
  random_source random(0);
  for (const sizes& n :
       {sizes{.queries = 2, .keys = 32'768, .size = 3},
        sizes{.group = 5, .queries = 230, .keys = 9, .size = 4},
        sizes{.queries = 2, .keys = 5, .size = 2000}, sizes{.queries = 3, .keys = 0, .size = 8},
        sizes{.queries = 0, .keys = 3, .size = 8}}) {
    problem given(random, n);
    for (const attention_products products : both_products) {
      given.options = {.causal = true, .products = products};
      given.run<Arch>(given.out);
      REQUIRE(given.is_right());
    }
  }
}

TEST_CASE_TEMPLATE("no int16 sum of float attention overflows", Arch, EGG_ARCHITECTURES) {
  random_source random(0);
  for (const size_t keys : {1U, 16U, 17U, 255U, 256U, 600U}) {
    for (const float value : {-1e12F, 1e-9F, 0.0F}) {
      CAPTURE(keys);
      problem given(random, {.queries = 1, .keys = keys, .size = 64});
      given.q.fill([] { return 1; });
      given.k.fill([] { return 1; });
      given.v.fill([&] { return value; });
      given.options.products = attention_products::int16;
      given.run<Arch>(given.out);
      REQUIRE(given.is_right());
    }
  }
}

TEST_CASE_TEMPLATE("a query's result depends only on the keys that it sees", Arch,
                   EGG_ARCHITECTURES) {
  constexpr size_t keys = 270;
  constexpr size_t queries = 40;
  constexpr size_t hidden = 100;
  for (const attention_products products : both_products) {
    for (const float bad : {NAN, INFINITY}) {
      random_source random(1);
      problem given(random, {.queries = queries, .keys = keys, .size = 20});
      bool mask[keys];
      std::ranges::fill(mask, true);
      mask[hidden] = false;
      float bias[keys] = {};
      bias[hidden + 1] = -INFINITY;
      given.options = {.mask = {mask, 1, 1, 1, keys},
                       .bias = {bias, 1, 1, 1, keys},
                       .causal = true,
                       .products = products};
      given.run<Arch>(given.out);

      for (const size_t key : {hidden, hidden + 1})
        given.k.row(0, key)[3] = given.v.row(0, key)[4] = bad;
      for (size_t query = 0; query < queries; ++query) {
        const size_t length = keys - queries + query + 1;
        dot_product_options options = given.options;
        options.mask = {mask, 1, 1, 1, length};
        options.bias = {bias, 1, 1, 1, length};
        scaled_dot_product_attention<Arch>(
            given.q.view.slice(query, 1), given.k.view.slice(0, length),
            given.v.view.slice(0, length), given.again.view.slice(query, 1), options);
      }
      REQUIRE(given.both_agree());

      given.q.row(0, 0)[19] = given.v.row(0, keys - 2)[0] = given.k.row(0, keys - 1)[7] = NAN;
      given.run<Arch>(given.q);
      for (size_t query = 0; query < queries; ++query) {
        CAPTURE(query);
        const bool is_spoilt = query == 0 || query >= queries - 2;
        REQUIRE(std::isnan(given.q.row(0, query)[0]) == is_spoilt);
        REQUIRE(std::ranges::equal(given.q.row(0, query), given.out.row(0, query)) != is_spoilt);
      }
      REQUIRE(std::isnan(given.q.row(0, queries - 1)[1]));
    }
  }
}

TEST_CASE("a static head size changes no bit of float attention") {
  random_source random(0);
  problem given(random, {.group = 2, .queries = 7, .keys = 40, .size = 24});
  for (const attention_products products : both_products) {
    given.options.products = products;
    given.run<arch::native>(given.out);
    scaled_dot_product_attention(heads_view<float, 24>(given.q.view), given.k.view,
                                 heads_view<float, 24>(given.v.view), given.again.view,
                                 given.options);
    CHECK(given.both_agree());
  }
}

TEST_CASE("float attention says what is wrong with its operands") {
  std::vector<float> memory(4 * 4 * 8, 1);
  const matrix_view<float> all(memory.data(), 4, 32);
  const auto part = [&](size_t col, size_t heads = 2) {
    return split_heads(all.block(0, col, 4, 4 * heads), heads);
  };
  const auto refusal = [&](heads_view<float> k, heads_view<float> out,
                           const dot_product_options& options = {}) {
    return error_from([&] { scaled_dot_product_attention(part(0), k, part(16), out, options); });
  };
  const bool flags[8] = {};
  CHECK(refusal(part(8), part(24)).empty());
  CHECK(mentions(refusal(part(8), part(8)), "out overlaps k"));
  CHECK(mentions(refusal(part(8), part(23)), "out overlaps v"));
  CHECK(mentions(refusal(part(16), part(1)), "out overlaps q"));
  CHECK(mentions(refusal(part(8, 3), part(24)), "3 heads of k must divide the 2 heads of q"));
  CHECK(mentions(refusal(part(8).slice(0, 3), part(24)),
                 "v is 1 x 2 x 4 x 4, but must be 1 x 2 x 3"));
  CHECK(mentions(refusal(part(8), part(24, 1)), "out is 1 x 1 x 4 x 4"));
  CHECK(mentions(refusal(part(8), {&all(0, 24), 1, 2, 4, 4, {0, 2, 32}}), "overlap each other"));
  CHECK(mentions(refusal(part(8), part(24), {.mask = {flags, 1, 1, 2, 4}}), "the mask is"));
  CHECK(mentions(refusal(part(8), part(24), {.bias = part(24)}), "out overlaps the bias"));
  CHECK(mentions(refusal(part(8), part(24), {.first_position = 0}), "causal"));
  CHECK(mentions(refusal(part(8), part(24), {.scale = NAN}), "scale"));
  CHECK_THROWS_AS(split_heads(all, 5), error);
  CHECK_THROWS_AS(static_cast<void>(part(0).slice(2, 3)), error);
}

}  // namespace
}  // namespace egg::test
