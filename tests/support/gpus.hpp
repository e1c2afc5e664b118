#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "gpu/host/choice.hpp"
#include "tests/gpu/executor/executor.hpp"
#include "tests/gpu/msl/msl_executor.hpp"
#ifdef EGG_WITH_VULKAN
#include "support/watched_vulkan.hpp"
#endif

namespace egg::test {

struct gpu_case {
  const detail::gpu::platform* toolkit;
  atom_kind atom;
  std::string name;

  [[nodiscard]] backend open(detail::gpu::block_limits limits = {}) const {
    return detail::gpu::make_backend(*toolkit, 0, atom, limits);
  }
};

#ifdef EGG_WITH_VULKAN
/// With and without the packed dot product. They are never destroyed, as egg's own is not.
inline const std::vector<const detail::gpu::platform*>& validated_vulkans() {
  static const auto* const both = new std::vector<const detail::gpu::platform*>{
      watched_vulkan::open().release(), watched_vulkan::open({.has_packed_dot = false}).release()};
  return *both;
}

/// CTest reports the whole process as skipped, which CI may not.
inline void skip_without_vulkan() {
  const detail::gpu::platform& vulkan = *validated_vulkans().front();
  if (vulkan.device_count() > 0) return;
  std::printf("Vulkan with its validation layer cannot run: %s\n", vulkan.why_no_device().c_str());
  std::exit(detail::is_switched_on("CI") ? 1 : 77);
}
#endif

/// Those that EGG_TEST_SHADERS names, `vulkan` or `msl`.
inline std::vector<const detail::gpu::platform*> shader_platforms() {
  const char* const variable = std::getenv("EGG_TEST_SHADERS");
  const std::string wanted = variable != nullptr ? variable : "";
#ifdef EGG_WITH_VULKAN
  if (wanted == "vulkan") {
    skip_without_vulkan();
    return validated_vulkans();
  }
#endif
#ifdef EGG_HAS_MSL_EXECUTOR
  if (wanted == "msl") return {&msl_executor()};
#endif
  detail::require(wanted.empty(), "EGG_TEST_SHADERS names something that was not built");
  return {};
}

/// Every atom of those; else of each real GPU here; else of the executor at both sizes of wave.
inline std::vector<gpu_case> all_gpus() {
  const detail::gpu::backend_choice real;
  std::vector<const detail::gpu::platform*> platforms = shader_platforms();
  const bool takes_real = platforms.empty() && !real.is_disabled;
  for (const auto* each : real.platforms) {
    if (takes_real && each->hardware_count() > 0) platforms.push_back(each);
  }
  // Under QEMU the executor would be an emulator in an emulator, for code that is the same on x86.
#ifndef EGG_TESTS_ARE_EMULATED
  static const executor narrow(hopper());
  static const executor wide(instinct());
  if (platforms.empty()) platforms = {&narrow, &wide};
#endif
  std::vector<gpu_case> found;
  for (const auto* each : platforms) {
    const auto probe = each->open(0);
    for (const atom_kind atom :
         {atom_kind::wgmma, atom_kind::mma, atom_kind::mfma, atom_kind::dot}) {
      if ((probe->atoms() & detail::gpu::bit_of(atom)) == 0) continue;
      found.push_back({each, atom, probe->description() + " with " + detail::gpu::name_of(atom)});
    }
  }
  return found;
}

}  // namespace egg::test
