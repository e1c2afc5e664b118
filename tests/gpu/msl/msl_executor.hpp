#pragma once

#include "gpu/host/runtime.hpp"

namespace egg::test {

/// Runs the shaders' Metal source on the CPU, with a fibre for each thread. Its dispatches are
/// short, so that most launches are cut.
const detail::gpu::platform& msl_executor();

}  // namespace egg::test
