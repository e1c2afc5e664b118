// How a report prints numbers.
#pragma once

#include <fmt/format.h>

#include <array>
#include <cstddef>
#include <string>

namespace egg::report {

/// Three significant digits from 0.1 up, and never an exponent.
inline std::string format_number(double value) {
  int decimals = 0;
  for (const double rounds_up : {99.95, 9.995, 0.9995}) decimals += value < rounds_up ? 1 : 0;
  return fmt::format("{:.{}f}", value, decimals);
}

/// 1234567 is "1.23M".
inline std::string format_scaled(double value) {
  constexpr std::array prefixes{"", "k", "M", "G", "T"};
  std::size_t prefix = 0;
  for (; value >= 999.5 && prefix + 1 < prefixes.size(); ++prefix) value /= 1000;
  return format_number(value) + prefixes[prefix];
}

inline std::string format_ratio(double ratio) { return fmt::format("{:.2f}", ratio); }

/// Only zero is shown as zero, so that one wrong output in a million stays visible.
inline std::string format_share(double share) {
  if (share == 0) return "0%";
  return share < 0.001 ? "<0.1%" : fmt::format("{:.1f}%", 100 * share);
}

}  // namespace egg::report
