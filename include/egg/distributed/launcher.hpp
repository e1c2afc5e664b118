// Detects an MPI launcher, and runs a program's body as one rank of a team, over any transport.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "egg/core/error.hpp"
#include "egg/distributed/team.hpp"
#include "egg/io/printable.hpp"
#include "egg/io/system.hpp"

namespace egg {

struct team_options {
  /// Seconds for which a rank may keep the others waiting, after which the team ends.
  double rank_timeout = 600;
  /// Shows the error that ended the team. One rank calls it.
  std::function<void(const std::string&)> report = [](const std::string& text) {
    std::fprintf(stderr, "%s\n", detail::printable(text, false).c_str());
  };
};

/// A program's work on each rank. It returns the exit status.
using rank_main = std::function<int(const team&)>;

namespace detail::inline EGG_TARGET {

inline seconds checked_timeout(double timeout) {
  require_in_range("rank-timeout", timeout, 0.1, 1e6);
  return seconds(timeout);
}

/// What a launcher's environment variables say of the processes that it started.
struct launch {
  std::size_t ranks = 1;
  bool is_exact = true;  ///< if not, `ranks` is a lower bound, and only MPI knows the number

  [[nodiscard]] bool may_have_peers() const { return ranks > 1 || !is_exact; }
  [[nodiscard]] std::string description() const {
    return (is_exact ? "" : "at least ") + std::to_string(ranks) + " processes";
  }
};

/// The value of the first of these variables that holds a number.
inline std::optional<std::size_t> first_number_in(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* text = std::getenv(variable);
    if (text != nullptr && *text >= '0' && *text <= '9') return std::strtoull(text, nullptr, 10);
  }
  return std::nullopt;
}

/// Reads the launcher's variables. Slurm's count comes last, since within a job other launchers
/// start one helper on each host through srun. SLURM_PROCID does not count: a batch script has it
/// too.
inline launch own_launch() {
  if (is_switched_on("EGG_DISABLE_MPI")) return {};
  if (const auto size =
          first_number_in({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"})) {
    return {*size};
  }
  const std::optional<std::size_t> tasks = first_number_in({"SLURM_STEP_NUM_TASKS"});
  const char* job = std::getenv("PMIX_NAMESPACE");
  if (tasks && job != nullptr && std::string_view(job).starts_with("slurm.")) return {*tasks};
  const std::optional<std::size_t> rank = first_number_in(
      {"PMIX_RANK", "PMI_RANK", "PMI_ID", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK",
       "PALS_RANKID", "ALPS_APP_PE", "FLUX_TASK_RANK", "JSM_NAMESPACE_RANK"});
  if (!rank) return {tasks.value_or(1)};
  return {std::max(*rank + 1, tasks.value_or(1)), false};
}

/// Runs `body`, and ends in order with the other ranks. An error on any of them is reported once,
/// and gives all the status 1, or 2 for an `option_error`.
inline int run_rank(const team& ranks, const std::string& host, const team_options& options,
                    const rank_main& body) {
  session& all = team_access::of(ranks);
  try {
    all.meet(host);
    const int status = body(ranks);
    all.part();
    return status;
  } catch (const std::exception& cause) {
    if (all.ranks.is_dismissed()) return 0;
    all.ranks.fail(cause);
  }
  const bool led = ranks.leads();
  if (led) options.report(all.ranks.failure_text());
  all.ranks.share_failure();
  if (!led && ranks.leads()) options.report(all.ranks.failure_text());
  return all.ranks.is_usage_failure() ? 2 : 1;
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
