// One run of the benchmarks, with each case's samples reduced to a median and a spread.
#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace egg::report {

/// The work that several implementations compete on.
struct workload {
  std::string kernel;
  std::string shape;
  std::string inputs;
  int threads = 1;

  std::strong_ordering operator<=>(const workload&) const = default;
};

/// One implementation's result on one workload: a case. The counts are for one iteration.
struct measurement {
  double seconds = 0;  ///< the median
  double least_seconds = 0;
  double noise = 0;  ///< the interquartile range of ln(seconds)
  std::size_t samples = 0;
  double macs = 0;
  double items = 0;
  double outputs = 0;
  double wrong = 0;                     ///< in the worst sample
  std::optional<double> bounded_share;  ///< of the multiplies, those that took the 16-bit path
  std::optional<std::string> failure;   ///< if set, there is no time and so no rate

  [[nodiscard]] double gmacs() const { return macs / seconds / 1e9; }
  [[nodiscard]] double item_rate() const { return items / seconds; }
  [[nodiscard]] double throughput() const { return macs > 0 ? gmacs() : item_rate(); }
};

struct implementation {
  std::string name;  ///< ends in "/static" for static dimensions
  bool peer = false;
  bool exact = true;  ///< no wrong output anywhere in the run
  /// A run may have a process for each instruction set. Peers are compared only within theirs.
  std::size_t process = 0;
};

struct benchmark_run {
  std::map<std::string, std::string> context;  ///< of the first process
  std::size_t processes = 1;
  std::vector<implementation> implementations;  ///< egg's, then the peers
  std::vector<workload> workloads;              ///< in the order that the benchmark lists them
  std::map<workload, std::map<std::string, measurement>> cases;

  [[nodiscard]] const measurement* find(const workload& work, const std::string& name) const {
    const auto row = cases.find(work);
    if (row == cases.end()) return nullptr;
    const auto found = row->second.find(name);
    return found == row->second.end() ? nullptr : &found->second;
  }

  /// Null also for a case that failed.
  [[nodiscard]] const measurement* timed(const workload& work, const std::string& name) const {
    const measurement* found = find(work, name);
    return found != nullptr && !found->failure ? found : nullptr;
  }

  /// Among the peers that ran beside `name` and whose names start with `prefix`. Null if none did.
  [[nodiscard]] const measurement* fastest_peer(const workload& work, const std::string& name,
                                                std::string_view prefix,
                                                bool exact_only = false) const {
    const auto own = std::ranges::find(implementations, name, &implementation::name);
    if (own == implementations.end()) return nullptr;
    const measurement* best = nullptr;
    for (const implementation& each : implementations) {
      if (!each.peer || each.process != own->process || (exact_only && !each.exact)) continue;
      const measurement* peer = each.name.starts_with(prefix) ? timed(work, each.name) : nullptr;
      if (peer != nullptr && (best == nullptr || peer->throughput() > best->throughput()))
        best = peer;
    }
    return best;
  }

  /// The throughput of `name` over the fastest peer's, or over the fastest exact peer's.
  [[nodiscard]] std::optional<double> over_best_peer(const workload& work, const std::string& name,
                                                     bool exact_only) const {
    const measurement* own = timed(work, name);
    const measurement* best = fastest_peer(work, name, "", exact_only);
    if (own == nullptr || best == nullptr) return std::nullopt;
    return own->throughput() / best->throughput();
  }
};

inline std::string case_name(const workload& work, const std::string& implementation_name) {
  return work.kernel + '/' + work.shape + '/' + work.inputs + '/' + implementation_name +
         "/threads:" + std::to_string(work.threads);
}

/// Interpolates between neighbours. `values` must not be empty.
double quantile(std::vector<double> values, double share);

/// Reads the JSON that Google Benchmark writes, or a list of such objects. Throws `egg::error`.
benchmark_run read_benchmark_run(const std::filesystem::path& path);

}  // namespace egg::report
