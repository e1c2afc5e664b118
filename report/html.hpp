// A document as one page that needs no script and no other file.
#pragma once

#include <fmt/format.h>

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "report/document.hpp"
#include "report/escaping.hpp"
#include "report/svg.hpp"

namespace egg::report {

inline constexpr std::string_view page_start = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>egg report</title>
<style>
body { max-width: 1240px; margin: 0 auto; padding: 8px 16px 48px; color: #1f2328; background: #fff;
  font: 15px/1.45 Helvetica, Arial, sans-serif; overflow-wrap: break-word; }
h2 { margin: 32px 0 10px; padding-bottom: 4px; border-bottom: 1px solid #d0d7de; font-size: 20px; }
h3 { margin: 18px 0 4px; font-size: 14px; }
p { max-width: 48em; }
nav { display: flex; flex-wrap: wrap; gap: 2px 14px; font-size: 14px; }
a { min-width: 0; color: #0969da; text-decoration: none; }
.charts { display: flex; flex-wrap: wrap; align-items: flex-start; gap: 16px; margin: 12px 0; }
svg { max-width: 100%; height: auto; }
.scrolls { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 8px; border-bottom: 1px solid #e4e8ec; text-align: right; white-space: nowrap; }
th { background: #f3f5f7; }
td { background: linear-gradient(#dbeafe 0 0) left / var(--fill, 0%) 100% no-repeat content-box; }
tr:hover { background: #fff8dc; }
.key { text-align: left; }
.long { min-width: 16em; white-space: normal; overflow-wrap: anywhere; }
.good { color: #116329; }
.bad { color: #b42318; }
small { color: #57606a; }
</style>
</head>
<body>
<h1>egg report</h1>
)";

inline std::string html_cell(const cell& shown, bool is_key) {
  constexpr std::array tone_classes{"", " good", " bad"};
  std::string classes = is_key ? " key" : "";
  if (shown.text.size() > 30) classes += " long";
  classes += tone_classes[static_cast<std::size_t>(shown.mood)];

  std::string html = "<td";
  if (!classes.empty()) html += " class=\"" + classes.substr(1) + '"';
  if (shown.fill > 0) html += fmt::format(" style=\"--fill:{:.0f}%\"", 100 * shown.fill);
  html += '>' + escape_markup(shown.text);
  if (!shown.note.empty()) html += " <small>" + escape_markup(shown.note) + "</small>";
  return html + "</td>";
}

inline std::string html_table(const table& source) {
  std::string html =
      source.caption.empty() ? "" : "<h3>" + escape_markup(source.caption) + "</h3>\n";
  html += "<div class=\"scrolls\"><table>\n<tr>";
  for (std::size_t column = 0; column < source.header.size(); ++column) {
    html += column < source.key_columns ? "<th class=\"key\">" : "<th>";
    html += escape_markup(source.header[column]) + "</th>";
  }
  html += "</tr>\n";
  for (const std::vector<cell>& row : source.rows) {
    html += "<tr>";
    for (std::size_t column = 0; column < row.size(); ++column) {
      html += html_cell(row[column], column < source.key_columns);
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

inline std::string to_html(const document& sections) {
  std::string links;
  std::string opening;
  std::string body;
  for (std::size_t index = 0; index < sections.size(); ++index) {
    const section& part = sections[index];
    const std::string title = escape_markup(part.title);
    links += fmt::format("<a href=\"#section-{}\">{}</a>\n", index, title);
    body += fmt::format("<h2 id=\"section-{}\">{}</h2>\n", index, title);
    for (const std::string& text : part.paragraphs) body += "<p>" + escape_markup(text) + "</p>\n";
    if (!part.charts.empty()) {
      body += "<div class=\"charts\">\n";
      for (const chart& each : part.charts) {
        body += std::visit([](const auto& drawn) { return to_svg(drawn); }, each);
      }
      body += "</div>\n";
    }
    for (const table& each : part.tables) body += html_table(each);
    // The links would push the first section, which is the one to read, off the screen.
    if (index == 0) opening.swap(body);
  }
  const std::string contents = sections.size() > 1 ? "<nav>\n" + links + "</nav>\n" : "";
  return std::string(page_start) + opening + contents + body + "</body>\n</html>\n";
}

}  // namespace egg::report
