#pragma once

#include <CLI/CLI.hpp>
#include <istream>
#include <vector>

namespace egg::cli {

/// Reads with toml++. CLI11's own reader cuts a string at `#`, takes the first of two equal keys,
/// and refuses a list over several lines.
class toml_config : public CLI::ConfigTOML {
 public:
  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override;
};

}  // namespace egg::cli
