// Fused kernels save memory traffic, but keep few threads on a multiprocessor, and before Hopper
// their 16-bit arithmetic takes several instructions. So each device times both ways.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "egg/train/model_runner.hpp"
#include "gpu/host/forwarding_runtime.hpp"
#include "gpu/host/gpu_device.hpp"
#include "gpu/host/trial_gru.hpp"

namespace egg::detail::gpu {

/// While `is_timing`, it times launches in place of running them once.
class timing_runtime final : public forwarding_runtime {
 public:
  using forwarding_runtime::forwarding_runtime;

  bool is_timing = false;
  double seconds = 0;

  void run(std::span<const launch> launches) override {
    if (is_timing) {
      seconds += seconds_of(launches, 0);
    } else {
      forwarding_runtime::run(launches);
    }
  }
};

/// Of the trial GRU's forward pass, with 128 members for each multiprocessor, over 16 positions.
inline double forward_seconds(std::unique_ptr<runtime> stream, atom_kind atom, u32 fused_widths,
                              std::size_t width) {
  constexpr std::size_t positions = 16;
  const std::size_t members = std::size_t{tile_size} * stream->multiprocessors();
  auto timed = std::make_unique<timing_runtime>(std::move(stream));
  timing_runtime& clock = *timed;
  const std::unique_ptr<device> owner =
      make_device(std::move(timed), atom, {.fused_widths = fused_widths});
  const trial_gru trial(*owner, width, estimator_kind::plain);
  model_runner runner(trial.model, *owner, request_for(trial.model, {members, positions}));
  clock.is_timing = true;
  runner.members().begin(trial.noise, 0);
  runner.forward().score({0, positions});
  static_cast<void>(runner.members().losses());
  // A device that is short of memory makes a smaller block.
  return clock.seconds / static_cast<double>(runner.members().members());
}

inline u32 widths_worth_fusing(const platform& toolkit, int device, atom_kind atom) {
  u32 widths = 0;
  for (const u32 width : fused_width_list::each) {
    const double fused = forward_seconds(toolkit.open(device), atom, width, width);
    if (fused < forward_seconds(toolkit.open(device), atom, 0, width)) widths += width;
  }
  return widths;
}

}  // namespace egg::detail::gpu
