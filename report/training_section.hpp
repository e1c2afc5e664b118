// Training logs as a table and as loss curves.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "report/document.hpp"
#include "report/loss_log.hpp"
#include "report/numbers.hpp"

namespace egg::report {

/// The first and the last point, and between them the means of equal runs of rows: about a point
/// for each pixel. Means keep the level of a noisy curve, which every n-th row would not.
inline std::vector<point> thinned(std::span<const loss> losses, double loss::* axis) {
  constexpr std::size_t most_points = 400;
  const std::size_t stride = losses.size() / most_points + 1;
  std::vector<point> points;
  while (!losses.empty()) {
    const bool alone = points.empty() || losses.size() == 1;
    const std::size_t count = alone ? 1 : std::min(stride, losses.size() - 1);
    point sum;
    for (const loss& each : losses.first(count)) sum = {sum.x + each.*axis, sum.y + each.bits};
    points.push_back({sum.x / static_cast<double>(count), sum.y / static_cast<double>(count)});
    losses = losses.subspan(count);
  }
  return points;
}

inline line_chart loss_chart(std::span<const loss_log> logs, const char* against,
                             const char* x_label, double loss::* axis) {
  const bool has_scores = logs.front().has_scores;
  line_chart result{
      fmt::format("{} against {}", has_scores ? "Score" : "Loss", against),
      (has_scores ? "Reward, or share right" : fmt::format("Bits per {}", logs.front().unit)) +
          ": held-out in bold, training faint",
      x_label,
      {},
      "Kneser-Ney 5-gram"};
  for (const loss_log& log : logs) {
    result.curves.push_back({log.name, thinned(log.training, axis), thinned(log.held_out, axis)});
    if (log.five_gram) result.levels.insert(*log.five_gram);
  }
  return result;
}

inline section training_section(std::span<const loss_log> logs) {
  section result{.title = "Training", .in_summary = true};
  const bool has_scores = logs.front().has_scores;
  table ends{has_scores
                 ? "Where each log ends; a score is a reward, or a share of right answers"
                 : fmt::format("Where each log ends; losses are in bits per {}", logs.front().unit),
             {"log", "steps", "seconds", "member-tokens/s", "training", "held-out",
              has_scores ? "highest check" : "lowest check"}};
  for (const loss_log& log : logs) {
    if (log.has_scores != has_scores) {
      detail::throw_file_error(
          log.name, fmt::format("of it and {}, one has scores and one losses: report each alone",
                                logs.front().name));
    }
    if (log.unit != logs.front().unit) {
      detail::throw_file_error(
          log.name, fmt::format("its losses are per {}, and those of {} per {}: report each alone",
                                log.unit, logs.front().name, logs.front().unit));
    }
    const loss& last = log.training.back();
    std::vector<cell> row = {{log.name},
                             {fmt::format("{:.0f}", last.step)},
                             {fmt::format("{:.1f}", last.seconds)},
                             {format_scaled(log.member_tokens_per_second)},
                             {fmt::format("{:.4f}", last.bits)}};
    if (!log.held_out.empty()) {
      const auto [lowest, highest] = std::ranges::minmax(log.held_out, {}, &loss::bits);
      for (const loss& check : {log.held_out.back(), has_scores ? highest : lowest}) {
        row.push_back({fmt::format("{:.4f}", check.bits), fmt::format("at {:.0f}", check.step)});
      }
    }
    row.resize(ends.header.size());
    ends.rows.push_back(std::move(row));
    if (log.last_row_cut) {
      result.paragraphs.push_back("The last row of " + log.name + " is incomplete, and left out.");
    }
  }
  result.charts = {loss_chart(logs, "steps", "step", &loss::step),
                   loss_chart(logs, "time", "seconds", &loss::seconds)};
  result.tables = {std::move(ends)};
  return result;
}

}  // namespace egg::report
