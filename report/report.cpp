#include "report/report.hpp"

#include <algorithm>
#include <iterator>
#include <utility>
#include <variant>

#include "report/changes.hpp"
#include "report/html.hpp"
#include "report/kernel_sections.hpp"
#include "report/networks.hpp"
#include "report/product_charts.hpp"
#include "report/run_facts.hpp"
#include "report/summary.hpp"
#include "report/svg.hpp"
#include "report/text_formats.hpp"
#include "report/training_section.hpp"
#include "report/verdict.hpp"

namespace egg::report {
namespace {

document compose(const std::vector<benchmark_run>& runs, const std::vector<loss_log>& logs) {
  if (runs.empty()) return {training_section(logs)};

  const benchmark_run& newest = runs.back();
  section verdict = verdict_section(newest);
  section model_shapes_charts = model_shapes_section(newest);
  if (verdict.charts.empty()) verdict.charts.swap(model_shapes_charts.charts);
  document sections = {verdict, failures_section(newest), networks_section(newest),
                       static_shapes_section(newest), summary_section(newest)};
  if (runs.size() == 2) sections.push_back(comparison(runs.front(), newest).finish());
  sections.push_back(machine_section(runs));
  sections.push_back(model_shapes_charts);
  sections.push_back(exactness_section(newest));
  if (!logs.empty()) sections.push_back(training_section(logs));
  std::ranges::move(kernel_sections(newest), std::back_inserter(sections));
  std::erase_if(sections,
                [](const section& each) { return !has_text(each) && each.charts.empty(); });
  return sections;
}

}  // namespace

formats make_report(const std::vector<std::string>& run_paths,
                    const std::vector<std::string>& log_paths) {
  std::vector<benchmark_run> runs;
  std::ranges::transform(run_paths, std::back_inserter(runs), read_benchmark_run);
  std::vector<loss_log> logs;
  std::ranges::transform(log_paths, std::back_inserter(logs), loss_log_reader::read);

  const document sections = compose(runs, logs);
  const std::string start(signature);
  document summary;
  std::ranges::copy_if(sections, std::back_inserter(summary), &section::in_summary);
  formats result{to_terminal(sections), to_terminal(summary), start + to_markdown(sections),
                 start + to_html(sections), ""};
  if (!runs.empty() && !sections.front().charts.empty()) {
    result.svg = start + to_svg(std::get<bar_chart>(sections.front().charts.front()));
  }
  return result;
}

}  // namespace egg::report
