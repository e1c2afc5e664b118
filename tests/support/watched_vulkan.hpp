// The system's Vulkan under its validation layer, behind a loader that counts calls and can lie.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "gpu/vulkan/platform.hpp"

namespace egg::test::watched_vulkan {

using detail::gpu::vulkan::blank;

/// The loader's functions have no context, so there is one of these. A platform asks about its
/// devices when it is first used.
struct behaviour {
  bool has_driver = true;
  bool has_devices = true;
  bool has_int64 = true;
  bool has_packed_dot = true;
  bool is_software = true;  ///< or claims to be a discrete GPU
  bool is_lost = false;
  bool has_old_card_too = false;  ///< which is listed first
  std::uint32_t version = UINT32_MAX;
  std::uint64_t largest_allocation = UINT64_MAX;
  std::uint64_t largest_buffer = UINT64_MAX;
  std::uint32_t shared_bytes = UINT32_MAX;
  std::uint32_t most_groups = UINT32_MAX;

  std::size_t dispatches = 0;
  std::size_t submissions = 0;
  std::size_t allocations = 0;
  std::size_t cache_bytes_read = 0;
};

inline behaviour now;
inline VkInstance latest = nullptr;

template <class Function>
Function real(const char* name, VkInstance instance = latest) {
  return reinterpret_cast<Function>(detail::gpu::vulkan::open_loader()(instance, name));
}
#define EGG_REAL(name) real<PFN_##name>(#name)

inline VkBool32 complain(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                         VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                         const VkDebugUtilsMessengerCallbackDataEXT* data, void* /*context*/) {
  FAIL_CHECK(std::string(data->pMessage));
  return VK_FALSE;
}

inline VkResult create_instance(const VkInstanceCreateInfo* given,
                                const VkAllocationCallbacks* memory, VkInstance* made) {
  if (!now.has_driver) return VK_ERROR_INCOMPATIBLE_DRIVER;
  auto listener = blank<VkDebugUtilsMessengerCreateInfoEXT>(
      VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT);
  listener.messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                             VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
  listener.messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT;
  listener.pfnUserCallback = complain;
  const VkValidationFeatureEnableEXT hazards =
      VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  const VkValidationFeaturesEXT checks{
      VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, nullptr, 1, &hazards, 0, nullptr};
  const char* const layer = "VK_LAYER_KHRONOS_validation";
  const char* const extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                    VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  const VkInstanceCreateInfo info{given->sType, &checks, 0,         given->pApplicationInfo, 1,
                                  &layer,       2,       extensions};
  const VkResult result =
      real<PFN_vkCreateInstance>("vkCreateInstance", nullptr)(&info, memory, made);
  if (result != VK_SUCCESS) return result;
  latest = *made;
  VkDebugUtilsMessengerEXT kept{};
  return EGG_REAL(vkCreateDebugUtilsMessengerEXT)(latest, &listener, nullptr, &kept);
}

/// Instances stay, with their listeners. The layer still reports what a device leaves behind.
inline void keep_instance(VkInstance /*instance*/, const VkAllocationCallbacks* /*memory*/) {}

inline VkResult list_devices(VkInstance instance, std::uint32_t* count, VkPhysicalDevice* devices) {
  if (!now.has_devices) return VK_ERROR_INITIALIZATION_FAILED;
  const VkResult result = EGG_REAL(vkEnumeratePhysicalDevices)(instance, count, devices);
  if (now.has_old_card_too && devices != nullptr) devices[*count] = devices[0];
  *count += now.has_old_card_too ? 1 : 0;
  return result;
}

inline void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* found) {
  EGG_REAL(vkGetPhysicalDeviceProperties)(device, found);
  found->deviceType =
      now.is_software ? VK_PHYSICAL_DEVICE_TYPE_CPU : VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  found->apiVersion = std::min(found->apiVersion, now.version);
  if (std::exchange(now.has_old_card_too, false)) {
    found->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    found->apiVersion = VK_API_VERSION_1_1;
  }
  VkPhysicalDeviceLimits& limits = found->limits;
  limits.maxComputeSharedMemorySize = std::min(limits.maxComputeSharedMemorySize, now.shared_bytes);
  limits.maxComputeWorkGroupCount[0] =
      std::min(limits.maxComputeWorkGroupCount[0], now.most_groups);
}

inline void get_sizes(VkPhysicalDevice device, VkPhysicalDeviceProperties2* found) {
  EGG_REAL(vkGetPhysicalDeviceProperties2)(device, found);
  auto& memory = *static_cast<VkPhysicalDeviceMaintenance3Properties*>(found->pNext);
  memory.maxMemoryAllocationSize = std::min(memory.maxMemoryAllocationSize, now.largest_allocation);
  if (auto* buffer = static_cast<VkPhysicalDeviceMaintenance4PropertiesKHR*>(memory.pNext))
    buffer->maxBufferSize = std::min(buffer->maxBufferSize, now.largest_buffer);
}

inline void get_features(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* found) {
  EGG_REAL(vkGetPhysicalDeviceFeatures2)(device, found);
  if (!now.has_int64) found->features.shaderInt64 = VK_FALSE;
}

inline VkResult list_extensions(VkPhysicalDevice device, const char* layer, std::uint32_t* count,
                                VkExtensionProperties* found) {
  if (now.has_packed_dot)
    return EGG_REAL(vkEnumerateDeviceExtensionProperties)(device, layer, count, found);
  *count = 0;
  return VK_SUCCESS;
}

inline VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                         const VkAllocationCallbacks* memory, VkDeviceMemory* made) {
  ++now.allocations;
  CHECK(info->allocationSize <= now.largest_allocation);
  return EGG_REAL(vkAllocateMemory)(device, info, memory, made);
}

inline VkResult create_cache(VkDevice device, const VkPipelineCacheCreateInfo* info,
                             const VkAllocationCallbacks* memory, VkPipelineCache* made) {
  now.cache_bytes_read = info->initialDataSize;
  return EGG_REAL(vkCreatePipelineCache)(device, info, memory, made);
}

inline void dispatch(VkCommandBuffer to, std::uint32_t x, std::uint32_t y, std::uint32_t z) {
  static const auto call = EGG_REAL(vkCmdDispatch);
  ++now.dispatches;
  if (x > now.most_groups) FAIL_CHECK("a dispatch has too many groups");
  call(to, x, y, z);
}

inline VkResult submit(VkQueue queue, std::uint32_t count, const VkSubmitInfo* work,
                       VkFence fence) {
  static const auto call = EGG_REAL(vkQueueSubmit);
  ++now.submissions;
  return now.is_lost ? VK_ERROR_DEVICE_LOST : call(queue, count, work, fence);
}
#undef EGG_REAL

inline PFN_vkVoidFunction look_up(VkInstance instance, const char* name) {
  auto found = real<PFN_vkVoidFunction>(name, instance);
  const auto replace = [&](std::string_view wanted, auto* with) {
    if (name == wanted) found = reinterpret_cast<PFN_vkVoidFunction>(with);
  };
  replace("vkCreateInstance", create_instance);
  replace("vkDestroyInstance", keep_instance);
  replace("vkEnumeratePhysicalDevices", list_devices);
  replace("vkGetPhysicalDeviceProperties", get_properties);
  replace("vkGetPhysicalDeviceProperties2", get_sizes);
  replace("vkGetPhysicalDeviceFeatures2", get_features);
  replace("vkEnumerateDeviceExtensionProperties", list_extensions);
  replace("vkAllocateMemory", allocate);
  replace("vkCreatePipelineCache", create_cache);
  replace("vkCmdDispatch", dispatch);
  replace("vkQueueSubmit", submit);
  return found;
}

inline std::unique_ptr<detail::gpu::platform> open(const behaviour& wanted = {}) {
  now = wanted;
  auto made = detail::gpu::vulkan::make_platform(
      [] { return detail::gpu::vulkan::open_loader() != nullptr ? look_up : nullptr; });
  static_cast<void>(made->device_count());
  return made;
}

}  // namespace egg::test::watched_vulkan
