#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace egg::detail::gpu::vulkan {

/// Empty if gpu/shaders/ has none of that name.
std::span<const std::uint32_t> spirv_of(std::string_view shader, bool with_packed_dot);

}  // namespace egg::detail::gpu::vulkan
