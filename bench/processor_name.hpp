#pragma once

#include <CLI/CLI.hpp>
#include <fstream>
#include <map>
#include <string>

namespace egg::bench {

inline std::string processor_name() {
  std::ifstream facts("/proc/cpuinfo");
  std::map<std::string, std::string> values;
  for (std::string line; std::getline(facts, line) && line.find(':') != std::string::npos;) {
    values[CLI::detail::trim_copy(line.substr(0, line.find(':')))] =
        CLI::detail::trim_copy(line.substr(line.find(':') + 1));
  }
  if (!values.contains("model name")) return "unknown";
  return values["model name"] + " (family " + values["cpu family"] + ", model " + values["model"] +
         ")";
}

}  // namespace egg::bench
