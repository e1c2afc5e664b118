#pragma once

#include <string>
#include <vector>

#include "gpu/host/choice.hpp"
#include "tests/gpu/executor/executor.hpp"

namespace egg::test {

/// Under QEMU the executor would be an emulator in an emulator, for code that is the same on x86.
#ifdef EGG_TESTS_ARE_EMULATED
inline constexpr bool runs_executor = false;
#else
inline constexpr bool runs_executor = true;
#endif

struct gpu_case {
  const detail::gpu::platform* toolkit;
  atom_kind atom;
  std::string name;

  [[nodiscard]] backend open(detail::gpu::block_limits limits = {}) const {
    return detail::gpu::make_backend(*toolkit, 0, atom, limits);
  }
};

/// Every atom of each real GPU here, or if there is none, of the executor at both sizes of wave.
inline std::vector<gpu_case> all_gpus() {
  static const executor narrow(hopper());
  static const executor wide(instinct());
  const detail::gpu::backend_choice real;
  std::vector<const detail::gpu::platform*> platforms;
  for (const auto* each : real.platforms) {
    if (!real.is_disabled && each->device_count() > 0) platforms.push_back(each);
  }
  if (platforms.empty() && runs_executor) platforms = {&narrow, &wide};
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
