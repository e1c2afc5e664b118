// Teams whose ranks are MPI's. This is the only public header that needs MPI.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <utility>

#include "egg/distributed/driver.hpp"
#include "egg/distributed/launcher.hpp"
#include "egg/distributed/mpi_transport.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// Guards a blocking MPI call, which would wait for a silent rank for ever. If `call` outlasts the
/// limit, the process ends with the status that `give_up` returns.
inline void within(seconds limit, const std::function<void()>& call,
                   const std::function<int()>& give_up) {
  std::future<void> watcher;
  // Destroying the promise, on a return or an exception, wakes the watcher.
  std::promise<void> running;
  watcher = std::async(std::launch::async, [&, ended = running.get_future()] {
    if (ended.wait_for(limit) == std::future_status::timeout) std::_Exit(give_up());
  });
  call();
}

inline std::string mpi_host() {
  char name[MPI_MAX_PROCESSOR_NAME] = {};
  int length = 0;
  MPI_Get_processor_name(name, &length);
  return name;
}

}  // namespace detail::inline EGG_TARGET

/// A program's whole life under mpirun or srun: starts MPI, runs `body` with all ranks as a team,
/// and ends MPI. Without a launcher it runs `body` alone, and leaves MPI untouched. An exception on
/// any rank ends them all, and is reported once. Returns the exit status.
EGG_PER_TARGET inline int run_on_ranks(const rank_main& body, const team_options& options = {}) {
  const detail::seconds timeout = detail::checked_timeout(options.rank_timeout);
  const detail::launch launched = detail::own_launch();
  if (!launched.may_have_peers()) return detail::run_rank({}, "", options, body);

  // Open MPI's last barrier can hang once a rank has died, and the team has just had its own.
  ::setenv("OMPI_MCA_async_mpi_finalize", "1", 0);
  const auto watchdog = [timeout, report = options.report](const char* complaint) {
    return [=](const std::function<void()>& call) {
      detail::within(std::max(timeout, detail::seconds(60)), call, [&] {
        report(complaint);
        return 1;
      });
    };
  };
  std::unique_ptr<detail::transport> link;
  watchdog("MPI did not start in time, since a rank is missing: check the hosts")([&] {
    int threading = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &threading);
    link = std::make_unique<detail::mpi_transport>(
        watchdog("the ranks did not regroup in time: resume from the last checkpoint"));
  });
  const team ranks = detail::team_access::over(std::move(link), timeout);
  const int status = detail::run_rank(ranks, detail::mpi_host(), options, [&](const team& all) {
    if (launched.ranks == 1 || all.size() + all.lost_ranks().size() > 1) return body(all);
    throw error("the launcher started " + launched.description() +
                ", but MPI joined none of them: use the mpirun of the MPI that this was "
                "built with, or `srun --mpi=pmix`, or set EGG_DISABLE_MPI=1 for separate runs");
  });
  std::fflush(nullptr);
  detail::membership& present = detail::team_access::of(ranks).ranks;
  // The launcher would wait for a silent rank for ever.
  if (!present.is_dismissed() && ranks.leads() && present.has_stragglers()) {
    MPI_Abort(MPI_COMM_WORLD, status);
  }
  detail::within(timeout, [] { MPI_Finalize(); }, [&] { return status; });
  return status;
}

}  // namespace egg
