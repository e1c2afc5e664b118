// Charts as SVG. Each brings its own background and colours, so it reads the same on any page.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "report/document.hpp"
#include "report/escaping.hpp"

namespace egg::report {

/// A picture that grows downwards from its title.
class canvas {
 public:
  static constexpr double width = 480;
  static constexpr double margin = 14;
  static constexpr double top = 48;  ///< the first row below the subtitle
  static constexpr const char* quiet = R"(fill="#57606a")";

  canvas(const std::string& title, const std::string& subtitle) : title_(escape_markup(title)) {
    text({margin, 24}, title, R"(font-size="15" font-weight="bold")");
    text({margin, 41}, subtitle, quiet);
  }

  void text(point at, std::string_view words, std::string_view style = "") {
    body_ += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", at.x, at.y, style,
                         escape_markup(words));
  }

  void rectangle(point corner, point size, std::string_view style) {
    body_ +=
        fmt::format("<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{:.1f}\" {}/>\n",
                    corner.x, corner.y, size.x, size.y, style);
  }

  /// A single point is repeated, so that round caps draw it as a dot.
  void line(std::vector<point> points, std::string_view style) {
    if (points.empty()) return;
    if (points.size() == 1) points.push_back(points.front());
    body_ += "<polyline points=\"";
    for (const point& each : points) body_ += fmt::format("{:.1f},{:.1f} ", each.x, each.y);
    body_ += fmt::format("\" fill=\"none\" {}/>\n", style);
  }

  [[nodiscard]] std::string finish(double height) const {
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{0:.0f}" height="{1:.0f}" )"
        R"(viewBox="0 0 {0:.0f} {1:.0f}" font-family="Helvetica, Arial, sans-serif" )"
        R"(font-size="12" fill="#1f2328" stroke-linecap="round" stroke-linejoin="round">)"
        "\n<title>{2}</title>\n"
        R"(<rect width="100%" height="100%" rx="6" fill="#fff" stroke="#d0d7de"/>)"
        "\n{3}</svg>\n",
        width, height, title_, body_);
  }

 private:
  std::string title_;
  std::string body_;
};

/// Keeps the end, where the names of files differ.
inline std::string shortened(std::string_view label, std::size_t most_characters) {
  std::string text = escape_terminal(label);
  if (character_count(text) <= most_characters) return text;
  std::size_t start = text.size();
  for (std::size_t kept = 1; kept < most_characters;) {
    if (starts_character(text[--start])) ++kept;
  }
  return "…" + text.substr(start);
}

inline constexpr std::size_t longest_bar_label = 30;

/// Inexact bars are hollow, and say so.
inline void draw_bar(canvas& picture, const bar& shown, point start, double length) {
  const char* own_colour = shown.lags ? "#e69f00" : "#0969da";
  const char* colour = shown.peer ? "#6e7781" : own_colour;
  picture.text({start.x - 6, start.y + 10}, shortened(shown.label, longest_bar_label),
               R"(text-anchor="end")");
  picture.rectangle(start, {std::max(length, 0.5), 11},
                    fmt::format(R"(stroke="{0}" fill="{0}" fill-opacity="{1}")", colour,
                                shown.inexact ? "0.1" : "1"));
  const std::string value = shown.text + (shown.inexact ? " inexact" : "");
  // The chart's dashed line would otherwise cross the digits.
  picture.rectangle({start.x + length + 3, start.y}, {6.5 * static_cast<double>(value.size()), 12},
                    R"(fill="#fff")");
  picture.text({start.x + length + 5, start.y + 10}, value,
               shown.inexact ? R"(fill="#b42318")" : "");
}

inline std::string to_svg(const bar_chart& source) {
  constexpr double row_height = 16;
  std::size_t characters = 0;
  bool any_inexact = false;
  for (const bar_group& group : source.groups) {
    for (const bar& each : group.bars) {
      characters = std::max(characters, character_count(shortened(each.label, longest_bar_label)));
      any_inexact = any_inexact || each.inexact;
    }
  }
  const double left = canvas::margin + 6 + 6.5 * static_cast<double>(characters);
  const double longest_bar = canvas::width - left - (any_inexact ? 98 : 56);
  const double largest = source.full_length();

  canvas picture(source.title, source.subtitle);
  double y = canvas::top;
  for (const bar_group& group : source.groups) {
    picture.text({canvas::margin, y + 17}, shortened(group.label, 60), R"(font-weight="bold")");
    y += 24;
    if (source.reference) {
      const double x = left + *source.reference / largest * longest_bar;
      picture.line({{x, y - 3}, {x, y + row_height * static_cast<double>(group.bars.size())}},
                   R"(stroke="#1f2328" stroke-dasharray="2 3")");
    }
    for (const bar& each : group.bars) {
      draw_bar(picture, each, {left, y}, std::min(each.value / largest, 1.0) * longest_bar);
      y += row_height;
    }
  }
  picture.text({canvas::margin, y + 18}, source.legend, canvas::quiet);
  return picture.finish(y + 30);
}

/// A range widened to multiples of 1, 2 or 5 times a power of ten.
class axis {
 public:
  axis(double lowest, double highest) {
    // A flat curve still needs a range, and ticks that differ within six digits.
    const double rough = std::max({highest - lowest, std::abs(highest) / 1000, 0.01}) / 6;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (multiple * power >= rough) step_ = multiple * power;
    }
    first_ = std::floor(lowest / step_) * step_;
    intervals_ = std::max(1, static_cast<int>(std::ceil((highest - first_) / step_)));
  }

  [[nodiscard]] int intervals() const { return intervals_; }
  [[nodiscard]] double tick(int index) const { return first_ + index * step_; }
  [[nodiscard]] double share(double value) const { return (value - first_) / (intervals_ * step_); }

  [[nodiscard]] std::string label(int index) const {
    const double value = tick(index);
    if (value >= 1e6) return fmt::format("{:g}M", value / 1e6);
    return value > 0 && step_ >= 1000 ? fmt::format("{:g}k", value / 1000)
                                      : fmt::format("{:g}", value);
  }

 private:
  double step_ = 1;
  double first_ = 0;
  int intervals_ = 1;
};

inline std::string to_svg(const line_chart& source) {
  // Okabe and Ito's colours, which colour-blind readers can tell apart.
  constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                               "#e69f00", "#56b4e9", "#000000"};
  constexpr double left = 52;
  constexpr double right = canvas::width - 24;
  constexpr double top = canvas::top + 10;
  constexpr double bottom = 290;

  double lowest = std::numeric_limits<double>::max();
  point highest;
  for (const curve& each : source.curves) {
    for (const std::vector<point>* points : {&each.faint, &each.bold}) {
      for (const point& at : *points) {
        lowest = std::min(lowest, at.y);
        highest = {std::max(highest.x, at.x), std::max(highest.y, at.y)};
      }
    }
  }
  for (const double level : source.levels) {
    lowest = std::min(lowest, level);
    highest.y = std::max(highest.y, level);
  }
  const axis across(0, highest.x);
  const axis up(lowest, highest.y);
  const auto x_of = [&](double x) { return std::lerp(left, right, across.share(x)); };
  const auto y_of = [&](double y) { return std::lerp(bottom, top, up.share(y)); };
  const auto placed = [&](std::vector<point> points) {
    for (point& at : points) at = {x_of(at.x), y_of(at.y)};
    return points;
  };

  canvas picture(source.title, source.subtitle);
  for (int index = 0; index <= across.intervals(); ++index) {
    const double x = x_of(across.tick(index));
    picture.line({{x, top}, {x, bottom}}, R"(stroke="#e4e8ec")");
    picture.text({x, bottom + 16}, across.label(index), R"(text-anchor="middle")");
  }
  for (int index = 0; index <= up.intervals(); ++index) {
    const double y = y_of(up.tick(index));
    picture.line({{left, y}, {right, y}}, R"(stroke="#e4e8ec")");
    picture.text({left - 6, y + 4}, up.label(index), R"(text-anchor="end")");
  }
  picture.text({(left + right) / 2, bottom + 32}, source.x_label, R"(text-anchor="middle")");

  double y = bottom + 48;
  constexpr const char* dotted = R"(stroke="#1f2328" stroke-dasharray="2 3")";
  for (const double level : source.levels)
    picture.line({{left, y_of(level)}, {right, y_of(level)}}, dotted);
  if (!source.levels.empty()) {
    picture.line({{canvas::margin, y - 4}, {left - 8, y - 4}}, dotted);
    picture.text({left, y}, source.level_label);
    y += 17;
  }
  for (std::size_t index = 0; index < source.curves.size(); ++index) {
    const curve& each = source.curves[index];
    // Once the colours run out, dashes tell the curves apart.
    const std::string pen =
        fmt::format(R"(stroke="{}" stroke-dasharray="6 {}" )", colours[index % colours.size()],
                    index / colours.size() * 5);
    const std::string bold = pen + R"(stroke-width="2.5")";
    picture.line(placed(each.faint), pen + R"(stroke-width="1.2" opacity="0.45")");
    picture.line(placed(each.bold), each.bold.size() == 1 ? pen + R"(stroke-width="7")" : bold);
    picture.line({{canvas::margin, y - 4}, {left - 8, y - 4}}, bold);
    picture.text({left, y}, shortened(each.label, 56));
    y += 17;
  }
  return picture.finish(y);
}

}  // namespace egg::report
