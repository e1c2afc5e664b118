// An open device, the objects that it owns, and its buffers.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "gpu/dispatch/shader_device.hpp"
#include "gpu/vulkan/adapter.hpp"

namespace egg::detail::gpu::vulkan {

/// On a 64-bit system every handle is a pointer.
template <class Handle>
using owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

struct bound_buffer final : buffer {
  owned<VkDeviceMemory> memory;
  owned<VkBuffer> handle;
};

class logical_device {
 public:
  logical_device(std::shared_ptr<const instance> loaded, adapter chosen, int number)
      : calls(std::move(loaded)),
        card(std::move(chosen)),
        description("vulkan device " + std::to_string(number) + " (" + card.name() + ")") {
    features wanted(card.has_packed_dot);
    wanted.each_required([](const char* /*name*/, VkBool32& flag) { flag = VK_TRUE; });
    wanted.dot.shaderIntegerDotProduct = VK_TRUE;
    const float priority = 1;
    auto queues = blank<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
    queues.queueFamilyIndex = card.queue_family;
    queues.queueCount = 1;
    queues.pQueuePriorities = &priority;
    auto info = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
    info.pNext = &wanted.core;
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &queues;
    info.enabledExtensionCount = static_cast<u32>(card.extensions.size());
    info.ppEnabledExtensionNames = card.extensions.data();
    check(calls->vkCreateDevice(card.handle, &info, nullptr, &handle), "start");
    calls->vkGetDeviceQueue(handle, card.queue_family, 0, &queue);
  }

  logical_device(const logical_device&) = delete;
  ~logical_device() { calls->vkDestroyDevice(handle, nullptr); }

  void check(VkResult result, const char* action) const {
    vulkan::check(result, description, action);
  }

  template <class Handle>
  using destroyer = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);

  template <class Handle>
  [[nodiscard]] owned<Handle> own(Handle made, destroyer<Handle> destroy) const {
    return {made, [device = handle, destroy](Handle done) { destroy(device, done, nullptr); }};
  }

  template <class Info, class Handle>
  [[nodiscard]] owned<Handle> make(VkResult (*create)(VkDevice, const Info*,
                                                      const VkAllocationCallbacks*, Handle*),
                                   destroyer<Handle> destroy, const Info& info,
                                   const char* action) const {
    Handle made{};
    check(create(handle, &info, nullptr, &made), action);
    return own(made, destroy);
  }

  /// Its memory has the first of these sets of properties that has room. Null if none has.
  [[nodiscard]] std::unique_ptr<bound_buffer> make_buffer(
      std::size_t bytes, VkBufferUsageFlags usage,
      std::initializer_list<VkMemoryPropertyFlags> choices) const {
    auto made = std::make_unique<bound_buffer>();
    auto info = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
    info.size = bytes;
    info.usage = usage | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    made->handle = make(calls->vkCreateBuffer, calls->vkDestroyBuffer, info, "make a buffer");
    VkMemoryRequirements needs{};
    calls->vkGetBufferMemoryRequirements(handle, made->handle.get(), &needs);
    for (const VkMemoryPropertyFlags wanted : choices) {
      made->memory = allocate(needs, wanted);
      if (!made->memory) continue;
      check(calls->vkBindBufferMemory(handle, made->handle.get(), made->memory.get(), 0),
            "bind memory");
      auto query = blank<VkBufferDeviceAddressInfo>(VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO);
      query.buffer = made->handle.get();
      made->address = calls->vkGetBufferDeviceAddress(handle, &query);
      if ((wanted & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT) != 0) {
        void* mapped = nullptr;
        check(calls->vkMapMemory(handle, made->memory.get(), 0, VK_WHOLE_SIZE, 0, &mapped),
              "map memory");
        made->mapped = static_cast<std::byte*>(mapped);
      }
      return made;
    }
    return nullptr;
  }

  /// The heap that arrays go to.
  [[nodiscard]] std::size_t local_bytes() const {
    const u32 type = memory_type(UINT32_MAX, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    return card.memory.memoryHeaps[card.memory.memoryTypes[type].heapIndex].size;
  }

  std::shared_ptr<const instance> calls;
  adapter card;
  std::string description;
  VkDevice handle{};
  VkQueue queue{};

 private:
  /// A driver lists its best types first. The count of types stands for none.
  [[nodiscard]] u32 memory_type(u32 allowed, VkMemoryPropertyFlags wanted) const {
    u32 type = 0;
    while (type < card.memory.memoryTypeCount &&
           ((allowed >> type) % 2 == 0 ||
            (card.memory.memoryTypes[type].propertyFlags & wanted) != wanted))
      ++type;
    return type;
  }

  [[nodiscard]] owned<VkDeviceMemory> allocate(const VkMemoryRequirements& needs,
                                               VkMemoryPropertyFlags wanted) const {
    auto flags = blank<VkMemoryAllocateFlagsInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO);
    flags.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT;
    auto info = blank<VkMemoryAllocateInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO);
    info.pNext = &flags;
    info.allocationSize = needs.size;
    info.memoryTypeIndex = memory_type(needs.memoryTypeBits, wanted);
    if (info.memoryTypeIndex == card.memory.memoryTypeCount) return nullptr;
    VkDeviceMemory made{};
    const VkResult result = calls->vkAllocateMemory(handle, &info, nullptr, &made);
    if (is_out_of_memory(result)) return nullptr;
    check(result, "allocate memory");
    return own(made, calls->vkFreeMemory);
  }
};

}  // namespace egg::detail::gpu::vulkan
