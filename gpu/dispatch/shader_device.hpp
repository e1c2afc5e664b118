// All that Vulkan and Metal each supply. The rest of gpu/dispatch/ makes a `platform` of it.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "gpu/dispatch/plan.hpp"

namespace egg::detail::gpu {

/// Shaders reach every buffer by its address, so nothing is bound and no range limits a tensor.
struct buffer {
  virtual ~buffer() = default;

  u64 address = 0;              ///< a multiple of 16
  std::byte* mapped = nullptr;  ///< the same bytes for the host, if they were asked for
};

struct device_properties {
  std::string description;
  std::size_t memory;  ///< that egg may take
  std::size_t largest_buffer;
  dispatch_limits limits;
  /// Small arrays share buffers of this size, since a driver may allow as few as 4,096.
  std::size_t shared_buffer = std::size_t{32} << 20;
};

/// One thread uses it at a time. It outlives its buffers and graphs.
class shader_device {
 public:
  virtual ~shader_device() = default;

  [[nodiscard]] virtual device_properties properties() const = 0;
  /// Null if there is no room. Its contents are undefined.
  [[nodiscard]] virtual std::unique_ptr<buffer> make_buffer(std::size_t bytes, bool is_mapped) = 0;
  /// A replay returns when the work has ended, and the host can read what it wrote.
  [[nodiscard]] virtual std::unique_ptr<graph> record(dispatch_plan plan) = 0;
};

}  // namespace egg::detail::gpu
