// The shaders as pipelines, each compiled on its first use.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "gpu/vulkan/logical_device.hpp"
#include "gpu/vulkan/pipeline_file.hpp"
#include "gpu/vulkan/spirv.hpp"

namespace egg::detail::gpu::vulkan {

class pipelines {
 public:
  pipelines(const logical_device& device, VkDescriptorSetLayout tasks)
      : device_(&device), path_(pipeline_path(key_of(device.card.properties))) {
    const instance& calls = *device.calls;
    const VkPushConstantRange pushed{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(dispatch_arguments)};
    auto shape = blank<VkPipelineLayoutCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO);
    shape.setLayoutCount = 1;
    shape.pSetLayouts = &tasks;
    shape.pushConstantRangeCount = 1;
    shape.pPushConstantRanges = &pushed;
    layout_ = device.make(calls.vkCreatePipelineLayout, calls.vkDestroyPipelineLayout, shape,
                          "lay out a pipeline");
    saved_ = read_pipelines(path_);
    auto cache = blank<VkPipelineCacheCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO);
    cache.initialDataSize = saved_.size();
    cache.pInitialData = saved_.data();
    cache_ = device.make(calls.vkCreatePipelineCache, calls.vkDestroyPipelineCache, cache,
                         "make a pipeline cache");
  }

  [[nodiscard]] VkPipelineLayout layout() const { return layout_.get(); }

  VkPipeline of(shader_variant shader) {
    owned<VkPipeline>& kept = made_[shader];
    if (!kept) {
      kept = compile(shader);
      has_grown_ = true;
    }
    return kept.get();
  }

  void save() {
    if (!std::exchange(has_grown_, false)) return;
    const auto fetch = device_->calls->vkGetPipelineCacheData;
    std::size_t size = 0;
    if (fetch(device_->handle, cache_.get(), &size, nullptr) != VK_SUCCESS || size == saved_.size())
      return;
    saved_.resize(size);
    if (fetch(device_->handle, cache_.get(), &size, saved_.data()) == VK_SUCCESS)
      write_pipelines(path_, saved_.substr(0, size));
  }

 private:
  static std::string key_of(const VkPhysicalDeviceProperties& card) {
    std::string key(std::begin(card.pipelineCacheUUID), std::end(card.pipelineCacheUUID));
    for (const u32 number : {card.vendorID, card.deviceID, card.driverVersion})
      key += " " + std::to_string(number);
    return key;
  }

  [[nodiscard]] owned<VkPipeline> compile(shader_variant shader) const {
    const instance& calls = *device_->calls;
    const std::span<const u32> code = spirv_of(shader.name, device_->card.has_packed_dot);
    auto source = blank<VkShaderModuleCreateInfo>(VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
    source.codeSize = code.size_bytes();
    source.pCode = code.data();
    const auto loaded = device_->make(calls.vkCreateShaderModule, calls.vkDestroyShaderModule,
                                      source, "load a shader");
    const VkSpecializationMapEntry entry{0, 0, sizeof(u32)};
    const VkSpecializationInfo constant{1, &entry, sizeof(u32), &shader.constant};
    auto info = blank<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
    info.stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  nullptr,
                  0,
                  VK_SHADER_STAGE_COMPUTE_BIT,
                  loaded.get(),
                  "main",
                  &constant};
    info.layout = layout();
    VkPipeline made{};
    device_->check(
        calls.vkCreateComputePipelines(device_->handle, cache_.get(), 1, &info, nullptr, &made),
        ("compile the shader " + std::string(shader.name)).c_str());
    return device_->own(made, calls.vkDestroyPipeline);
  }

  const logical_device* device_;
  std::filesystem::path path_;
  std::string saved_;
  bool has_grown_ = false;
  owned<VkPipelineLayout> layout_;
  owned<VkPipelineCache> cache_;
  std::map<shader_variant, owned<VkPipeline>> made_;
};

}  // namespace egg::detail::gpu::vulkan
