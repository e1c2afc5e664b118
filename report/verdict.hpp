// What a page opens with: a run's outcome in plain words, and the charts behind it.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "report/benchmark_run.hpp"
#include "report/document.hpp"
#include "report/figures.hpp"
#include "report/networks.hpp"
#include "report/numbers.hpp"
#include "report/run_facts.hpp"

namespace egg::report {

/// Within 3%, a second run could as well say the opposite.
inline const char* speed_in_words(double ratio) {
  if (ratio > 1.03) return "faster than";
  return ratio < 0.97 ? "slower than" : "about as fast as";
}

inline std::string counted(std::size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// `all` is not empty. Its first series is the best back end's, and leads.
inline std::string against_peer(const std::vector<network_series>& all) {
  const network_series& first = all.front();
  const double mean = first.figures.mean();
  const auto ahead =
      std::ranges::count_if(first.figures.values, [](const auto& each) { return each.second > 1; });
  const auto& [shape, lowest] = first.figures.lowest();
  std::string text = fmt::format(
      "With {}, egg is {} {} on real networks: {} times its speed, as a mean over {} ({}). It is "
      "ahead on {} of them, and does worst on {}, at {}.",
      first.backend, speed_in_words(mean), first.peer, format_ratio(mean),
      counted(first.figures.values.size(), "shape"), first.description(), ahead,
      network_name(shape), format_ratio(lowest));

  const network_series* weakest = &first;
  std::string narrower;
  for (const network_series& series : all) {
    if (series.backend == first.backend) {
      if (series.figures.mean() < weakest->figures.mean()) weakest = &series;
    } else if (series.kind == first.kind) {
      narrower += fmt::format("{}{} with {}", narrower.empty() ? "" : ", ",
                              format_ratio(series.figures.mean()), series.backend);
    }
  }
  if (!narrower.empty()) {
    text += fmt::format(" With both held to narrower instructions, the {} becomes {}.",
                        format_ratio(mean), narrower);
  }
  if (weakest != &first) {
    text += fmt::format(" The lowest mean with {} is {}, for {}.", first.backend,
                        format_ratio(weakest->figures.mean()), weakest->description());
  }
  return text;
}

/// For a run that has no real networks.
inline std::string against_peers_at_model_shapes(const benchmark_run& run) {
  for (const implementation& each : run.implementations) {
    for (const std::string& inputs : kinds_of_inputs(run, "gemm")) {
      const figure mean = model_mean(
          inputs, [&](const workload& work) { return run.over_best_peer(work, each.name, false); });
      if (each.peer || !mean) continue;
      return fmt::format(
          "With {}, gemm is {} the fastest peer: {} times its speed, as a mean over the four model "
          "shapes ({} inputs, 1 thread).",
          each.name, speed_in_words(*mean), format_ratio(*mean), inputs);
    }
  }
  return "";
}

inline std::string exactness_in_words(const benchmark_run& run) {
  int checked = 0;
  int bad = 0;
  std::string inexact_peers;
  for (const implementation& each : run.implementations) {
    const exactness_tally tally = exactness_of(run, each);
    if (!each.peer) {
      checked += tally.checked;
      bad += tally.failed + tally.inexact;
    } else if (tally.inexact > 0) {
      inexact_peers += (inexact_peers.empty() ? "" : ", ") + each.name;
    }
  }
  std::string text = "None of egg's results was checked.";
  if (bad > 0) {
    text = fmt::format("{} of egg's cases failed or gave wrong outputs.", bad);
  } else if (checked > 0) {
    text = fmt::format("egg was exact in every case that was checked, {} in all.", checked);
  }
  if (inexact_peers.empty()) return text;
  return text + " These peers gave some wrong outputs: " + inexact_peers + '.';
}

inline bar_group bars_of(const network_series& series, std::string (*format)(double)) {
  bar_group group{series.description()};
  for (const auto& [shape, value] : series.figures.values) {
    group.bars.push_back({network_name(shape), value, format(value)});
  }
  return group;
}

inline bar_chart ratio_chart(std::string title, std::string subtitle,
                             std::vector<bar_group> groups) {
  for (bar_group& group : groups) {
    for (bar& each : group.bars) each.lags = each.value < 1;
  }
  // On one row a peer can be ten times slower, which would leave the other bars too short to read.
  return {.title = std::move(title),
          .subtitle = std::move(subtitle),
          .reference = 1,
          .groups = std::move(groups),
          .legend = "Blue: egg is faster. Orange: the peer is. Bars are cut at 2.",
          .scale_end = 2};
}

/// Whether it differs from the first series in its output at most.
inline bool is_charted(const network_series& series, const network_series& first) {
  return series.backend == first.backend && series.kind.inputs == first.kind.inputs &&
         series.kind.threads == first.kind.threads;
}

/// The best back end shape by shape, and then every back end's means.
inline std::vector<bar_chart> network_charts(const benchmark_run& run) {
  std::vector<bar_chart> charts;
  std::vector<bar_chart> means;
  for (const peer_library& library : network_peers) {
    const std::vector<network_series> all = network_ratios(run, library);
    if (all.empty()) continue;
    const std::string title = std::string("Speed over ") + library.name;
    std::vector<bar_group> backends;
    for (const network_series& series : all) {
      if (is_charted(series, all.front())) {
        charts.push_back(ratio_chart(title, "Real networks, with " + series.backend,
                                     {bars_of(series, format_ratio)}));
      }
      if (backends.empty() || backends.back().label != series.backend) {
        backends.push_back({series.backend});
      }
      const double mean = series.figures.mean();
      backends.back().bars.push_back(
          {fmt::format("{}, {}, {}", series.output(), series.kind.inputs,
                       counted(static_cast<std::size_t>(series.kind.threads), "thread")),
           mean, format_ratio(mean)});
    }
    means.push_back(ratio_chart(title, "Geometric means, with both on the same instructions",
                                std::move(backends)));
  }
  charts.insert(charts.end(), means.begin(), means.end());
  if (!charts.empty()) return charts;

  const std::vector<network_series> speeds = network_speeds(run);
  for (const network_series& series : speeds) {
    if (!is_charted(series, speeds.front())) continue;
    charts.push_back({.title = "GMAC/s",
                      .subtitle = "Real networks, with " + series.backend,
                      .groups = {bars_of(series, format_number)},
                      .legend = "No peer was timed on these shapes."});
  }
  return charts;
}

inline section verdict_section(const benchmark_run& run) {
  section result{.title = "Verdict", .in_summary = true};
  std::vector<std::string>& said = result.paragraphs;
  for (const peer_library& library : network_peers) {
    const std::vector<network_series> all = network_ratios(run, library);
    if (!all.empty()) said.push_back(against_peer(all));
  }
  if (said.empty()) {
    if (!network_speeds(run).empty()) {
      said.emplace_back("Neither oneDNN nor onnxruntime was timed on the real networks.");
    }
    said.push_back(against_peers_at_model_shapes(run));
  }
  if (const std::vector<network_series> shares = network_shares_of_peak(run); !shares.empty()) {
    const network_series& first = shares.front();
    said.push_back(fmt::format("On {}, {} reaches {} of its peak in registers ({}).",
                               counted(first.figures.values.size(), "large shape"), first.backend,
                               format_share(first.figures.mean()), first.description()));
  }
  if (const std::optional<by_shape> gains = static_gains(run)) {
    const auto& [shape, lowest] = gains->lowest();
    said.push_back(fmt::format(
        "Small static shapes are {} dynamic ones: {} times their speed as a mean, and {} at worst, "
        "for {}.",
        speed_in_words(gains->mean()), format_ratio(gains->mean()), format_ratio(lowest), shape));
  }
  said.push_back(exactness_in_words(run));
  std::erase(said, "");
  for (bar_chart& each : network_charts(run)) result.charts.emplace_back(std::move(each));
  return result;
}

}  // namespace egg::report
