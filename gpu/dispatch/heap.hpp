// Where arrays lie among a device's buffers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <utility>

#include "gpu/dispatch/shader_device.hpp"

namespace egg::detail::gpu {

class heap {
 public:
  explicit heap(shader_device& owner) : device_(&owner), properties_(owner.properties()) {
    properties_.shared_buffer = min(properties_.shared_buffer, properties_.largest_buffer);
  }

  [[nodiscard]] std::size_t free_bytes() const { return properties_.memory - held_; }

  /// The first gap that fits, or a new buffer. 0 if there is no room.
  u64 allocate(std::size_t bytes) {
    const bool is_shared = bytes <= properties_.shared_buffer / 4;
    for (arena& each : arenas_) {
      const u64 found = is_shared ? each.take(bytes) : 0;
      if (found != 0) return found;
    }
    const std::size_t size = is_shared ? properties_.shared_buffer : bytes;
    std::unique_ptr<buffer> made =
        size <= free_bytes() ? device_->make_buffer(size, false) : nullptr;
    if (!made) return 0;
    held_ += size;
    return arenas_.emplace_back(arena{std::move(made), size, {}}).take(bytes);
  }

  void release(u64 address) {
    const auto home = std::ranges::find_if(
        arenas_, [&](const arena& each) { return each.taken.contains(address); });
    home->taken.erase(address);
    if (!home->taken.empty()) return;
    held_ -= home->size;
    arenas_.erase(home);
  }

 private:
  struct arena {
    std::unique_ptr<buffer> memory;
    std::size_t size;
    std::map<u64, std::size_t> taken;  ///< sizes, by address

    u64 take(std::size_t bytes) {
      // Rows then start where cache lines do.
      constexpr std::size_t alignment = 256;
      u64 at = memory->address;
      for (const auto& [start, length] : taken) {
        if (at + bytes <= start) break;
        at = start + round_up(length, alignment);
      }
      if (at + bytes > memory->address + size) return 0;
      taken.emplace(at, bytes);
      return at;
    }
  };

  shader_device* device_;
  device_properties properties_;
  std::list<arena> arenas_;
  std::size_t held_ = 0;
};

}  // namespace egg::detail::gpu
