// A document for a terminal, and as Markdown.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "report/document.hpp"
#include "report/escaping.hpp"

namespace egg::report {

inline constexpr std::size_t terminal_width = 120;

/// A table's escaped texts, the header first, padded so that they line up.
class text_grid {
 public:
  text_grid(const table& source, std::string (*escape)(std::string_view))
      : rows_(source.rows.size() + 1) {
    for (std::size_t column = 0; column < source.header.size(); ++column) {
      const bool is_key = column < source.key_columns;
      std::size_t note_width = 0;
      for (const std::vector<cell>& row : source.rows) {
        note_width = std::max(note_width, character_count(escape(row[column].note)));
      }
      std::vector<std::string> texts = {escape(source.header[column])};
      for (const std::vector<cell>& row : source.rows) {
        const std::string note = padded(escape(row[column].note), note_width, true);
        texts.push_back(escape(row[column].text) + (note.empty() ? "" : " ") + note);
      }
      add_column(texts, is_key);
    }
  }

  [[nodiscard]] const std::vector<std::vector<std::string>>& rows() const { return rows_; }
  [[nodiscard]] std::size_t width(std::size_t column) const { return widths_[column]; }

 private:
  static std::string padded(const std::string& text, std::size_t width, bool on_the_right) {
    const std::string spaces(width - std::min(width, character_count(text)), ' ');
    return on_the_right ? text + spaces : spaces + text;
  }

  /// A very long text overflows its column, rather than widening every row.
  void add_column(const std::vector<std::string>& texts, bool is_key) {
    std::size_t widest = 3;
    for (const std::string& text : texts) {
      widest = std::max(widest, std::min(character_count(text), terminal_width));
    }
    widths_.push_back(widest);
    for (std::size_t row = 0; row < texts.size(); ++row) {
      rows_[row].push_back(padded(texts[row], widest, is_key));
    }
  }

  std::vector<std::vector<std::string>> rows_;
  std::vector<std::size_t> widths_;
};

/// Columns that do not fit continue in another block, which repeats the keys.
inline std::string terminal_table(const table& source) {
  const text_grid grid(source, escape_terminal);
  std::string text = source.caption.empty() ? "" : escape_terminal(source.caption) + '\n';
  std::size_t next = source.key_columns;
  do {
    std::vector<std::size_t> block;
    std::size_t width = 0;
    const auto include = [&](std::size_t column) {
      block.push_back(column);
      width += 2 + grid.width(column);
    };
    for (std::size_t key = 0; key < source.key_columns; ++key) include(key);
    while (next < source.header.size() &&
           (block.size() == source.key_columns || width + 2 + grid.width(next) <= terminal_width)) {
      include(next++);
    }
    for (const std::vector<std::string>& row : grid.rows()) {
      for (const std::size_t column : block) text += "  " + row[column];
      text.erase(text.find_last_not_of(' ') + 1);
      text += '\n';
    }
    text += '\n';
  } while (next < source.header.size());
  return text;
}

inline std::string terminal_paragraph(const std::string& paragraph) {
  std::string text = escape_terminal(paragraph);
  for (std::size_t start = 0; text.size() - start > terminal_width;) {
    const std::size_t space = text.rfind(' ', start + terminal_width);
    if (space == std::string::npos || space < start) break;
    text[space] = '\n';
    start = space + 1;
  }
  return text + "\n\n";
}

inline std::string to_terminal(const document& sections) {
  std::string text;
  for (const section& part : sections) {
    if (!has_text(part)) continue;
    const std::string title = escape_terminal(part.title);
    text += title + '\n' + std::string(character_count(title), '=') + '\n';
    for (const std::string& paragraph : part.paragraphs) text += terminal_paragraph(paragraph);
    for (const table& each : part.tables) text += terminal_table(each);
  }
  if (text.ends_with("\n\n")) text.pop_back();
  return text;
}

inline std::string markdown_table(const table& source) {
  const text_grid grid(source, escape_markdown);
  std::string text =
      source.caption.empty() ? "" : "\n**" + escape_markdown(source.caption) + "**\n";
  text += '\n';
  for (const std::vector<std::string>& row : grid.rows()) {
    for (const std::string& entry : row) text += "| " + entry + ' ';
    text += "|\n";
    if (&row != &grid.rows().front()) continue;
    for (std::size_t column = 0; column < row.size(); ++column) {
      text += "| " + std::string(grid.width(column) - 1, '-');
      text += column < source.key_columns ? "- " : ": ";
    }
    text += "|\n";
  }
  return text;
}

/// Markdown has no pictures of its own, so bars are drawn with characters, in a table.
inline std::string markdown_chart(const bar_chart& source) {
  constexpr double most_blocks = 24;
  const double full_length = source.full_length();
  std::string text;
  for (const bar_group& group : source.groups) {
    table bars{source.title + ". " + source.subtitle, {group.label, "", "value"}, 2};
    for (const bar& each : group.bars) {
      std::string blocks;
      const long count = std::lround(most_blocks * std::min(each.value / full_length, 1.0));
      for (long block = 0; block < count; ++block) blocks += each.peer ? "░" : "█";
      bars.rows.push_back({{each.label}, {blocks}, {each.text, each.inexact ? "inexact" : ""}});
    }
    if (!text.empty()) bars.caption.clear();
    text += markdown_table(bars);
  }
  return text;
}

inline std::string to_markdown(const document& sections) {
  std::string text = "\n# egg report\n";
  for (const section& part : sections) {
    if (!has_text(part)) continue;
    text += "\n## " + escape_markdown(part.title) + '\n';
    for (const std::string& paragraph : part.paragraphs) {
      text += '\n' + escape_markdown(paragraph) + '\n';
    }
    for (const chart& each : part.charts) {
      // Elsewhere the tables hold the charts' figures.
      const auto* bars = std::get_if<bar_chart>(&each);
      if (bars != nullptr && part.tables.empty()) text += markdown_chart(*bars);
    }
    for (const table& each : part.tables) text += markdown_table(each);
  }
  return text;
}

}  // namespace egg::report
