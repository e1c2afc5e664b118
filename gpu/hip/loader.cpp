// Opens the module that holds the HIP kernels, and with it AMD's libraries, on first use.

#include <dlfcn.h>

#include <memory>
#include <string>

#include "gpu/host/direct.hpp"

namespace egg {
namespace {

class hip_module final : public detail::gpu::platform {
 public:
  hip_module() {
    void* module = dlopen("libegg-hip.so", RTLD_NOW);
    void* entry = module != nullptr ? dlsym(module, "egg_hip_platform") : nullptr;
    if (entry == nullptr) {
      failure_ = dlerror();
    } else {
      loaded_ = reinterpret_cast<const platform* (*)()>(entry)();
    }
  }

  [[nodiscard]] const platform* loaded() const { return loaded_; }

  [[nodiscard]] const char* name() const override { return "hip"; }
  [[nodiscard]] int device_count() const override { return 0; }
  [[nodiscard]] std::string why_no_device() const override { return failure_; }
  void select(int /*device*/) const override {}
  [[nodiscard]] std::unique_ptr<detail::gpu::runtime> open(int /*device*/) const override {
    return borrow(nullptr);
  }
  [[nodiscard]] std::unique_ptr<detail::gpu::runtime> borrow(void* /*stream*/) const override {
    throw error(failure_ + ": install ROCm's runtime, and keep libegg-hip.so with the program");
  }

 private:
  const platform* loaded_ = nullptr;
  std::string failure_;
};

}  // namespace

const detail::gpu::platform& detail::gpu::hip_platform() {
  static const hip_module module;
  return module.loaded() != nullptr ? *module.loaded() : module;
}

backend hip_backend(int device) {
  return detail::gpu::verified_backend(detail::gpu::hip_platform(), device);
}

gpu_stream hip_stream(void* stream) {
  return detail::gpu::verified_stream(detail::gpu::hip_platform(), stream);
}

}  // namespace egg
