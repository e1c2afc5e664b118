#pragma once

#include <functional>
#include <memory>

#include "gpu/host/runtime.hpp"
#include "gpu/vulkan/calls.hpp"

namespace egg::detail::gpu::vulkan {

/// Null if the system has none.
PFN_vkGetInstanceProcAddr open_loader();

/// The devices that have all that the shaders need: discrete ones first, and software last.
std::unique_ptr<platform> make_platform(std::function<PFN_vkGetInstanceProcAddr()> load);

}  // namespace egg::detail::gpu::vulkan
