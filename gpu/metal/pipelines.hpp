// Objective-C++: the shaders as pipelines, each compiled on its first use. The system caches them.
#pragma once

#import <Metal/Metal.h>

#include <map>
#include <string>
#include <string_view>

#include "egg/io/printable.hpp"
#include "gpu/dispatch/shaders.hpp"

namespace egg::detail::gpu::metal {

inline std::string text_of(NSString* text) {
  return text != nil ? text.UTF8String : "no cause given";
}

class pipelines {
 public:
  explicit pipelines(id<MTLDevice> device) : device_(device) {}

  id<MTLComputePipelineState> of(shader_variant shader) {
    if (!made_.contains(shader)) made_.emplace(shader, compile(shader));
    return made_.at(shader);
  }

 private:
  static NSString* source_of(std::string_view shader) {
    static const std::map<std::string_view, const char*> all = {
#include "msl.inc"
    };
    return [NSString stringWithUTF8String:all.at(shader)];
  }

  id<MTLComputePipelineState> compile(shader_variant shader) {
    NSError* failure = nil;
    const auto require_made = [&](id made) {
      if (made != nil) return;
      throw error("Metal could not compile the shader " + std::string(shader.name) + " (" +
                  printable(text_of(failure.localizedDescription), false) +
                  "): use another back end");
    };
    MTLCompileOptions* options = [MTLCompileOptions new];
    options.languageVersion = MTLLanguageVersion3_0;
    id<MTLLibrary> library =
        [device_ newLibraryWithSource:source_of(shader.name) options:options error:&failure];
    require_made(library);
    MTLFunctionConstantValues* constants = [MTLFunctionConstantValues new];
    [constants setConstantValue:&shader.constant type:MTLDataTypeUInt atIndex:0];
    MTLComputePipelineDescriptor* wanted = [MTLComputePipelineDescriptor new];
    wanted.computeFunction =
        [library newFunctionWithName:@"main0" constantValues:constants error:&failure];
    require_made(wanted.computeFunction);
    wanted.maxTotalThreadsPerThreadgroup = group_threads;
    id<MTLComputePipelineState> made =
        [device_ newComputePipelineStateWithDescriptor:wanted
                                               options:MTLPipelineOptionNone
                                            reflection:nullptr
                                                 error:&failure];
    require_made(made);
    return made;
  }

  id<MTLDevice> device_;
  std::map<shader_variant, id<MTLComputePipelineState>> made_;
};

}  // namespace egg::detail::gpu::metal
