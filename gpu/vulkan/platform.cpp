#include "gpu/vulkan/platform.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "gpu/dispatch/shader_platform.hpp"
#include "gpu/host/direct.hpp"
#include "gpu/vulkan/recorder.hpp"

namespace egg {
namespace detail::gpu::vulkan {
namespace {

#ifdef __APPLE__
// MoltenVK also serves as its own loader. dlopen does not search Homebrew's folders.
constexpr const char* loader_names[] = {"libvulkan.1.dylib", "libMoltenVK.dylib",
                                        "/opt/homebrew/lib/libMoltenVK.dylib",
                                        "/usr/local/lib/libMoltenVK.dylib"};
#else
constexpr const char* loader_names[] = {"libvulkan.so.1"};
#endif

std::pair<bool, bool> order_of(const adapter& card) {
  return {card.is_software(), !card.is_discrete()};
}

class device_list final : public shader_platform {
 public:
  explicit device_list(std::function<PFN_vkGetInstanceProcAddr()> load) : load_(std::move(load)) {}

  [[nodiscard]] const char* name() const override { return "vulkan"; }
  [[nodiscard]] int device_count() const override { return static_cast<int>(usable().size()); }
  [[nodiscard]] int hardware_count() const override {
    return device_count() -
           static_cast<int>(std::ranges::count_if(usable(), &adapter::is_software));
  }
  [[nodiscard]] std::string why_no_device() const override {
    return hardware_count() == 0 ? why_none_ : "";
  }
  [[nodiscard]] bool has_old_driver() const override {
    return hardware_count() == 0 && has_old_driver_;
  }

 protected:
  [[nodiscard]] std::unique_ptr<shader_device> open_device(int device) const override {
    return std::make_unique<recorder>(calls_, usable()[static_cast<std::size_t>(device)], device);
  }

 private:
  /// Drivers are slow to load, so a run that asks for the CPU loads none.
  const std::vector<adapter>& usable() const {
    std::call_once(searched_, [&] {
      try {
        find_devices();
      } catch (const error& cause) {
        why_none_ = cause.what();
      }
    });
    return usable_;
  }

  void find_devices() const {
    const PFN_vkGetInstanceProcAddr loader = load_();
    if (loader == nullptr) throw error(loader_names[0] + std::string(" is not installed"));
    calls_ = std::make_shared<instance>(loader);
    // Some drivers fail where they find none of their own.
    const auto all = listed<VkPhysicalDevice>([&](u32* count, VkPhysicalDevice* items) {
      if (calls_->vkEnumeratePhysicalDevices(calls_->handle, count, items) < 0) *count = 0;
    });
    require(!all.empty(), "no driver found a device");
    for (VkPhysicalDevice each : all) {
      adapter card(*calls_, each);
      if (card.missing.empty()) {
        const auto place = std::ranges::upper_bound(usable_, order_of(card), {}, order_of);
        usable_.insert(place, std::move(card));
      } else {
        why_none_ += (why_none_.empty() ? "" : "; ") + card.name() + " lacks " + card.missing;
        has_old_driver_ = has_old_driver_ || (card.has_old_driver() && !card.is_software());
      }
    }
  }

  std::function<PFN_vkGetInstanceProcAddr()> load_;
  mutable std::once_flag searched_;
  mutable std::shared_ptr<const instance> calls_;
  mutable std::vector<adapter> usable_;
  mutable std::string why_none_;
  mutable bool has_old_driver_ = false;
};

}  // namespace

PFN_vkGetInstanceProcAddr open_loader() {
  for (const char* name : loader_names) {
    if (void* opened = dlopen(name, RTLD_NOW))
      return reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(opened, "vkGetInstanceProcAddr"));
  }
  return nullptr;
}

std::unique_ptr<platform> make_platform(std::function<PFN_vkGetInstanceProcAddr()> load) {
  return std::make_unique<device_list>(std::move(load));
}

}  // namespace detail::gpu::vulkan

const detail::gpu::platform& detail::gpu::vulkan_platform() {
  // Never destroyed: at exit, the driver's own statics may have gone first.
  static const platform* const found = vulkan::make_platform(vulkan::open_loader).release();
  return *found;
}

backend vulkan_backend(int device) {
  return detail::gpu::verified_backend(detail::gpu::vulkan_platform(), device);
}

}  // namespace egg
