// What a report says, apart from how it is shown. Every string is plain text that may hold any
// byte; each format escapes it for itself.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

namespace egg::report {

/// Colour only repeats what the text says, so a format may ignore it.
enum class tone : std::uint8_t { plain, good, bad };

struct cell {
  std::string text{};
  std::string note{};  ///< a quieter remark after the text
  tone mood = tone::plain;
  double fill = 0;  ///< from 0 to 1: the length of a bar behind the text
};

struct table {
  std::string caption{};
  std::vector<std::string> header{};
  std::size_t key_columns = 1;            ///< the leading columns, of words; the rest hold numbers
  std::vector<std::vector<cell>> rows{};  ///< each as long as the header
};

struct bar {
  std::string label;
  double value = 0;
  std::string text;  ///< the value as it is printed
  bool peer = false;
  bool inexact = false;
  bool lags = false;  ///< egg is behind a peer here
};

struct bar_group {
  std::string label;
  std::vector<bar> bars{};
};

struct bar_chart {
  std::string title;
  std::string subtitle;
  std::optional<double> reference{};  ///< a value to mark with a line
  std::vector<bar_group> groups{};
  std::string legend = "Blue: egg. Grey: peers. Inexact: wrong outputs somewhere in the run.";
  std::optional<double> scale_end{};  ///< where bars are cut, if charts are to share a scale

  /// The value of a bar of the full length, which is above 0.
  [[nodiscard]] double full_length() const {
    if (scale_end) return *scale_end;
    double largest = reference.value_or(std::numeric_limits<double>::min());
    for (const bar_group& group : groups) {
      for (const bar& each : group.bars) largest = std::max(largest, each.value);
    }
    return largest;
  }
};

struct point {
  double x = 0;
  double y = 0;
};

struct curve {
  std::string label;
  std::vector<point> faint;  ///< drawn thin and pale, behind `bold`
  std::vector<point> bold;
};

struct line_chart {
  std::string title;
  std::string subtitle;
  std::string x_label;
  std::vector<curve> curves{};
  std::string level_label{};
  std::set<double> levels{};  ///< values to mark with a line across
};

using chart = std::variant<bar_chart, line_chart>;

/// Shown in the order of its fields. A terminal leaves out the charts.
struct section {
  std::string title;
  std::vector<std::string> paragraphs{};
  std::vector<chart> charts{};
  std::vector<table> tables{};
  bool in_summary = false;
};

inline bool has_text(const section& part) {
  return !part.paragraphs.empty() || !part.tables.empty();
}

using document = std::vector<section>;

}  // namespace egg::report
