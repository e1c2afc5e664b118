// What the command line asked for, and the commands that carry it out. Each returns an exit status.
// The argument parser includes this, so it stays clear of the kernels and the trainer.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/report_request.hpp"
#include "egg/distributed/exchange.hpp"
#include "egg/distributed/launcher.hpp"
#include "egg/train/chosen_options.hpp"
#include "egg/train/evaluation_chunks.hpp"
#include "egg/train/options.hpp"
#include "egg/train/sampling.hpp"

namespace egg {
class backend;
}  // namespace egg

namespace egg::cli {

struct backend_request {
  std::string name = "auto";
  std::optional<int> threads;
  std::optional<int> device;

  /// `auto` takes the back end on which some work takes fewer seconds, and with none prefers a GPU.
  /// Under EGG_PARITY_TRACE, the reference runs beside it.
  [[nodiscard]] backend open(const std::function<double(const backend&)>& seconds_on = {},
                             int local_rank = 0, std::optional<int> most_threads = {}) const;
};

struct train_request : detail::option_choices {
  std::vector<std::string> paths;
  std::vector<std::string> token_files;
  std::optional<std::string> vocab;
  std::vector<std::string> valid;
  std::vector<std::string> exclude;
  std::optional<std::uint64_t> steps;
  std::optional<double> seconds;
  std::optional<std::uint64_t> save_every;
  std::optional<std::string> out;
  std::optional<std::string> resume;
  std::optional<std::string> init;
  std::optional<std::string> log;
  std::optional<std::string> config;
  double rank_timeout = team_options{}.rank_timeout;
  exchange_kind exchange = exchange_kind::automatic;
  bool force = false;
  bool stats = false;
  bool json = false;
  backend_request backend;
};

struct eval_request {
  std::string checkpoint;
  std::vector<std::string> paths;
  std::vector<std::string> token_files;
  std::optional<std::string> vocab;
  std::uint64_t max_tokens = whole_text;
  bool json = false;
  backend_request backend;
};

struct sample_request {
  std::string checkpoint;
  sample_options options;
  bool raw = false;
  backend_request backend;
};

struct info_request {
  std::optional<std::string> checkpoint;
  bool json = false;
};

struct parity_request {
  bool trace = false;
  backend_request backend;
};

/// Runs `body` as one of a launcher's ranks, or alone.
int run_launched(const rank_main& body, const team_options& options);

int run(const train_request& request, const team& ranks);
int run(const eval_request& request);
int run(const sample_request& request);
int run(const info_request& request);
int run(const parity_request& request);

}  // namespace egg::cli
