// The one source of the program that knows whether it was built with MPI.

#include <string>

#include "cli/requests.hpp"
#ifdef EGG_WITH_MPI
#include "egg/mpi.hpp"
#endif

namespace egg::cli {

int run_launched(const rank_main& body, const team_options& options) {
#ifdef EGG_WITH_MPI
  return run_on_ranks(body, options);
#else
  if (const detail::launch launched = detail::own_launch(); launched.ranks > 1) {
    throw error("a launcher started " + launched.description() +
                ", but this egg was built without MPI: build it with -DEGG_MPI=ON, or "
                "set EGG_DISABLE_MPI=1 for separate runs");
  }
  return detail::run_rank({}, "", options, body);
#endif
}

}  // namespace egg::cli
