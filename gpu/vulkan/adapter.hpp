// What a physical device offers, and whether that is enough.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "egg/io/printable.hpp"
#include "gpu/dispatch/shaders.hpp"
#include "gpu/vulkan/calls.hpp"

namespace egg::detail::gpu::vulkan {

/// The features that the shaders use, chained as both a query and a request take them.
struct features {
  explicit features(bool with_dot) {
    core.pNext = &of_1_1;
    of_1_1.pNext = &of_1_2;
    if (with_dot) of_1_2.pNext = &dot;
  }
  features(const features&) = delete;

  /// Calls `visit(name, flag)` for each that is required.
  template <class Visit>
  void each_required(const Visit& visit) {
    visit("shaderInt8", of_1_2.shaderInt8);
    visit("shaderInt16", core.features.shaderInt16);
    visit("shaderInt64", core.features.shaderInt64);
    visit("storageBuffer8BitAccess", of_1_2.storageBuffer8BitAccess);
    visit("storageBuffer16BitAccess", of_1_1.storageBuffer16BitAccess);
    visit("bufferDeviceAddress", of_1_2.bufferDeviceAddress);
    visit("uniformBufferStandardLayout", of_1_2.uniformBufferStandardLayout);
  }

  VkPhysicalDeviceFeatures2 core =
      blank<decltype(core)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
  VkPhysicalDeviceVulkan11Features of_1_1 =
      blank<decltype(of_1_1)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES);
  VkPhysicalDeviceVulkan12Features of_1_2 =
      blank<decltype(of_1_2)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
  VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot = blank<decltype(dot)>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR);
};

class adapter {
 public:
  adapter(const instance& calls, VkPhysicalDevice device) : handle(device) {
    calls.vkGetPhysicalDeviceProperties(handle, &properties);
    if (has_old_driver()) {
      lack("Vulkan 1.2, so its driver is too old");
      return;
    }
    read_largest_allocation(calls);
    calls.vkGetPhysicalDeviceMemoryProperties(handle, &memory);
    read_features(calls);

    const VkPhysicalDeviceLimits& limits = properties.limits;
    if (min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) <
        group_threads)
      lack("groups of 256 threads");
    if (limits.maxComputeSharedMemorySize < shader_shared_bytes) lack("16 KiB of shared memory");
    const auto families = listed<VkQueueFamilyProperties>([&](u32* count, auto items) {
      calls.vkGetPhysicalDeviceQueueFamilyProperties(handle, count, items);
    });
    while (queue_family < families.size() &&
           (families[queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT) == 0)
      ++queue_family;
    if (queue_family == families.size()) lack("a compute queue");
  }

  [[nodiscard]] std::string name() const { return printable(properties.deviceName, false); }
  [[nodiscard]] bool has_old_driver() const { return properties.apiVersion < VK_API_VERSION_1_2; }
  [[nodiscard]] bool is_discrete() const {
    return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  }
  [[nodiscard]] bool is_software() const {
    return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  }

  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  u64 largest_allocation = 0;
  u32 queue_family = 0;
  bool has_packed_dot = false;
  std::vector<const char*> extensions;  ///< to enable
  std::string missing;                  ///< empty if egg can use it

 private:
  void lack(const char* what) { missing += (missing.empty() ? "" : ", ") + std::string(what); }

  [[nodiscard]] bool has_extension(const instance& calls, std::string_view wanted) const {
    return lists_extension(wanted, [&](u32* count, VkExtensionProperties* items) {
      return calls.vkEnumerateDeviceExtensionProperties(handle, nullptr, count, items);
    });
  }

  /// An array is one buffer in one allocation, and a driver may limit either.
  void read_largest_allocation(const instance& calls) {
    auto of_buffer = blank<VkPhysicalDeviceMaintenance4PropertiesKHR>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR);
    of_buffer.maxBufferSize = UINT64_MAX;
    auto of_memory = blank<VkPhysicalDeviceMaintenance3Properties>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES);
    if (has_extension(calls, VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) of_memory.pNext = &of_buffer;
    auto all = blank<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2);
    all.pNext = &of_memory;
    calls.vkGetPhysicalDeviceProperties2(handle, &all);
    largest_allocation = min(of_memory.maxMemoryAllocationSize, of_buffer.maxBufferSize);
  }

  void read_features(const instance& calls) {
    features offered(has_extension(calls, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME));
    calls.vkGetPhysicalDeviceFeatures2(handle, &offered.core);
    offered.each_required([&](const char* feature, VkBool32 flag) {
      if (flag == VK_FALSE) lack(feature);
    });
    has_packed_dot = offered.dot.shaderIntegerDotProduct == VK_TRUE;
    if (has_packed_dot) extensions.push_back(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    // A driver on top of another API, such as MoltenVK, has this, and it must then be enabled.
    constexpr const char* subset = "VK_KHR_portability_subset";
    if (has_extension(calls, subset)) extensions.push_back(subset);
  }
};

}  // namespace egg::detail::gpu::vulkan
