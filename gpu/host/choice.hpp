// From a back end's name to a GPU or a CPU. A program with no GPU back end may define
// EGG_WITHOUT_GPU_HOST, and then need not link the rest of this folder.
#pragma once

#include <algorithm>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "egg/io/printable.hpp"
#include "egg/io/system.hpp"
#include "egg/portable.hpp"
#include "gpu/host/gpu_device.hpp"

namespace egg::detail::gpu {

/// Those that the program was linked with.
inline std::vector<const platform*> built_platforms() {
  return {
#ifdef EGG_WITH_CUDA
      &cuda_platform(),
#endif
#ifdef EGG_WITH_HIP
      &hip_platform(),
#endif
#ifdef EGG_WITH_METAL
      &metal_platform(),
#endif
#ifdef EGG_WITH_VULKAN
      &vulkan_platform(),
#endif
  };
}

/// Whether or not the program was built with it.
inline bool names_a_gpu(const std::string& name) {
  return name == "cuda" || name == "hip" || name == "metal" || name == "vulkan";
}

struct backend_choice {
  std::vector<const platform*> platforms = built_platforms();
  bool is_disabled = is_switched_on("EGG_DISABLE_GPU");

  /// In order of preference.
  [[nodiscard]] std::vector<std::string> usable() const {
    std::vector<std::string> names;
    for (const platform* each : platforms) {
      if (!is_disabled && each->hardware_count() > 0) names.emplace_back(each->name());
    }
    for (const std::string& name : usable_backends()) names.push_back(name);
    for (const platform* each : platforms) {
      if (!is_disabled && each->hardware_count() == 0 && each->device_count() > 0)
        names.emplace_back(each->name());
    }
    return names;
  }

  /// "auto" passes over a GPU that fails, with a warning, unless a device was asked for. Without
  /// one, a host's ranks take its GPUs in turn.
  [[nodiscard]] backend find(const std::string& name, std::optional<int> device,
                             [[maybe_unused]] std::ostream& warnings,
                             [[maybe_unused]] int local_rank = 0) const {
#ifndef EGG_WITHOUT_GPU_HOST
    for (const platform* each : platforms) {
      if (is_disabled || (name != each->name() && name != "auto")) continue;
      warn_of_unusable_card(*each, name == "auto", warnings);
      if ((name == "auto" ? each->hardware_count() : each->device_count()) == 0) continue;
      const int number = device.value_or(local_rank % std::max(each->hardware_count(), 1));
      require_in_range("device", number, 0, each->device_count() - 1);
      try {
        each->select(number);
        const atom_kind atom = choose_atom(*each, number, warnings);
        const u32 fused_widths = choose_fused_widths(*each, number, atom, warnings);
        return make_backend(*each, number, atom, {.fused_widths = fused_widths});
      } catch (const error& refusal) {
        if (name != "auto" || device) throw;
        warnings << "egg: warning: " << refusal.what() << '\n';
      }
    }
#endif
    if (name != "auto" && std::ranges::count(usable_backends(), name) == 0) {
      std::string choices = "auto";
      for (const std::string& each : usable()) choices += ", " + each;
      throw option_error("back end '" + printable(name, false) + "' cannot run here" +
                         why_not(name) + ": choose from " + choices);
    }
    if (device) {
      throw option_error(std::string("device numbers a GPU, but ") +
                         (name == "auto" ? "none can be used here" : "this back end is a CPU's") +
                         ": leave it out");
    }
    return find_backend(name);
  }

 private:
  /// Where a CPU or a software device is about to run in its place.
  static void warn_of_unusable_card(const platform& toolkit, bool is_auto, std::ostream& warnings) {
    const bool has_only_software = toolkit.hardware_count() == 0 && toolkit.device_count() > 0;
    if (is_auto ? !toolkit.has_old_driver() : !has_only_software || toolkit.why_no_device().empty())
      return;
    warnings << "egg: warning: " << toolkit.name()
             << " cannot use a GPU here: " << toolkit.why_no_device() << '\n';
  }

  [[nodiscard]] std::string why_not(const std::string& name) const {
    if (!names_a_gpu(name)) return "";
    if (is_disabled) return " (EGG_DISABLE_GPU is set)";
    for (const platform* each : platforms) {
      if (name == each->name()) return " (" + each->why_no_device() + ")";
    }
    return " (this egg was built without it)";
  }
};

}  // namespace egg::detail::gpu
