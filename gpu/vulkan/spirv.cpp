// The shaders' SPIR-V, which the build writes as arrays.

#include <cstdint>
#include <span>
#include <string_view>

#include "gpu/vulkan/spirv.hpp"

namespace egg::detail::gpu::vulkan {
namespace {

struct compiled_shader {
  std::string_view name;
  std::span<const std::uint32_t> plain;
  std::span<const std::uint32_t> packed;
};

#include "spirv.inc"

}  // namespace

std::span<const std::uint32_t> spirv_of(std::string_view shader, bool with_packed_dot) {
  for (const compiled_shader& each : all_spirv) {
    if (each.name == shader) return with_packed_dot ? each.packed : each.plain;
  }
  return {};
}

}  // namespace egg::detail::gpu::vulkan
