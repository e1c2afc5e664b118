// Objective-C++: the shaders as pipelines, each compiled on its first use and kept in an archive.
#pragma once

#import <Metal/Metal.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>

#include "egg/io/printable.hpp"
#include "gpu/dispatch/pipeline_file.hpp"
#include "gpu/dispatch/shaders.hpp"

namespace egg::detail::gpu::metal {

inline std::string text_of(NSString* text) {
  return text != nil ? text.UTF8String : "no cause given";
}

class pipelines {
 public:
  explicit pipelines(id<MTLDevice> device)
      : device_(device),
        // The driver is part of the system.
        path_(pipeline_path("metal",
                            text_of(device.name) +
                                text_of(NSProcessInfo.processInfo.operatingSystemVersionString))) {
    MTLBinaryArchiveDescriptor* wanted = [MTLBinaryArchiveDescriptor new];
    // Metal takes an archive only as a file, so the checked bytes go to one of this process's own.
    if (const std::string kept = read_pipelines(path_); !kept.empty()) {
      std::ofstream(scratch("read"), std::ios::binary) << kept;
      wanted.url = url_of(scratch("read"));
      archive_ = [device newBinaryArchiveWithDescriptor:wanted error:nullptr];
    }
    if (archive_ != nil) return;
    wanted.url = nil;
    archive_ = [device newBinaryArchiveWithDescriptor:wanted error:nullptr];
  }

  pipelines(const pipelines&) = delete;
  ~pipelines() {
    std::error_code ignored;
    if (!path_.empty()) std::filesystem::remove(scratch("read"), ignored);
  }

  id<MTLComputePipelineState> of(shader_variant shader) {
    if (!made_.contains(shader)) made_.emplace(shader, compile(shader));
    return made_.at(shader);
  }

  void save() {
    if (!has_grown_ || path_.empty()) return;
    has_grown_ = false;
    const std::filesystem::path draft = scratch("written");
    if ([archive_ serializeToURL:url_of(draft) error:nullptr]) {
      std::ostringstream bytes;
      bytes << std::ifstream(draft, std::ios::binary).rdbuf();
      write_pipelines(path_, bytes.str());
    }
    std::error_code ignored;
    std::filesystem::remove(draft, ignored);
  }

 private:
  [[nodiscard]] std::filesystem::path scratch(const char* use) const {
    return path_.native() + "." + use + "-" + std::to_string(::getpid());
  }

  static NSURL* url_of(const std::filesystem::path& path) {
    return
        [NSURL fileURLWithFileSystemRepresentation:path.c_str() isDirectory:NO relativeToURL:nil];
  }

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
    if (archive_ != nil) {
      wanted.binaryArchives = @[ archive_ ];
      id<MTLComputePipelineState> kept =
          [device_ newComputePipelineStateWithDescriptor:wanted
                                                 options:MTLPipelineOptionFailOnBinaryArchiveMiss
                                              reflection:nullptr
                                                   error:nullptr];
      if (kept != nil) return kept;
      if ([archive_ addComputePipelineFunctionsWithDescriptor:wanted error:nullptr])
        has_grown_ = true;
    }
    id<MTLComputePipelineState> made =
        [device_ newComputePipelineStateWithDescriptor:wanted
                                               options:MTLPipelineOptionNone
                                            reflection:nullptr
                                                 error:&failure];
    require_made(made);
    return made;
  }

  id<MTLDevice> device_;
  std::filesystem::path path_;
  id<MTLBinaryArchive> archive_;
  bool has_grown_ = false;
  std::map<shader_variant, id<MTLComputePipelineState>> made_;
};

}  // namespace egg::detail::gpu::metal
