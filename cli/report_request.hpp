// Apart from the other requests, so that `egg report` compiles without the trainer.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace egg::cli {

struct report_request {
  std::vector<std::string> runs;
  std::vector<std::string> logs;
  std::optional<std::string> markdown;
  std::optional<std::string> html;
  std::optional<std::string> svg;
  bool summary = false;
  bool force = false;
};

int run(const report_request& request);

}  // namespace egg::cli
