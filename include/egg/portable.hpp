// Every instruction set in one binary, chosen at run time. Linking the CMake target egg::portable
// makes that the default in any of egg's headers; this one adds the ways to list and name them.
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

namespace detail {

/// The table of that name, once it has passed the check; for "auto", the first that passes.
const kernel_table& find_kernels(const std::string& name);

}  // namespace detail

/// Weights for the `gemm` of `portable_backend()`.
using portable_weights = packed_weights<dynamic, dynamic, arch::portable>;

}  // namespace egg
