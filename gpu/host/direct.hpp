#pragma once

#include <memory>

#include "egg/gpu.hpp"
#include "gpu/host/runtime.hpp"

namespace egg::detail::gpu {

struct direct_stream {
  std::unique_ptr<runtime> stream;
  atom_kind atom;
};

/// These check a device once in a process, with warnings on standard error.
backend verified_backend(const platform& toolkit, int device);
gpu_stream verified_stream(const platform& toolkit, void* stream);

}  // namespace egg::detail::gpu
