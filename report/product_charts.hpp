// Charts of `gemm` at the model shapes.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "report/benchmark_run.hpp"
#include "report/document.hpp"
#include "report/figures.hpp"
#include "report/numbers.hpp"

namespace egg::report {

/// A group for each kind of inputs, and a bar for each implementation with dynamic dimensions.
inline std::vector<bar_group> model_bars(
    const benchmark_run& run, std::string (*format)(double),
    const std::function<figure(const workload&, const implementation&)>& value_of) {
  std::vector<bar_group> groups;
  for (const std::string& inputs : kinds_of_inputs(run, "gemm")) {
    bar_group group{inputs + " inputs"};
    for (const implementation& each : run.implementations) {
      const figure mean =
          model_mean(inputs, [&](const workload& work) { return value_of(work, each); });
      if (!mean || each.name.ends_with("/static")) continue;
      group.bars.push_back({each.name, *mean, format(*mean), each.peer, !each.exact});
    }
    if (!group.bars.empty()) groups.push_back(std::move(group));
  }
  return groups;
}

/// `units` has one for each process.
inline std::vector<bar_group> model_speeds(const benchmark_run& run, std::string (*format)(double),
                                           const std::vector<double>& units) {
  return model_bars(run, format, [&](const workload& work, const implementation& each) -> figure {
    const measurement* result = run.timed(work, each.name);
    const double unit = units[each.process];
    return result != nullptr && unit > 0 ? figure(result->gmacs() / unit) : std::nullopt;
  });
}

inline constexpr const char* model_subtitle = "One thread; geometric mean of the four model shapes";

inline section model_shapes_section(const benchmark_run& run) {
  section result{"Products at the model shapes"};
  const auto add = [&](bar_chart drawn) {
    if (!drawn.groups.empty()) result.charts.emplace_back(std::move(drawn));
  };
  add({"gemm: GMAC/s", model_subtitle, std::nullopt,
       model_speeds(run, format_number, std::vector<double>(run.processes, 1))});
  add({"gemm: share of peak", model_subtitle, 1, model_speeds(run, format_share, peak_gmacs(run))});
  for (const bool exact : {false, true}) {
    add({exact ? "gemm: ratio to the fastest exact peer" : "gemm: ratio to the fastest peer",
         model_subtitle, 1,
         model_bars(run, format_ratio, [&](const workload& work, const implementation& each) {
           return run.over_best_peer(work, each.name, exact);
         })});
  }
  return result;
}

}  // namespace egg::report
