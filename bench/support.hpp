// What the benchmark cases share: inputs, the processor's peak, and how a rate is reported.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/reference/noise.hpp"

namespace egg::bench {

/// Multiply-adds a second of the exact widening sequence on one core, from registers alone: the
/// best of a few milliseconds' trials, taken now. Zero where there is no vector back end.
double measure_peak();

/// Adds the counters `GMAC/s` and `of_peak`, for a case that took `seconds` over all iterations.
void report_rate(benchmark::State& state, double macs_per_iteration, double seconds, double peak);

/// Times `work`, with the peak measured before and after it, and the higher one used.
template <class Work>
void time_multiplies(benchmark::State& state, double macs_per_iteration, int cores, Work&& work) {
  const double before = measure_peak();
  const auto start = std::chrono::steady_clock::now();
  for ([[maybe_unused]] auto iteration : state) {
    work();
    benchmark::ClobberMemory();
  }
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  report_rate(state, macs_per_iteration, taken.count(), cores * std::max(before, measure_peak()));
}

template <class T>
struct matrix {
  matrix(std::size_t row_count, std::size_t col_count)
      : rows(row_count), cols(col_count), values(rows * cols) {}

  matrix_view<T> view() { return {values.data(), rows, cols}; }
  bool operator==(const matrix&) const = default;

  std::size_t rows;
  std::size_t cols;
  detail::aligned_buffer<T> values;
};

/// Normal values. A new model's have deviation 16, and trained weights spread toward 40.
template <class T = std::int8_t>
matrix<T> typical(std::size_t rows, std::size_t cols, std::uint64_t seed, int deviation = 16) {
  matrix<T> result(rows, cols);
  for (std::size_t i = 0; i < result.values.size(); ++i) {
    result.values[i] =
        detail::reference::initial_weight(detail::mix(0, seed), i, 0, deviation << 16);
  }
  return result;
}

}  // namespace egg::bench
