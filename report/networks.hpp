// The quantised product at the shapes of real networks, and static shapes beside dynamic ones.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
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

/// A figure for each of several shapes. There is at least one.
struct by_shape {
  std::vector<std::pair<std::string, double>> values;

  [[nodiscard]] double mean() const {
    double logarithms = 0;
    for (const auto& [shape, value] : values) logarithms += std::log(value);
    return std::exp(logarithms / static_cast<double>(values.size()));
  }

  [[nodiscard]] const std::pair<std::string, double>& lowest() const {
    return *std::ranges::min_element(values, {}, &std::pair<std::string, double>::second);
  }
};

/// A shape's label is NAME-MxNxK.
inline std::string network_name(const std::string& shape) {
  return shape.substr(0, shape.rfind('-'));
}

/// Large enough in every dimension that the multiplies alone should set its speed.
inline bool is_large(const std::string& shape) {
  const char* next = shape.data() + (shape.rfind('-') + 1);
  const char* end = shape.data() + shape.size();
  for (const std::size_t least : {128U, 512U, 512U}) {
    std::size_t extent = 0;
    next = std::from_chars(next, end, extent).ptr;
    if (extent < least) return false;
    if (next != end) ++next;
  }
  return true;
}

/// One back end's figures with one kind of output, kind of inputs and number of threads.
struct network_series {
  std::string backend;
  workload kind;  ///< without a shape
  by_shape figures{};
  const char* peer = "";        ///< what the figures are ratios to, if anything
  double peer_wrong_share = 0;  ///< in its worst case

  [[nodiscard]] std::string output() const { return kind.kernel.substr(network_prefix.size()); }

  [[nodiscard]] std::string description() const {
    return fmt::format("{} outputs, {} inputs, {} {}", output(), kind.inputs, kind.threads,
                       kind.threads == 1 ? "thread" : "threads");
  }
};

/// For each of egg's implementations, the series in which `value_of` has a figure for any shape.
inline std::vector<network_series> network_figures(
    const benchmark_run& run,
    const std::function<figure(const workload&, const implementation&)>& value_of) {
  std::vector<network_series> all;
  for (const implementation& each : run.implementations) {
    if (each.peer) continue;
    std::map<workload, std::size_t> places;
    for (const workload& work : run.workloads) {
      if (!work.kernel.starts_with(network_prefix)) continue;
      const measurement* own = run.timed(work, each.name);
      const figure value = own != nullptr && own->macs > 0 ? value_of(work, each) : std::nullopt;
      if (!value) continue;
      const workload kind{work.kernel, "", work.inputs, work.threads};
      const auto [place, is_new] = places.emplace(kind, all.size());
      if (is_new) all.push_back({each.name, kind});
      all[place->second].figures.values.emplace_back(work.shape, *value);
    }
  }
  return all;
}

struct peer_library {
  const char* name;
  const char* prefix;  ///< of its implementations
};

inline constexpr std::array network_peers{peer_library{"oneDNN", "onednn"},
                                          peer_library{"onnxruntime", "onnxruntime"}};

inline std::vector<network_series> network_ratios(const benchmark_run& run,
                                                  const peer_library& library) {
  std::vector<network_series> all =
      network_figures(run, [&](const workload& work, const implementation& each) {
        return speed_ratio(run.timed(work, each.name),
                           run.fastest_peer(work, each.name, library.prefix));
      });
  for (network_series& series : all) {
    series.peer = library.name;
    workload work = series.kind;
    for (const auto& [shape, ratio] : series.figures.values) {
      work.shape = shape;
      const measurement* peer = run.fastest_peer(work, series.backend, library.prefix);
      if (peer->wrong == 0) continue;
      series.peer_wrong_share = std::max(series.peer_wrong_share, peer->wrong / peer->outputs);
    }
  }
  return all;
}

inline std::vector<network_series> network_speeds(const benchmark_run& run) {
  return network_figures(run, [&](const workload& work, const implementation& each) -> figure {
    return run.timed(work, each.name)->gmacs();
  });
}

/// On one thread, at the large shapes.
inline std::vector<network_series> network_shares_of_peak(const benchmark_run& run) {
  const std::vector<double> peaks = peak_gmacs(run);
  return network_figures(run, [&](const workload& work, const implementation& each) -> figure {
    if (peaks[each.process] == 0 || work.threads != 1 || !is_large(work.shape)) return std::nullopt;
    return run.timed(work, each.name)->gmacs() / peaks[each.process];
  });
}

inline table series_table(std::string caption, const std::vector<network_series>& all,
                          std::string (*format)(double)) {
  table result{std::move(caption),
               {"back end", "output", "inputs", "threads", "shapes", "mean", "lowest", "lowest at"},
               3};
  for (const network_series& series : all) {
    const auto& [shape, lowest] = series.figures.lowest();
    result.rows.push_back({{series.backend},
                           {series.output()},
                           {series.kind.inputs},
                           {std::to_string(series.kind.threads)},
                           {std::to_string(series.figures.values.size())},
                           {format(series.figures.mean())},
                           {format(lowest)},
                           {network_name(shape)}});
  }
  return result;
}

inline section networks_section(const benchmark_run& run) {
  section result{.title = "Real networks", .in_summary = true};
  for (const peer_library& library : network_peers) {
    const std::vector<network_series> all = network_ratios(run, library);
    table& ratios = result.tables.emplace_back(
        series_table(std::string("Speed over ") + library.name, all, format_ratio));
    ratios.header.emplace_back("peer at worst");
    for (std::size_t row = 0; row < all.size(); ++row) {
      const double share = all[row].peer_wrong_share;
      ratios.rows[row].push_back(share == 0 ? cell{"exact"}
                                            : cell{format_share(share) + " wrong", "", tone::bad});
    }
  }
  result.tables.push_back(series_table("Share of the register peak, at the large shapes",
                                       network_shares_of_peak(run), format_share));
  std::erase_if(result.tables, [](const table& each) { return each.rows.empty(); });
  if (result.tables.empty()) return {};
  result.paragraphs = {
      "uint8 activations with a zero point, times int8 weights. The int32 outputs are the sums. "
      "The "
      "uint8 outputs add a bias, and have a scale for each channel. Means are geometric."};
  return result;
}

/// The speed with every dimension static over that with none, for each small kernel and shape.
inline std::optional<by_shape> static_gains(const benchmark_run& run) {
  by_shape gains;
  for (const workload& work : run.workloads) {
    if (!work.kernel.starts_with(small_prefix)) continue;
    const figure gain = speed_ratio(run.timed(work, "native/static"), run.timed(work, "native"));
    if (gain)
      gains.values.emplace_back(work.kernel.substr(small_prefix.size()) + ' ' + work.shape, *gain);
  }
  return gains.values.empty() ? std::nullopt : std::optional(gains);
}

inline section static_shapes_section(const benchmark_run& run) {
  const std::optional<by_shape> gains = static_gains(run);
  if (!gains) return {};
  table ratios{.header = {"shape", "static / dynamic"}};
  for (const auto& [shape, gain] : gains->values) {
    ratios.rows.push_back({{shape}, {format_ratio(gain)}});
  }
  ratios.rows.push_back({{"geometric mean"}, {format_ratio(gains->mean())}});
  return {.title = "Static shapes",
          .paragraphs = {"The speed with every dimension static, over that with none."},
          .tables = {std::move(ratios)},
          .in_summary = true};
}

}  // namespace egg::report
