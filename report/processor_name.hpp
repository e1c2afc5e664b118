#pragma once

#include <cstddef>
#include <fstream>
#include <map>
#include <string>

namespace egg::report {

inline std::string processor_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  const auto trimmed = [](std::string text) {
    text.erase(text.find_last_not_of(" \t") + 1);
    text.erase(0, text.find_first_not_of(" \t"));
    return text;
  };
  std::map<std::string, std::string> values;
  for (std::string line; std::getline(cpuinfo, line) && line.find(':') != std::string::npos;) {
    const std::size_t colon = line.find(':');
    values[trimmed(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
  }
  if (!values.contains("model name")) return "unknown";
  return values["model name"] + " (family " + values["cpu family"] + ", model " + values["model"] +
         ")";
}

}  // namespace egg::report
