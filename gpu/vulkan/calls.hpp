// Vulkan's functions, which are looked up at run time so that a program starts without a loader.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "egg/core/error.hpp"

// clang-format off
#define EGG_VULKAN_CALLS(EACH) \
  EACH(AllocateCommandBuffers) EACH(AllocateDescriptorSets) EACH(AllocateMemory) \
  EACH(BeginCommandBuffer) EACH(BindBufferMemory) EACH(CmdBindDescriptorSets) \
  EACH(CmdBindPipeline) EACH(CmdDispatch) EACH(CmdPipelineBarrier) EACH(CmdPushConstants) \
  EACH(CreateBuffer) EACH(CreateCommandPool) EACH(CreateComputePipelines) \
  EACH(CreateDescriptorPool) EACH(CreateDescriptorSetLayout) EACH(CreateDevice) \
  EACH(CreatePipelineCache) EACH(CreatePipelineLayout) EACH(CreateShaderModule) \
  EACH(DestroyBuffer) EACH(DestroyCommandPool) EACH(DestroyDescriptorPool) \
  EACH(DestroyDescriptorSetLayout) EACH(DestroyDevice) EACH(DestroyInstance) \
  EACH(DestroyPipeline) EACH(DestroyPipelineCache) EACH(DestroyPipelineLayout) \
  EACH(DestroyShaderModule) EACH(EndCommandBuffer) EACH(EnumerateDeviceExtensionProperties) \
  EACH(EnumeratePhysicalDevices) EACH(FreeCommandBuffers) EACH(FreeMemory) \
  EACH(GetBufferDeviceAddress) EACH(GetBufferMemoryRequirements) EACH(GetDeviceQueue) \
  EACH(GetPhysicalDeviceFeatures2) EACH(GetPhysicalDeviceMemoryProperties) \
  EACH(GetPhysicalDeviceProperties) EACH(GetPhysicalDeviceProperties2) \
  EACH(GetPhysicalDeviceQueueFamilyProperties) EACH(GetPipelineCacheData) EACH(MapMemory) \
  EACH(QueueSubmit) EACH(QueueWaitIdle) EACH(UpdateDescriptorSets)
// clang-format on

namespace egg::detail::gpu::vulkan {

/// A structure of zeros, but for its type.
template <class Info>
Info blank(VkStructureType type) {
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the caller sets those
  Info info{};
  info.sType = type;
  return info;
}

inline bool is_out_of_memory(VkResult result) {
  return result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

inline void check(VkResult result, const std::string& who, const char* action) {
  if (result >= VK_SUCCESS) return;
  if (result == VK_ERROR_DEVICE_LOST) {
    throw error(who +
                " was lost, as happens when a driver crashes or resets the GPU: resume from "
                "the last checkpoint, on another back end if it happens again");
  }
  throw error(who + " could not " + action +
              (is_out_of_memory(result)
                   ? " (out of memory): close other programs, or use another back end"
                   : " (VkResult " + std::to_string(result) +
                         "): update the driver, or use another back end"));
}

/// Asks `fill(count, items)` how many there are, and then for them.
template <class Item, class Fill>
std::vector<Item> listed(const Fill& fill) {
  std::uint32_t count = 0;
  fill(&count, nullptr);
  std::vector<Item> items(count);
  fill(&count, items.data());
  items.resize(count);
  return items;
}

/// `enumerate(count, items)` is one of Vulkan's calls that list extensions.
template <class Enumerate>
bool lists_extension(std::string_view wanted, const Enumerate& enumerate) {
  const auto all = listed<VkExtensionProperties>([&](std::uint32_t* count, auto items) {
    if (enumerate(count, items) < 0) *count = 0;
  });
  return std::ranges::any_of(
      all, [&](const VkExtensionProperties& each) { return each.extensionName == wanted; });
}

class instance {
 public:
  explicit instance(PFN_vkGetInstanceProcAddr look_up) {
    auto program = blank<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
    program.pEngineName = "egg";
    program.apiVersion = VK_API_VERSION_1_2;
    auto wanted = blank<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
    wanted.pApplicationInfo = &program;
#ifdef VK_KHR_portability_enumeration
    // Without this a loader hides the drivers on top of other APIs, such as MoltenVK.
    const char* const portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
    const auto enumerate = reinterpret_cast<PFN_vkEnumerateInstanceExtensionProperties>(
        look_up(nullptr, "vkEnumerateInstanceExtensionProperties"));
    if (lists_extension(portability, std::bind_front(enumerate, nullptr))) {
      wanted.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
      wanted.enabledExtensionCount = 1;
      wanted.ppEnabledExtensionNames = &portability;
    }
#endif
    const auto create =
        reinterpret_cast<PFN_vkCreateInstance>(look_up(nullptr, "vkCreateInstance"));
    const VkResult result = create(&wanted, nullptr, &handle);
    require(result != VK_ERROR_INCOMPATIBLE_DRIVER, "no Vulkan driver is installed");
    check(result, "Vulkan", "start");
#define EGG_LOOK_UP(name) vk##name = reinterpret_cast<PFN_vk##name>(look_up(handle, "vk" #name));
    EGG_VULKAN_CALLS(EGG_LOOK_UP)
#undef EGG_LOOK_UP
  }

  instance(const instance&) = delete;
  ~instance() { vkDestroyInstance(handle, nullptr); }

  VkInstance handle{};
#define EGG_DECLARE(name) PFN_vk##name vk##name{};
  EGG_VULKAN_CALLS(EGG_DECLARE)
#undef EGG_DECLARE
};

}  // namespace egg::detail::gpu::vulkan
