// Teams whose ranks are MPI's. This is the only public header that needs MPI.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "egg/distributed/driver.hpp"
#include "egg/distributed/launcher.hpp"
#include "egg/distributed/mpi_transport.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// MPI's start and end wait for every rank, for ever. If `call` outlasts the limit, the process
/// ends with the status that `give_up` returns.
inline void within(seconds limit, const std::function<void()>& call,
                   const std::function<int()>& give_up) {
  std::mutex lock;
  std::condition_variable changed;
  bool has_returned = false;
  std::thread watcher([&] {
    std::unique_lock guard(lock);
    if (!changed.wait_for(guard, limit, [&] { return has_returned; })) std::_Exit(give_up());
  });
  call();
  {
    const std::scoped_lock guard(lock);
    has_returned = true;
  }
  changed.notify_one();
  watcher.join();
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
  MPI_Comm own = MPI_COMM_NULL;
  detail::within(
      std::max(timeout, detail::seconds(60)),
      [&] {
        int threading = 0;
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &threading);
        MPI_Comm_dup(MPI_COMM_WORLD, &own);
      },
      [&] {
        options.report("MPI did not start in time, since a rank is missing: check the hosts");
        return 1;
      });
  const team ranks =
      detail::team_access::over(std::make_unique<detail::mpi_transport>(own), timeout);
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
