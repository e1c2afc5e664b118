// Every instruction set in one binary, chosen at run time. Link the CMake target egg::portable.
#pragma once

#include <string>
#include <vector>

#include "egg/egg.hpp"

namespace egg {

/// The names of the CPU's back ends that can run here, best first. The last is "reference".
std::vector<std::string> usable_backends();

/// The back end of that name, once it has passed the known-answer check. "auto" is the first that
/// passes; each that fails gets a warning on standard error.
backend find_backend(const std::string& name);

/// The back end that the environment variable EGG_BACKEND names, or else "auto". The first call
/// decides for the whole process. A GPU's name is refused: those come from <egg/gpu.hpp>.
backend portable_backend();

namespace detail {

/// The table of that name, once it has passed the check; for "auto", the first that passes.
const kernel_table& find_kernels(const std::string& name);

}  // namespace detail

namespace arch {

/// The kernels of `portable_backend()`. Static dimensions are checked, but make no difference to
/// the code that runs.
struct portable {
  static const detail::kernel_table& kernels();
};

}  // namespace arch

/// Weights for the `gemm` of `portable_backend()`.
using portable_weights = packed_weights<dynamic, dynamic, arch::portable>;

}  // namespace egg
