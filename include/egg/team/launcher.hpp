// A program's life as one rank of several, whatever carries their messages.
#pragma once

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <string>

#include "egg/core/error.hpp"
#include "egg/io/printable.hpp"
#include "egg/io/system.hpp"
#include "egg/team/team.hpp"

namespace egg {

struct team_options {
  /// Seconds for which a rank may keep the others waiting, after which they go on without it.
  double rank_timeout = 600;
  /// Shows the error that ended the team. One rank calls it.
  std::function<void(const std::string&)> report = [](const std::string& text) {
    std::fprintf(stderr, "%s\n", detail::printable(text, false).c_str());
  };
};

/// A program's work on each rank. It returns the exit status.
using rank_main = std::function<int(const team&)>;

namespace detail {

inline seconds checked_timeout(double timeout) {
  require_in_range("rank-timeout", timeout, 0.1, 1e6);
  return seconds(timeout);
}

/// The processes that a launcher says it has started. mpirun comes first, since within a Slurm job
/// it starts one helper on each host through srun.
inline std::size_t launched_ranks() {
  if (is_switched_on("EGG_DISABLE_MPI")) return 1;
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* count = std::getenv(variable)) return std::strtoull(count, nullptr, 10);
  }
  return 1;
}

/// Runs `body`, and ends in order with the other ranks. An error on any of them is reported once,
/// and gives all the status 1, or 2 for an `option_error`.
inline int run_rank(const team& ranks, const std::string& host, const team_options& options,
                    const rank_main& body) {
  crew& all = team_access::of(ranks);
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
  all.ranks.await_failures();
  if (!led && ranks.leads()) options.report(all.ranks.failure_text());
  return all.ranks.is_usage_failure() ? 2 : 1;
}

}  // namespace detail
}  // namespace egg
