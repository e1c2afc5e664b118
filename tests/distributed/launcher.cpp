#include "egg/distributed/launcher.hpp"

#include <doctest/doctest.h>

#include <initializer_list>
#include <list>
#include <string>
#include <utility>

#include "support/environment.hpp"

namespace egg::test::launcher {
namespace {

std::string launch_with(std::initializer_list<std::pair<const char*, const char*>> variables) {
  // The tests themselves may run in a Slurm job.
  const scoped_variable no_tasks("SLURM_STEP_NUM_TASKS", nullptr);
  const scoped_variable no_rank("PMIX_RANK", nullptr);
  const scoped_variable no_job("PMIX_NAMESPACE", nullptr);
  std::list<scoped_variable> set;
  for (const auto& [name, value] : variables) set.emplace_back(name, value);
  const detail::launch found = detail::own_launch();
  return found.may_have_peers() ? found.description() : "alone";
}

TEST_CASE("any launcher's rank variable starts MPI, on rank 0 too") {
  CHECK(launch_with({}) == "alone");
  for (const char* name :
       {"PMIX_RANK", "PMI_RANK", "PMI_ID", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK",
        "PALS_RANKID", "ALPS_APP_PE", "FLUX_TASK_RANK", "JSM_NAMESPACE_RANK"}) {
    CAPTURE(name);
    CHECK(launch_with({{name, "0"}}) == "at least 1 processes");
    CHECK(launch_with({{name, "5"}}) == "at least 6 processes");
    CHECK(launch_with({{name, ""}}) == "alone");
    CHECK(launch_with({{name, "5"}, {"EGG_DISABLE_MPI", "1"}}) == "alone");
  }
}

TEST_CASE("the innermost launcher's count decides") {
  CHECK(launch_with({{"PMI_RANK", "0"}, {"PMI_SIZE", "1"}}) == "alone");
  CHECK(launch_with({{"OMPI_COMM_WORLD_SIZE", "8"}, {"SLURM_STEP_NUM_TASKS", "2"}}) ==
        "8 processes");
  CHECK(launch_with({{"PMI_ID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}}) == "at least 1 processes");
  CHECK(launch_with({{"PMIX_RANK", "0"}, {"SLURM_STEP_NUM_TASKS", "4"}}) == "at least 4 processes");
  CHECK(launch_with({{"SLURM_STEP_NUM_TASKS", "4"}}) == "4 processes");
  // A batch script, and a shell that srun started.
  CHECK(launch_with({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}}) == "alone");
  CHECK(launch_with({{"PMIX_RANK", "0"},
                     {"PMIX_NAMESPACE", "slurm.pmix.7.0"},
                     {"SLURM_STEP_NUM_TASKS", "1"}}) == "alone");
}

}  // namespace
}  // namespace egg::test::launcher
