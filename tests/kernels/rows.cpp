// The public kernels other than gemm.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "kernels/formulas.hpp"

namespace egg::test {
namespace {

/// Calls `check(random, rows, cols)` for many seeds and sizes.
template <class Check>
void for_many_shapes(Check check) {
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const auto rows = random.one_of<std::size_t>({1, 2, 5, 9});
    check(random, rows, awkward_size(random));
  }
}

std::vector<std::int64_t> snapshot(const_bytes values) {
  std::vector<std::int64_t> copy;
  for (std::size_t row = 0; row < values.rows(); ++row) {
    copy.insert(copy.end(), values.row(row), values.row(row) + values.cols());
  }
  return copy;
}

template <class Arch>
void check_layernorm(random_source& random, std::size_t rows, std::size_t cols, pattern kind) {
  const guarded_bytes x(random, rows, cols, kind);
  const guarded_bytes gain(random, random.coin() ? 1 : rows, cols);
  const guarded_bytes out(random, rows, cols);
  const auto width = static_cast<std::int64_t>(cols);
  std::vector<std::int64_t> totals(rows);
  for (std::size_t i = 0; i < rows * cols; ++i) totals[i / cols] += std::abs(x(i / cols, i % cols));

  layernorm<Arch>(x.view(), gain.view(), out.view());
  REQUIRE(out.holds([&](std::size_t m, std::size_t k) {
    const std::int64_t reciprocal = totals[m] <= width ? 32'767 : 32'768 * width / totals[m];
    return clipped((x(m, k) * gain(m % gain.view().rows(), k) * reciprocal) >> 15);
  }));
  const guarded_bytes bias(random, random.coin() ? 1 : rows, cols);
  layernorm<Arch>(x.view(), gain.view(), bias.view(), x.view());
  REQUIRE(x.holds([&](std::size_t m, std::size_t k) {
    return clipped(out(m, k) + bias(m % bias.view().rows(), k));
  }));
}

TEST_CASE_TEMPLATE("layernorm follows its formula, with a bias and in place too", Arch,
                   EGG_ARCHITECTURES) {
  for_many_shapes([](random_source& random, std::size_t rows, std::size_t cols) {
    check_layernorm<Arch>(random, rows, cols, random.any_pattern());
  });
  random_source random(0);
  for (const pattern kind : all_patterns) check_layernorm<Arch>(random, 1, 65'535, kind);
}

TEST_CASE_TEMPLATE("layernorm counts -1 as 1, at a static width", Arch, EGG_ARCHITECTURES) {
  std::vector<std::int8_t> x = {-1, 3, -1, 3};
  const std::int8_t gain[] = {16, 16, 16, 16};
  const matrix_view<std::int8_t, 1, 4> row(x.data());
  layernorm<Arch>(row, {gain, 1, 4}, row);
  CHECK(x == std::vector<std::int8_t>{-8, 24, -8, 24});
}

TEST_CASE_TEMPLATE("activate clips, and relu drops negatives", Arch, EGG_ARCHITECTURES) {
  for_many_shapes([](random_source& random, std::size_t rows, std::size_t cols) {
    const guarded_bytes x(random, rows, cols);
    const std::vector<std::int64_t> before = snapshot(x.view());
    const bool relu = random.coin();
    activate<Arch>(x.view(), relu ? activation::relu : activation::clip);
    REQUIRE(x.holds([&](std::size_t m, std::size_t k) {
      return std::max<std::int64_t>(before[m * cols + k], relu ? 0 : -127);
    }));
  });
}

TEST_CASE_TEMPLATE("gelu is the real function rounded, alone and after a product", Arch,
                   EGG_ARCHITECTURES) {
  random_source random(0);
  const guarded_bytes x(random, 259, 1);
  for (std::size_t i = 0; i < 259; ++i) x(i, 0) = static_cast<std::int8_t>(i);
  const std::int8_t one = 1;
  const guarded_bytes row(random, 1, 259);
  const auto expected = [&](std::size_t /*m*/, std::size_t k) { return real_gelu(x(k, 0)); };
  gemm(const_bytes(&one, 1, 1), packed_weights<dynamic, dynamic, Arch>(x.view()),
       requantize{.out = row.view(), .function = activation::gelu});
  CHECK(row.holds(expected));
  for (std::size_t i = 0; i < 259; ++i) row(0, i) = x(i, 0);
  activate<Arch>(row.view(), activation::gelu);
  CHECK(row.holds(expected));
}

TEST_CASE_TEMPLATE("rescale brings the largest magnitude to the peak", Arch, EGG_ARCHITECTURES) {
  for_many_shapes([](random_source& random, std::size_t rows, std::size_t cols) {
    const guarded_matrix<std::int16_t> x(random, rows, cols);
    const guarded_bytes out(random, rows, cols);
    const int peak = random.one_of({1, 48, 127});
    rescale<Arch>(x.view(), out.view(), peak);
    REQUIRE(out.holds([&](std::size_t m, std::size_t k) {
      int largest = 1;
      for (std::size_t i = 0; i < cols; ++i) largest = std::max(largest, std::abs(x(m, i)));
      REQUIRE(std::abs(out(m, k) - 1.0 * x(m, k) * peak / largest) < 0.504);
      return (x(m, k) * ((peak << 23) / largest) + (1 << 22)) >> 23;
    }));
  });
}

std::int64_t exact_term(const perturbation& noise, std::size_t m, std::size_t a_index,
                        std::size_t b_index) {
  std::int64_t sum = 0;
  for (std::size_t r = 0; r < noise.rank; ++r) {
    sum += noise.a(m, r * noise.a.cols() / noise.rank + a_index) *
           noise.b(m, r * noise.b.cols() / noise.rank + b_index);
  }
  return (sum * noise.multiplier) >> noise.shift;
}

TEST_CASE_TEMPLATE("perturbed embeddings and vectors follow their formulas", Arch,
                   EGG_ARCHITECTURES) {
  for_many_shapes([](random_source& random, std::size_t rows, std::size_t cols) {
    const std::size_t vocabulary = awkward_size(random);
    const guarded_bytes table(random, vocabulary, cols);
    const guarded_bytes out(random, rows, cols);
    const std::vector<std::uint32_t> tokens = random.indices(rows, vocabulary);
    const random_perturbation table_noise(random, rows, vocabulary, cols);
    embed<Arch>(table.view(), tokens, table_noise.view, out.view());
    REQUIRE(out.holds([&](std::size_t m, std::size_t k) {
      return clipped(table(tokens[m], k) + exact_term(table_noise.view, m, tokens[m], k));
    }));

    const guarded_bytes vector(random, 1, cols);
    const random_perturbation noise(random, rows, cols, cols);
    perturb_vector<Arch>(vector.view(), noise.view, out.view());
    REQUIRE(out.holds([&](std::size_t m, std::size_t k) {
      return clipped(vector(0, k) + exact_term(noise.view, m, k, k));
    }));
  });
}

struct gru_case {
  gru_case(random_source& random, std::size_t rows, std::size_t cols, bool is_square = false)
      : members(rows),
        width(cols),
        inputs(is_square ? cols : awkward_size(random)),
        x(random, members, inputs),
        state(random, members, width),
        wf(random, width, inputs),
        uf(random, width, width),
        wh(random, width, inputs),
        uh(random, width, width),
        bf(random, members, width),
        bh(random, 1, width),
        workspace(random, members, 3 * width),
        shift(random.between(5, 12)),
        multiplier(random.one_of({32'768, 20'000})) {}

  /// The next state, with one perturbation for the input's products and one for the state's.
  std::vector<std::int64_t> expected(const perturbation* on_x, const perturbation* on_h) const {
    const auto product = [&](const_bytes in, const guarded_bytes& w, const perturbation* noise,
                             std::size_t i) {
      return exact_scaled(exact_sum(in, w.view(), noise, i / width, i % width), shift, multiplier);
    };
    std::vector<std::int64_t> h = snapshot(state.view());
    std::vector<std::int64_t> gate(h.size());
    std::vector<std::int8_t> gated(h.size());
    for (std::size_t i = 0; i < h.size(); ++i) {
      gate[i] = 127 + clipped(product(x.view(), wf, on_x, i) + product(state.view(), uf, on_h, i) +
                              bf(i / width, i % width));
      gated[i] = static_cast<std::int8_t>((gate[i] * h[i]) >> 8);
    }
    for (std::size_t i = 0; i < h.size(); ++i) {
      const std::int64_t candidate =
          clipped(product(x.view(), wh, on_x, i) +
                  product({gated.data(), members, width}, uh, on_h, i) + bh(0, i % width));
      h[i] = clipped(h[i] + ((gate[i] * (candidate - h[i])) >> 8));
    }
    return h;
  }

  template <std::size_t M = dynamic, class Weights>
  bool steps_to(const std::vector<std::int64_t>& next, const Weights (&weights)[4]) const {
    const gru_cell<Weights> cell{weights[0], weights[1], weights[2], weights[3],
                                 bf.view(),  bh.view(),  shift,      multiplier};
    gru_step(matrix_view<std::int8_t, M>(x.view()), cell, state.view(), workspace.view());
    return state.holds([&](std::size_t m, std::size_t k) { return next[m * width + k]; });
  }

  std::size_t members, width, inputs;
  guarded_bytes x, state, wf, uf, wh, uh, bf, bh, workspace;
  int shift;
  std::int32_t multiplier;
};

TEST_CASE_TEMPLATE("gru_step follows its formula, plain and perturbed", Arch, EGG_ARCHITECTURES) {
  for_many_shapes([](random_source& random, std::size_t rows, std::size_t cols) {
    using packed = packed_weights<dynamic, dynamic, Arch>;
    const gru_case in(random, rows, cols);
    const packed plain[] = {packed(in.wf.view()), packed(in.uf.view()), packed(in.wh.view()),
                            packed(in.uh.view())};
    REQUIRE(in.steps_to(in.expected(nullptr, nullptr), plain));

    const random_perturbation on_x(random, rows, cols, in.inputs);
    const random_perturbation on_h(random, rows, cols, cols);
    const perturbed<packed> noisy[] = {
        {plain[0], on_x.view}, {plain[1], on_h.view}, {plain[2], on_x.view}, {plain[3], on_h.view}};
    REQUIRE(in.steps_to(in.expected(&on_x.view, &on_h.view), noisy));
  });
}

TEST_CASE("the fused step of a static GRU follows the same formula") {
  using packed = packed_weights<70, 70, arch::native>;
  static_assert(detail::is_scalar<arch::native> || detail::fused_gru_width<packed, 5> == 70);
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const gru_case in(random, 5, 70, true);
    const packed weights[] = {packed(in.wf.view()), packed(in.uf.view()), packed(in.wh.view()),
                              packed(in.uh.view())};
    REQUIRE(in.steps_to<5>(in.expected(nullptr, nullptr), weights));
  }
}

template <class Arch>
void check_cross_entropy(random_source& random, std::size_t rows, std::size_t classes,
                         pattern kind) {
  const guarded_matrix<std::int16_t> logits(random, rows, classes, kind);
  const std::vector<std::uint32_t> targets = random.indices(rows, classes);
  std::vector<std::int32_t> losses(rows);
  cross_entropy<Arch>(logits.view(), targets, losses);
  for (std::size_t m = 0; m < rows; ++m) {
    const std::int16_t* row = logits.view().row(m);
    REQUIRE(losses[m] == detail::reference::cross_entropy(row, classes, targets[m]));
    const double top = *std::max_element(row, row + classes);
    double total = 0;
    for (std::size_t c = 0; c < classes; ++c) total += std::exp2((row[c] - top) / 16);
    const double bits = std::log2(total) + (top - row[targets[m]]) / 16;
    REQUIRE(std::abs(losses[m] / 65'536.0 - bits) <=
            0.002 + static_cast<double>(classes) / (1 << 24));
  }
}

TEST_CASE_TEMPLATE("cross_entropy equals the reference, and is near the real value", Arch,
                   EGG_ARCHITECTURES) {
  for_many_shapes([](random_source& random, std::size_t rows, std::size_t cols) {
    check_cross_entropy<Arch>(random, rows, cols, random.any_pattern());
  });
  random_source random(0);
  for (const pattern kind : all_patterns) check_cross_entropy<Arch>(random, 1, max_classes, kind);
}

TEST_CASE("row kernels refuse bad shapes and indices") {
  random_source random(0);
  const guarded_bytes x(random, 3, 8);
  const guarded_bytes two_rows(random, 2, 8);
  const guarded_matrix<std::int16_t> logits(random, 3, 8);
  const random_perturbation noise(random, 3, 2, 8);
  const std::vector<std::uint32_t> too_high = {0, 8, 1};
  std::vector<std::int32_t> losses(3);
  CHECK_THROWS_AS(layernorm(x.view(), two_rows.view(), x.view()), error);
  CHECK_THROWS_AS(layernorm(x.view(), x.view(), two_rows.view()), error);
  CHECK_THROWS_AS(layernorm(x.view(), x.view(), two_rows.view(), x.view()), error);
  CHECK_THROWS_AS(rescale(logits.view(), two_rows.view()), error);
  CHECK_THROWS_AS(rescale(logits.view(), x.view(), 128), error);
  CHECK_THROWS_AS(cross_entropy(logits.view(), too_high, losses), error);
  CHECK_THROWS_AS(cross_entropy(logits.view(), {}, losses), error);
  CHECK_THROWS_AS(embed(two_rows.view(), too_high, noise.view, x.view()), error);
  CHECK_THROWS_AS(perturb_vector(two_rows.view(), noise.view, x.view()), error);
}

}  // namespace
}  // namespace egg::test
