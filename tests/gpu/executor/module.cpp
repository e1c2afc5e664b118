// The executor under the name of the HIP module, so that tests can give the programs a GPU. With
// EGG_EXECUTOR_FAULT set, its matrix instruction is wrong; if that is "late", only after its check.

#include <cstdlib>
#include <string_view>

#include "tests/gpu/executor/executor.hpp"

extern "C" const egg::detail::gpu::platform* egg_hip_platform() {
  static const egg::test::executor card = [] {
    egg::test::executor::card model = egg::test::instinct();
    if (const char* fault = std::getenv("EGG_EXECUTOR_FAULT")) {
      model.faulty_atoms = bit_of(egg::test::atom_kind::mfma);
      model.fails_late = std::string_view(fault) == "late";
    }
    return egg::test::executor(model);
  }();
  return &card;
}
