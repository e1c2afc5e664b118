#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "gpu/dispatch/shader_device.hpp"

namespace egg::detail::gpu {

/// A platform whose kernels are the shaders. A device is opened once, and all its runtimes share
/// its pipelines and its memory. Each call waits for its own work, so they are one stream.
class shader_platform : public platform {
 public:
  void select(int /*device*/) const final {}
  [[nodiscard]] std::unique_ptr<runtime> open(int device) const final;
  [[nodiscard]] std::unique_ptr<runtime> borrow(void* /*stream*/) const final { return open(0); }

 protected:
  [[nodiscard]] virtual std::unique_ptr<shader_device> open_device(int device) const = 0;

 private:
  struct context;
  class stream;

  mutable std::mutex mutex_;
  mutable std::map<int, std::shared_ptr<context>> opened_;
};

}  // namespace egg::detail::gpu
