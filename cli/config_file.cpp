// `--config`: a TOML file, as the values of flags.

#include "cli/config_file.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cstddef>
#include <sstream>
#include <string>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/io/printable.hpp"

namespace egg::cli {
namespace {

constexpr std::size_t most_bytes = std::size_t{1} << 20;
/// Each dot of a key nests a table, and toml++ sets no bound on how deep it then recurses.
constexpr std::ptrdiff_t most_dots = 10'000;

std::string flag_value(const std::string& name, const toml::node& value) {
  if (const auto* text = value.as_string()) return text->get();
  if (const auto* whole = value.as_integer()) return std::to_string(whole->get());
  if (const auto* real = value.as_floating_point()) return fmt::format("{}", real->get());
  if (const auto* truth = value.as_boolean()) return truth->get() ? "true" : "false";
  throw option_error("--config: '" + name +
                     "' is not a string, a number, true, false or a list of those: write "
                     "`name = value` lines with no [section], and put dates in quotes");
}

toml::table parsed(const std::string& text) {
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& cause) {
    const std::size_t number = cause.source().begin.line;
    std::istringstream lines(text);
    std::string line;
    for (std::size_t i = 0; i < number; ++i) std::getline(lines, line);
    throw option_error(fmt::format(
        "--config: line {} (`{}`) is not TOML: {}: save it as UTF-8, with each name once and text "
        "in quotes",
        number,
        detail::printable(line.substr(0, std::min<std::size_t>(line.find('\r'), 80)), false),
        cause.description()));
  }
}

}  // namespace

std::vector<CLI::ConfigItem> toml_config::from_config(std::istream& input) const {
  std::string text(most_bytes + 1, '\0');
  text.resize(static_cast<std::size_t>(input.read(text.data(), std::ssize(text)).gcount()));
  if (text.size() > most_bytes || std::ranges::count(text, '.') > most_dots) {
    throw option_error(
        "--config: the file is larger than 1 MiB, or has over 10,000 dots: name folders in place "
        "of their files");
  }
  std::vector<CLI::ConfigItem> flags;
  for (const auto& [key, value] : parsed(text)) {
    CLI::ConfigItem item;
    item.name = key.str();
    if (const toml::array* list = value.as_array()) {
      for (const toml::node& each : *list) item.inputs.push_back(flag_value(item.name, each));
    } else {
      item.inputs = {flag_value(item.name, value)};
    }
    if (!item.inputs.empty()) flags.push_back(item);
  }
  return flags;
}

}  // namespace egg::cli
