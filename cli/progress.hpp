// What long work shows on standard error: a live line on a terminal, plain lines elsewhere.
#pragma once

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "egg/distributed/team.hpp"
#include "egg/io/printable.hpp"
#include "egg/io/stopwatch.hpp"

namespace egg::cli {

inline std::string format_duration(double seconds) {
  const auto whole = static_cast<std::uint64_t>(std::clamp(seconds + 0.5, 0.0, 1e15));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

inline std::string format_count(double count) {
  return count >= 1e6 ? fmt::format("{:.2f}M", count / 1e6) : fmt::format("{:.1f}k", count / 1e3);
}

struct progress_state {
  std::uint64_t step = 0;
  double training_bits = 0;
  std::optional<double> held_out_bits;
  double member_tokens_per_second = 0;
  double seconds = 0;
  std::optional<double> seconds_left;
  const char* unit = "byte";
};

class progress_display {
 public:
  /// It is silent unless this rank leads.
  explicit progress_display(team ranks) : ranks_(std::move(ranks)) {
    const char* terminal = std::getenv("TERM");
    live_ =
        isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
  }
  progress_display(const progress_display&) = delete;
  progress_display& operator=(const progress_display&) = delete;
  /// An error that ends the run then starts on a clean line.
  ~progress_display() { write(erase_line()); }

  /// Seconds between calls to `show`. A long run in a log file gets ever fewer lines.
  [[nodiscard]] double interval(double seconds) const {
    return live_ ? 0.2 : std::clamp(seconds / 10, 1.0, 60.0);
  }

  void show(const progress_state& state) const {
    show(fmt::format("step {}  train {:.3f}  held-out {} bits/{}  {} tok/s", state.step,
                     state.training_bits,
                     state.held_out_bits ? fmt::format("{:.3f}", *state.held_out_bits) : "-",
                     state.unit, format_count(state.member_tokens_per_second)),
         state.seconds, state.seconds_left);
  }

  /// Adds the time to `line`, and on a terminal a bar.
  void show(std::string line, double seconds, std::optional<double> seconds_left) const {
    line += fmt::format("  {}{}", format_duration(seconds_left.value_or(seconds)),
                        seconds_left ? " left" : "");
    if (!live_) {
      write(line + "\n");
      return;
    }
    // A line that wraps could not be erased.
    const std::size_t room = columns() - 1;
    if (seconds_left && line.size() + 8 <= room) {
      const std::size_t width = std::min<std::size_t>(room - line.size() - 3, 30);
      const double share = seconds / (seconds + *seconds_left);
      const auto done = static_cast<std::size_t>(share * static_cast<double>(width));
      line += fmt::format(" [{:.<{}}]", std::string(done, '#'), width);
    }
    write(erase_line() + line.substr(0, room));
  }

  /// A callback for the share of some text that is scored. Work that is over within a second shows
  /// nothing.
  [[nodiscard]] auto scoring() const {
    return [this, clock = detail::stopwatch(), next = 1.0](double share) mutable {
      const double seconds = clock.seconds();
      if (seconds < next) return;
      next = seconds + interval(seconds);
      show(fmt::format("scored {}%", static_cast<int>(100 * share)), seconds,
           seconds * (1 - share) / share);
    };
  }

  /// Text that stays on the screen.
  void say(const std::string& text) const { write(erase_line() + text + "\n"); }
  void warn(const std::string& text) const {
    say(fmt::format("warning  {}", detail::printable(text, false)));
  }

 private:
  [[nodiscard]] std::string erase_line() const { return live_ ? "\r\x1b[K" : ""; }

  static std::size_t columns() {
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  }

  /// A closed standard error is no reason to stop training, so failures are ignored.
  void write(const std::string& text) const {
    if (ranks_.leads()) std::fputs(text.c_str(), stderr);
  }

  team ranks_;
  bool live_ = false;
};

}  // namespace egg::cli
