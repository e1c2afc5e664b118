// What qualifies a run's speeds: the machine, wrong outputs and failures.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "report/benchmark_run.hpp"
#include "report/document.hpp"
#include "report/numbers.hpp"

namespace egg::report {

/// For one run, or for an older and a newer one side by side.
inline section machine_section(std::span<const benchmark_run> runs) {
  constexpr std::array<std::pair<const char*, const char*>, 12> labels{{
      {"processor", "processor"},
      {"num_cpus", "CPUs"},
      {"mhz_per_cpu", "MHz"},
      {"caches", "caches"},
      {"compiler", "compiler"},
      {"native", "native back end"},
      {"widest_backend", "cap on instruction sets"},
      {"peers", "peers"},
      {"text", "text"},
      {"egg_version", "egg"},
      {"mode", "mode"},
      {"date", "date"},
  }};
  table facts{.header = {"fact", "value"}, .key_columns = runs.size() + 1};
  if (runs.size() == 2) facts.header = {"fact", "older", "newer"};
  for (const auto& [key, label] : labels) {
    std::vector<cell> row = {{label}};
    bool known = false;
    for (const benchmark_run& run : runs) {
      const auto found = run.context.find(key);
      row.push_back({found != run.context.end() ? found->second : ""});
      known = known || found != run.context.end();
    }
    if (known) facts.rows.push_back(std::move(row));
  }
  if (facts.rows.empty()) return {"Machine and compiler", {"Neither was recorded."}};
  return {.title = "Machine and compiler", .tables = {std::move(facts)}};
}

inline section failures_section(const benchmark_run& run) {
  table failures{.header = {"case", "reason"}, .key_columns = 2};
  for (const workload& work : run.workloads) {
    for (const auto& [name, result] : run.cases.at(work)) {
      if (!result.failure) continue;
      failures.rows.push_back({{case_name(work, name)}, {*result.failure, "", tone::bad}});
    }
  }
  if (failures.rows.empty()) return {};
  return {.title = "Failed cases",
          .paragraphs = {"These have no speed, and no figure includes them."},
          .tables = {std::move(failures)},
          .in_summary = true};
}

struct exactness_tally {
  int cases = 0;
  int checked = 0;
  int inexact = 0;
  int failed = 0;
  double worst_share = 0;

  void add(const measurement& result) {
    ++cases;
    if (result.failure) ++failed;
    if (result.outputs == 0) return;
    ++checked;
    if (result.wrong > 0) ++inexact;
    worst_share = std::max(worst_share, result.wrong / result.outputs);
  }

  [[nodiscard]] cell verdict(bool peer) const {
    if (inexact > 0) return {"inexact", "", tone::bad};
    // A peer fails by refusing a case, egg by getting it wrong.
    if (failed > 0 && !peer) return {"failed", "", tone::bad};
    return checked > 0 ? cell{"exact", "", tone::good} : cell{"unchecked"};
  }
};

inline exactness_tally exactness_of(const benchmark_run& run, const implementation& owner) {
  exactness_tally tally;
  for (const workload& work : run.workloads) {
    if (const measurement* result = run.find(work, owner.name)) tally.add(*result);
  }
  return tally;
}

inline section exactness_section(const benchmark_run& run) {
  table counts{.header = {"implementation", "verdict", "cases", "checked", "inexact", "failed",
                          "most outputs wrong"},
               .key_columns = 2};
  bar_group worst{"in the worst case"};
  for (const implementation& each : run.implementations) {
    const exactness_tally tally = exactness_of(run, each);
    const std::string share = tally.checked > 0 ? format_share(tally.worst_share) : "";
    counts.rows.push_back({{each.name},
                           tally.verdict(each.peer),
                           {std::to_string(tally.cases)},
                           {std::to_string(tally.checked)},
                           {std::to_string(tally.inexact)},
                           {std::to_string(tally.failed)},
                           {share}});
    if (tally.checked == 0) continue;
    worst.bars.push_back({each.name, tally.worst_share, share, each.peer, !each.exact});
  }
  section result{.title = "Exactness", .tables = {std::move(counts)}};
  if (!worst.bars.empty()) {
    result.charts.emplace_back(bar_chart{
        "Wrong outputs", "The share that differs from the exact result", 1, {std::move(worst)}});
  }
  return result;
}

}  // namespace egg::report
