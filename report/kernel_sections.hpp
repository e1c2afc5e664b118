// A section for each kernel: a row for each workload, and a column for each implementation.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "report/benchmark_run.hpp"
#include "report/document.hpp"
#include "report/figures.hpp"
#include "report/numbers.hpp"

namespace egg::report {

class kernel_tables {
 public:
  kernel_tables(const benchmark_run& run, std::vector<workload> rows, std::vector<double> peaks)
      : run_(&run), rows_(std::move(rows)), peaks_(std::move(peaks)) {}

  [[nodiscard]] std::vector<table> all() const {
    std::vector<table> tables = {throughput(), member_tokens(), share_of_peak(), peer_ratios(),
                                 bounded_shares()};
    std::erase_if(tables, [](const table& each) { return each.rows.empty(); });
    return tables;
  }

 private:
  using cell_maker =
      std::function<cell(const workload&, const implementation&, const measurement&)>;

  /// Leaves out the rows and the columns that would be blank.
  [[nodiscard]] table tabulate(std::string caption, const cell_maker& make) const {
    table result{std::move(caption), {"shape", "inputs", "threads"}, 3};
    for (const workload& work : rows_) {
      result.rows.push_back({{work.shape}, {work.inputs}, {std::to_string(work.threads)}});
    }
    const auto is_blank = [](const cell& each) { return each.text.empty(); };
    for (const implementation& each : run_->implementations) {
      std::vector<cell> column;
      for (const workload& work : rows_) {
        const measurement* found = run_->find(work, each.name);
        column.push_back(found != nullptr ? make(work, each, *found) : cell{});
      }
      if (std::ranges::all_of(column, is_blank)) continue;
      result.header.push_back(each.name);
      for (std::size_t row = 0; row < rows_.size(); ++row) result.rows[row].push_back(column[row]);
    }
    std::erase_if(result.rows, [&](const std::vector<cell>& row) {
      return std::all_of(row.begin() + 3, row.end(), is_blank);
    });
    return result;
  }

  static cell marked(cell shown, const measurement& result) {
    if (result.wrong == 0) return shown;
    shown.text = "*" + shown.text;
    shown.mood = tone::bad;
    return shown;
  }

  [[nodiscard]] double fastest(const workload& work) const {
    double best = 0;
    for (const auto& [name, result] : run_->cases.at(work)) {
      if (!result.failure) best = std::max(best, result.throughput());
    }
    return best;
  }

  [[nodiscard]] table throughput() const {
    bool any_macs = false;
    bool any_items = false;
    table speeds = tabulate(
        "",
        [&](const workload& work, const implementation& /*owner*/,
            const measurement& result) -> cell {
          if (result.failure) return {"failed", "", tone::bad};
          (result.macs > 0 ? any_macs : any_items) = true;
          const std::string speed = result.macs > 0 ? format_number(result.gmacs())
                                                    : format_scaled(result.item_rate()) + "/s";
          const std::string noise =
              result.samples > 1 ? fmt::format("±{:.0f}%", 50 * result.noise) : "";
          return marked({speed, noise, tone::plain, result.throughput() / fastest(work)}, result);
        });
    speeds.caption = any_items ? "Items a second" : "GMAC/s";
    if (any_macs && any_items) speeds.caption = "GMAC/s, or items a second where marked /s";
    return speeds;
  }

  [[nodiscard]] table member_tokens() const {
    return tabulate("Member-tokens a second",
                    [&](const workload& work, const implementation& /*owner*/,
                        const measurement& result) -> cell {
                      if (!counts_member_tokens(work.kernel) || result.failure) return {};
                      if (result.macs == 0 || result.items == 0) return {};
                      return marked({format_scaled(result.item_rate())}, result);
                    });
  }

  [[nodiscard]] table share_of_peak() const {
    return tabulate(
        "Share of peak",
        [&](const workload& work, const implementation& owner, const measurement& result) -> cell {
          const double peak = peaks_[owner.process];
          if (peak == 0 || runs_on_gpu(work.kernel)) return {};
          if (result.failure || result.macs == 0) return {};
          const double share = result.gmacs() / (peak * work.threads);
          return marked({format_share(share), "", tone::plain, std::min(share, 1.0)}, result);
        });
  }

  [[nodiscard]] table peer_ratios() const {
    return tabulate(
        "Ratio to the fastest peer (and to the fastest exact peer)",
        [&](const workload& work, const implementation& owner, const measurement& result) -> cell {
          const figure any = run_->over_best_peer(work, owner.name, false);
          const figure exact = run_->over_best_peer(work, owner.name, true);
          if (owner.peer || !any) return {};
          return marked({format_ratio(*any), exact ? "(" + format_ratio(*exact) + ")" : "",
                         *any >= 1 ? tone::good : tone::plain},
                        result);
        });
  }

  [[nodiscard]] table bounded_shares() const {
    return tabulate("Share of multiplies on the 16-bit path",
                    [](const workload& /*work*/, const implementation& /*owner*/,
                       const measurement& result) -> cell {
                      if (result.failure || !result.bounded_share) return {};
                      const double share = *result.bounded_share;
                      return {format_share(share), "", tone::plain, share};
                    });
  }

  const benchmark_run* run_;
  std::vector<workload> rows_;
  std::vector<double> peaks_;
};

inline document kernel_sections(const benchmark_run& run) {
  std::map<std::string, std::vector<workload>> rows;
  for (const workload& work : run.workloads) rows[work.kernel].push_back(work);

  const std::vector<double> peaks = peak_gmacs(run);
  document sections = {
      {"Kernels",
       {"Each figure is the median of its samples, ± half their interquartile range. A * marks a "
        "case with wrong outputs."}}};
  if (peaks[0] > 0) {
    sections[0].paragraphs.push_back("Peak is " + format_number(peaks[0]) +
                                     " GMAC/s for each thread.");
  }
  if (run.processes > 1) {
    sections[0].paragraphs.emplace_back(
        "Each narrower back end has a peak of its own, and peers of its own, whose names end in @ "
        "and that back end.");
  }
  for (const workload& work : run.workloads) {
    if (auto kernel = rows.extract(work.kernel)) {
      sections.push_back({.title = work.kernel,
                          .tables = kernel_tables(run, std::move(kernel.mapped()), peaks).all()});
    }
  }
  return sections;
}

}  // namespace egg::report
