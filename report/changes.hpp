// What differs between two runs.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "report/benchmark_run.hpp"
#include "report/document.hpp"
#include "report/numbers.hpp"

namespace egg::report {

/// The median spread of the run's cases. A few samples often agree by luck, so no case is taken
/// to be quieter than this.
inline double typical_noise(const benchmark_run& run) {
  std::vector<double> spreads;
  for (const auto& [work, row] : run.cases) {
    for (const auto& [name, result] : row) {
      if (result.samples > 1) spreads.push_back(result.noise);
    }
  }
  return spreads.empty() ? 0 : quantile(std::move(spreads), 0.5);
}

class comparison {
 public:
  comparison(const benchmark_run& older, const benchmark_run& newer)
      : older_noise_(typical_noise(older)), newer_noise_(typical_noise(newer)) {
    for (const char* key : {"processor", "compiler", "widest_backend", "mode", "peers", "text"}) {
      const auto before = older.context.find(key);
      const auto after = newer.context.find(key);
      unlike_ = unlike_ || (before != older.context.end() && after != newer.context.end() &&
                            before->second != after->second);
    }
    for (const workload& work : newer.workloads) {
      for (const auto& [name, after] : newer.cases.at(work)) {
        compare(case_name(work, name), older.find(work, name), after);
      }
    }
    for (const workload& work : older.workloads) {
      for (const auto& [name, before] : older.cases.at(work)) {
        if (newer.find(work, name) == nullptr) vanished_.rows.push_back({{case_name(work, name)}});
      }
    }
  }

  [[nodiscard]] section finish() const {
    section result{.title = "Changes", .in_summary = true};
    result.paragraphs.push_back(fmt::format(
        "Of {} cases timed in both runs, {} moved beyond noise. The other sections show the newer "
        "run.",
        compared_, moved_.size()));
    if (unlike_) {
      result.paragraphs.emplace_back(
          "The runs differ in machine, compiler or options, which may be what moved their speeds.");
    }
    for (const table& each : {speed_table("Moved beyond noise", moved_),
                              speed_table("Too noisy to tell: run these again", unclear_),
                              exactness_, appeared_, vanished_}) {
      if (!each.rows.empty()) result.tables.push_back(each);
    }
    return result;
  }

 private:
  /// Rows by the ratio of speeds, so that the worst slowdown comes first.
  using sorted_rows = std::multimap<double, std::vector<cell>>;

  /// A whole process can run this much slower than the next, which its samples cannot show.
  static constexpr double least_move = 1.15;
  /// A change this large is listed even where the noise could explain it.
  static constexpr double least_suspect = 1.2;

  static table speed_table(const char* caption, const sorted_rows& rows) {
    table result{caption, {"case", "older", "newer", "change", "noise limit"}};
    for (const auto& [ratio, row] : rows) result.rows.push_back(row);
    return result;
  }

  static cell exactness_of(const measurement& result) {
    if (result.failure) return {"failed", "", tone::bad};
    if (result.wrong > 0) return {"inexact", "", tone::bad};
    return result.outputs > 0 ? cell{"exact", "", tone::good} : cell{"unchecked"};
  }

  static cell speed_of(const measurement& result) {
    return result.macs > 0 ? cell{format_number(result.gmacs()), "GMAC/s"}
                           : cell{format_scaled(result.item_rate()), "items/s"};
  }

  /// The interquartile range of a few samples is about their deviation σ, and the median of n of
  /// them has a standard error near 1.25 σ / √n. Four such errors leave under one false alarm in
  /// a thousand cases.
  [[nodiscard]] double noise_limit(const measurement& before, const measurement& after) const {
    const auto standard_error = [](const measurement& result, double typical) {
      return 1.25 * std::max(result.noise, typical) /
             std::sqrt(static_cast<double>(result.samples));
    };
    const double error =
        std::hypot(standard_error(before, older_noise_), standard_error(after, newer_noise_));
    return std::max(least_move, std::exp(4 * error));
  }

  void compare(const std::string& name, const measurement* before, const measurement& after) {
    if (before == nullptr) {
      appeared_.rows.push_back({{name}});
      return;
    }
    if (exactness_of(*before).text != exactness_of(after).text) {
      exactness_.rows.push_back({{name}, exactness_of(*before), exactness_of(after)});
    }
    if (before->failure || after.failure) return;

    ++compared_;
    const double ratio = after.throughput() / before->throughput();
    const double factor = std::max(ratio, 1 / ratio);
    const double limit = noise_limit(*before, after);
    if (factor <= std::min(limit, least_suspect)) return;
    const cell change{fmt::format("{:+.0f}%", 100 * (ratio - 1)), "",
                      ratio > 1 ? tone::good : tone::bad};
    (factor > limit ? moved_ : unclear_)
        .emplace(
            ratio,
            std::vector<cell>{
                {name}, speed_of(*before), speed_of(after), change, {"×" + format_ratio(limit)}});
  }

  double older_noise_;
  double newer_noise_;
  bool unlike_ = false;
  std::size_t compared_ = 0;
  sorted_rows moved_;
  sorted_rows unclear_;
  table exactness_{"Changed exactness", {"case", "older", "newer"}, 3};
  table appeared_{"Appeared", {"case"}};
  table vanished_{"Vanished", {"case"}};
};

}  // namespace egg::report
