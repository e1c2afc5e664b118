// The benchmark program, and the peak that its cases are measured against.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>

#include "bench/support.hpp"
#include "egg/arch/native.hpp"

namespace egg::bench {
namespace {

// One round of independent multiply-adds. Assembly keeps the compiler from hoisting the products.
#if defined(__AVX2__)
constexpr double macs_per_round = 10 * 16;

inline void multiply_round() {
  asm volatile(
      ".irp sum, 1, 2, 3, 4, 5\n"
      "vpmaddwd %%ymm8, %%ymm9, %%ymm6\n"
      "vpmaddwd %%ymm8, %%ymm10, %%ymm7\n"
      "vpaddd %%ymm6, %%ymm\\sum, %%ymm\\sum\n"
      "vpaddd %%ymm7, %%ymm1\\sum, %%ymm1\\sum\n"
      ".endr" ::
          : "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm11", "xmm12", "xmm13",
            "xmm14", "xmm15");
}
#elif defined(__aarch64__)
constexpr double macs_per_round = 16 * 4;

inline void multiply_round() {
  asm volatile(
      ".irp sum, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n"
      "smlal v\\sum\\().4s, v0.4h, v1.h[0]\n"
      ".endr" ::
          : "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27",
            "v28", "v29", "v30", "v31");
}
#else
constexpr double macs_per_round = 0;

inline void multiply_round() {}
#endif

constexpr int rounds = 200'000;

void run_rounds() {
  for (int round = 0; round < rounds; round += 2) {
    multiply_round();
    multiply_round();
  }
#if defined(__AVX2__)
  _mm256_zeroupper();
#endif
}

void peak(benchmark::State& state) {
  time_multiplies(state, rounds * macs_per_round, 1, run_rounds);
}
BENCHMARK(peak);

}  // namespace

double measure_peak() {
  double best = 0;
  for (int trial = 0; trial < 20 && macs_per_round > 0; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    run_rounds();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, rounds * macs_per_round / taken.count());
  }
  return best;
}

void report_rate(benchmark::State& state, double macs_per_iteration, double seconds, double peak) {
  const double rate = macs_per_iteration * static_cast<double>(state.iterations()) / seconds;
  state.counters["GMAC/s"] = rate / 1e9;
  if (peak > 0) state.counters["of_peak"] = rate / peak;
}

}  // namespace egg::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("architecture", egg::arch::native::name);
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}
