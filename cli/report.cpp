// `egg report`: prints a report, and writes the files that were asked for.

#include "report/report.hpp"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <list>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "cli/output_files.hpp"
#include "cli/report_request.hpp"
#include "egg/io/atomic_file.hpp"
#include "egg/io/input_file.hpp"

namespace egg::cli {
namespace {

struct output {
  std::string flag;
  fs::path path;
  std::string report::formats::* format;
};

std::vector<output> requested_outputs(const report_request& request) {
  std::vector<output> outputs;
  const auto add = [&](const output& added) {
    for (const output& earlier : outputs) {
      if (added.path.empty() || !same_file(earlier.path, added.path)) continue;
      throw option_error(earlier.flag + " and " + added.flag + " both name " + added.path.native() +
                         ": choose a file for each");
    }
    outputs.push_back(added);
  };
  if (request.markdown) add({"--markdown", *request.markdown, &report::formats::markdown});
  if (request.html) add({"--html", *request.html, &report::formats::html});
  if (request.svg) add({"--svg", *request.svg, &report::formats::svg});
  return outputs;
}

/// An earlier report may go, so that a page can be redrawn as a log grows.
void require_empty_or_report(const output& target) {
  std::error_code ignored;
  if (!fs::is_regular_file(target.path, ignored)) return;
  // Without the line end, which a checkout may have changed.
  const std::string_view expected = report::signature.substr(0, report::signature.size() - 1);
  std::string buffer(expected.size(), '\0');
  const std::span<char> start = detail::input_file(target.path).read(buffer);
  if (start.empty() || std::ranges::equal(start, expected)) return;
  refuse_to_replace(target.flag, target.path, ", and is not a report:");
}

}  // namespace

int run(const report_request& request) {
  if (request.runs.empty() && request.logs.empty()) {
    throw option_error("there is nothing to report: name a benchmark's JSON, or --log FILE.csv");
  }
  if (request.runs.size() > 2) {
    throw option_error("more than two runs were given: name one, or an older and a newer one");
  }
  if (request.svg && request.runs.empty()) {
    throw option_error("--svg draws a benchmark run: name its JSON, or use --html for logs");
  }
  const std::vector<output> outputs = requested_outputs(request);
  for (const output& target : outputs) {
    refuse_input_as_output(target.flag, target.path, request.runs);
    refuse_input_as_output(target.flag, target.path, request.logs);
    if (!request.force) require_empty_or_report(target);
  }
  const report::formats made = report::make_report(request.runs, request.logs);
  if (request.svg && made.svg.empty()) {
    detail::throw_file_error(
        request.runs.back(),
        "it lacks the products that --svg draws: run the benchmarks without a filter");
  }

  // Every file is written before any is replaced, so that a refusal changes nothing.
  std::list<detail::atomic_file> files;
  for (const output& target : outputs) {
    files.emplace_back(target.path).write(made.*target.format);
  }
  for (detail::atomic_file& file : files) file.commit();
  const std::string& printed = request.summary ? made.summary : made.terminal;
  std::fwrite(printed.data(), 1, printed.size(), stdout);
  return 0;
}

}  // namespace egg::cli
