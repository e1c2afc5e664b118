// The block-scaled product at GPT-2's shapes, from floats to floats, beside a peer's float product.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "bench/kernel_rows.hpp"
#include "bench/matrix.hpp"
#include "bench/peers/peers.hpp"

namespace egg::bench {
namespace {

/// Quantising x is part of the work. Threads share its rows, and then the product's columns.
template <class Arch>
work bind_scaled(matrix<float>& x, matrix<float>& w, matrix<float>& y, int threads) {
  const auto weights = std::make_shared<scaled_weights<dynamic, dynamic, Arch>>(w.view());
  const auto rows = std::make_shared<scaled_rows<Arch>>(x.rows, x.cols);
  return [&x, &y, weights, rows, threads] {
    detail::parallel_for(threads, x.rows, [&](std::size_t row, std::size_t /*worker*/) {
      rows->assign(x.view().block(row, 0, 1, x.cols), row);
    });
    detail::parallel_for(
        threads, detail::blocks_in(y.cols), [&](std::size_t band, std::size_t /*worker*/) {
          const std::size_t col = band * scaled_block_size;
          gemm(*rows, *weights,
               y.view().block(0, col, y.rows, std::min(scaled_block_size, y.cols - col)),
               {.first_col = col});
        });
  };
}

struct scaled_problem {
  explicit scaled_problem(shape size)
      : x(random_matrix<float>(size.m, size.k, 1, 16)),
        w(random_matrix<float>(size.n, size.k, 2, 16)),
        y(size.m, size.n) {
    bind_scaled<arch::scalar>(x, w, y, 1)();
    expected = y.values;
  }

  matrix<float> x;
  matrix<float> w;
  matrix<float> y;
  detail::aligned_buffer<float> expected;
};

/// `tolerance` is a share of the outputs' deviation.
ready_case scaled_case(const std::shared_ptr<scaled_problem>& given, const work& run,
                       double tolerance) {
  std::ranges::fill(given->y.values, NAN);
  run();
  const auto depth = static_cast<double>(given->x.cols);
  const auto outputs = static_cast<double>(given->expected.size());
  const double allowed = tolerance * 16 * 16 * std::sqrt(depth);
  double wrong = 0;
  for (std::size_t i = 0; i < given->expected.size(); ++i)
    wrong += std::abs(given->y.values[i] - given->expected[i]) <= allowed ? 0 : 1;
  return {[given, run] { run(); },
          {{"macs", outputs * depth}, {"outputs", outputs}, {"wrong", wrong}}};
}

group scaled_group(const settings& chosen, shape size, int threads) {
  group result{"gemm-scaled", size.label(), typical.name, threads};
  const shared_lazily<scaled_problem> shared(
      [=] { return std::make_shared<scaled_problem>(size); });
  for (const detail::kernel_table* each : chosen.variants) {
    const auto prepare = [=] {
      const auto given = shared();
      chosen_variant::current = each;
      const work run = bind_scaled<chosen_variant>(given->x, given->w, given->y, threads);
      return scaled_case(given, chosen_variant::pinned(*each, run), 0);
    };
    result.cases.push_back({each->name, prepare});
  }
  for (const float_peer& each : float_peers()) {
    const auto prepare = [=] {
      const auto given = shared();
      // Quantising errs by about a hundredth.
      return scaled_case(given, each.bind(given->x, given->w, given->y, threads), 0.1);
    };
    result.cases.push_back({.implementation = each.name, .prepare = prepare, .is_peer = true});
  }
  return result;
}

}  // namespace

void add_scaled_groups(const settings& chosen, std::vector<group>& groups) {
  for (const int threads : chosen.threads) {
    groups.push_back(scaled_group(chosen, {128, 3072, 768}, threads));
    groups.push_back(scaled_group(chosen, {1, 3072, 768}, threads));
    if (chosen.quick) continue;
    groups.push_back(scaled_group(chosen, {128, 768, 3072}, threads));
    groups.push_back(scaled_group(chosen, {1, 50257, 768}, threads));
  }
}

}  // namespace egg::bench
