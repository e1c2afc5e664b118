// Plans as command buffers.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "gpu/vulkan/pipelines.hpp"

namespace egg::detail::gpu::vulkan {

/// A task is too long to push, so each has a slot in one uniform buffer, which a replay fills.
class recorder final : public shader_device {
 public:
  recorder(std::shared_ptr<const instance> loaded, const adapter& card, int number)
      : device_(std::move(loaded), card, number),
        calls_(device_.calls.get()),
        tasks_(device_.make_buffer(dispatch_plan::most_launches * slot_bytes,
                                   VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT,
                                   {for_host | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, for_host})),
        set_layout_(make_set_layout()),
        pipelines_(device_, set_layout_.get()) {
    if (card.is_software()) alarm_ = recorder::make_buffer(sizeof(u32), true);
    if (!tasks_ || (card.is_software() && !alarm_))
      device_.check(VK_ERROR_OUT_OF_DEVICE_MEMORY, "start");
    describe_tasks();
    auto pool = blank<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
    pool.queueFamilyIndex = card.queue_family;
    commands_ = device_.make(calls_->vkCreateCommandPool, calls_->vkDestroyCommandPool, pool,
                             "make a command pool");
  }

  /// A quarter of the memory is left to the driver and the desktop.
  [[nodiscard]] device_properties properties() const override {
    const adapter& card = device_.card;
    return {device_.description,
            device_.local_bytes() / 4 * 3,
            card.largest_allocation,
            {card.properties.limits.maxComputeWorkGroupCount[0],
             dispatch_limits::work_for(card.is_discrete())}};
  }

  [[nodiscard]] std::unique_ptr<buffer> make_buffer(std::size_t bytes, bool is_mapped) override {
    constexpr VkBufferUsageFlags usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
    return is_mapped ? device_.make_buffer(
                           bytes, usage, {for_host | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, for_host})
                     : device_.make_buffer(bytes, usage, {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT});
  }

  [[nodiscard]] std::unique_ptr<graph> record(dispatch_plan plan) override {
    auto made = std::make_unique<recording>(*this, std::move(plan.launches));
    for (const std::vector<dispatch>& submission : plan.submissions)
      made->submissions.push_back(encode(submission, plan.tables));
    pipelines_.save();
    return made;
  }

 private:
  /// No device may ask for a larger alignment.
  static constexpr u32 slot_bytes = 256;
  static_assert(sizeof(launch::task) <= slot_bytes);
  static constexpr VkMemoryPropertyFlags for_host =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  static constexpr VkDescriptorType task_type = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
  static constexpr u32 task_binding = 1;

  struct recording final : graph {
    recording(const recorder& from, std::vector<launch> all)
        : owner(&from), launches(std::move(all)) {}

    void replay() override { owner->submit(*this); }

    const recorder* owner;
    std::vector<launch> launches;
    std::vector<owned<VkCommandBuffer>> submissions;
  };

  [[nodiscard]] owned<VkDescriptorSetLayout> make_set_layout() const {
    const VkDescriptorSetLayoutBinding binding{task_binding, task_type, 1,
                                               VK_SHADER_STAGE_COMPUTE_BIT, nullptr};
    auto info =
        blank<VkDescriptorSetLayoutCreateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO);
    info.bindingCount = 1;
    info.pBindings = &binding;
    return device_.make(calls_->vkCreateDescriptorSetLayout, calls_->vkDestroyDescriptorSetLayout,
                        info, "lay out a descriptor");
  }

  void describe_tasks() {
    const VkDescriptorPoolSize one{task_type, 1};
    auto pool = blank<VkDescriptorPoolCreateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO);
    pool.maxSets = pool.poolSizeCount = 1;
    pool.pPoolSizes = &one;
    descriptors_ = device_.make(calls_->vkCreateDescriptorPool, calls_->vkDestroyDescriptorPool,
                                pool, "make a descriptor pool");
    VkDescriptorSetLayout layout = set_layout_.get();
    auto wanted =
        blank<VkDescriptorSetAllocateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO);
    wanted.descriptorPool = descriptors_.get();
    wanted.descriptorSetCount = 1;
    wanted.pSetLayouts = &layout;
    device_.check(calls_->vkAllocateDescriptorSets(device_.handle, &wanted, &set_),
                  "make a descriptor");
    const VkDescriptorBufferInfo slot{tasks_->handle.get(), 0, slot_bytes};
    auto write = blank<VkWriteDescriptorSet>(VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET);
    write.dstSet = set_;
    write.dstBinding = task_binding;
    write.descriptorCount = 1;
    write.descriptorType = task_type;
    write.pBufferInfo = &slot;
    calls_->vkUpdateDescriptorSets(device_.handle, 1, &write, 0, nullptr);
  }

  [[nodiscard]] owned<VkCommandBuffer> begin() const {
    auto wanted =
        blank<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
    wanted.commandPool = commands_.get();
    wanted.commandBufferCount = 1;
    VkCommandBuffer made{};
    device_.check(calls_->vkAllocateCommandBuffers(device_.handle, &wanted, &made), "record work");
    owned<VkCommandBuffer> kept(made, [this](VkCommandBuffer done) {
      calls_->vkFreeCommandBuffers(device_.handle, commands_.get(), 1, &done);
    });
    const auto info = blank<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    device_.check(calls_->vkBeginCommandBuffer(made, &info), "record work");
    return kept;
  }

  /// A barrier holds for later submissions too.
  void publish_writes(VkCommandBuffer to, VkPipelineStageFlags stages, VkAccessFlags uses) const {
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                  VK_ACCESS_SHADER_WRITE_BIT, uses};
    calls_->vkCmdPipelineBarrier(to, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, stages, 0, 1, &barrier,
                                 0, nullptr, 0, nullptr);
  }

  owned<VkCommandBuffer> encode(std::span<const dispatch> dispatches, u64 tables) {
    owned<VkCommandBuffer> made = begin();
    VkCommandBuffer to = made.get();
    for (const dispatch& each : dispatches) {
      const u32 offset = each.task * slot_bytes;
      const dispatch_arguments pushed{tables, alarm_ ? alarm_->address : 0, each.first_group,
                                      each.task + 1};
      calls_->vkCmdBindPipeline(to, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_.of(each.shader));
      calls_->vkCmdBindDescriptorSets(to, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_.layout(), 0, 1,
                                      &set_, 1, &offset);
      calls_->vkCmdPushConstants(to, pipelines_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                 sizeof(pushed), &pushed);
      calls_->vkCmdDispatch(to, each.groups, 1, 1);
      publish_writes(to, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                     VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
    }
    publish_writes(to, VK_PIPELINE_STAGE_HOST_BIT,
                   VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
    device_.check(calls_->vkEndCommandBuffer(to), "record work");
    return made;
  }

  void submit(const recording& work) const {
    for (std::size_t i = 0; i < work.launches.size(); ++i)
      std::memcpy(tasks_->mapped + i * slot_bytes, work.launches[i].task, sizeof(launch::task));
    if (alarm_) std::memset(alarm_->mapped, 0, sizeof(u32));
    VkResult sent = VK_SUCCESS;
    for (std::size_t i = 0; i < work.submissions.size() && sent == VK_SUCCESS; ++i) {
      VkCommandBuffer next = work.submissions[i].get();
      auto info = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
      info.commandBufferCount = 1;
      info.pCommandBuffers = &next;
      sent = calls_->vkQueueSubmit(device_.queue, 1, &info, VK_NULL_HANDLE);
    }
    // Also after a failure: what was sent must end before its buffers are freed.
    const VkResult ended = calls_->vkQueueWaitIdle(device_.queue);
    device_.check(sent != VK_SUCCESS ? sent : ended, "run its work");
    if (alarm_) require_whole_loops(work.launches);
  }

  void require_whole_loops(std::span<const launch> launches) const {
    u32 code = 0;
    std::memcpy(&code, alarm_->mapped, sizeof(code));
    if (code == 0) return;
    throw error(device_.description + " cut a long loop short in the shader " +
                std::string(shader_for(launches[code - 1]).name) +
                ", as software drivers do: lower width, tokens or rank, or use another back end");
  }

  logical_device device_;
  const instance* calls_;
  std::unique_ptr<bound_buffer> tasks_;
  std::unique_ptr<buffer> alarm_;  // only a software device has one
  owned<VkDescriptorSetLayout> set_layout_;
  pipelines pipelines_;
  owned<VkDescriptorPool> descriptors_;
  VkDescriptorSet set_{};
  owned<VkCommandPool> commands_;
};

}  // namespace egg::detail::gpu::vulkan
