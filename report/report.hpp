// Benchmark runs and training logs, as text for a terminal, Markdown, HTML and SVG.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace egg::report {

/// Starts every file of a report: a comment in all three formats, by which egg knows its own.
inline constexpr std::string_view signature =
    "<!-- Written by egg report, which replaces this file without asking. -->\n";

struct formats {
  std::string terminal;
  std::string summary;  ///< for a terminal too
  std::string markdown;
  std::string html;
  std::string svg;  ///< the verdict's first chart; empty if it has none
};

/// Takes up to two runs, the older first. Throws `egg::error` for a file that it cannot use.
formats make_report(const std::vector<std::string>& run_paths,
                    const std::vector<std::string>& log_paths);

}  // namespace egg::report
