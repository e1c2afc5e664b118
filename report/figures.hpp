// What the summary, the charts and the tables know of kernels and shapes.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "report/benchmark_run.hpp"

namespace egg::report {

inline constexpr std::array model_shapes{"1024x256x256", "1024x1024x256", "1024x256x1024",
                                         "256x2048x512"};

/// Whether a kernel's items are member-tokens, whose rate matters beside its GMAC/s.
inline bool counts_member_tokens(const std::string& kernel) {
  return kernel == "step" || kernel == "gpu-step" || kernel == "inference";
}

inline constexpr std::string_view network_prefix = "network-";
inline constexpr std::string_view small_prefix = "small-";

inline bool runs_on_gpu(const std::string& kernel) { return kernel.starts_with("gpu-"); }

/// For each process, the GMAC/s of one thread that only multiplies registers, in its fastest
/// sample; 0 if it was not measured.
inline std::vector<double> peak_gmacs(const benchmark_run& run) {
  std::vector<double> peaks(run.processes);
  for (const workload& work : run.workloads) {
    if (work.kernel != "peak") continue;
    for (const implementation& each : run.implementations) {
      const measurement* result = run.timed(work, each.name);
      if (result == nullptr) continue;
      double& peak = peaks[each.process];
      peak = std::max(peak, result->macs / result->least_seconds / 1e9 / work.threads);
    }
  }
  return peaks;
}

/// Nothing where a case that it needs is missing or failed.
using figure = std::optional<double>;

inline figure speed_ratio(const measurement* own, const measurement* other) {
  if (own == nullptr || other == nullptr) return std::nullopt;
  return own->throughput() / other->throughput();
}

inline std::vector<std::string> kinds_of_inputs(const benchmark_run& run, const char* kernel) {
  std::vector<std::string> kinds;
  std::set<std::string> seen;
  for (const workload& work : run.workloads) {
    if (work.kernel == kernel && seen.insert(work.inputs).second) kinds.push_back(work.inputs);
  }
  return kinds;
}

/// The geometric mean over `gemm`'s model shapes, on one thread. It needs all of them.
inline figure model_mean(const std::string& inputs,
                         const std::function<figure(const workload&)>& value_of) {
  double logarithms = 0;
  for (const char* shape : model_shapes) {
    const figure value = value_of({"gemm", shape, inputs});
    if (!value) return std::nullopt;
    logarithms += std::log(*value);
  }
  return std::exp(logarithms / model_shapes.size());
}

}  // namespace egg::report
