// A platform that runs the GPU kernels' own source on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "gpu/host/runtime.hpp"

namespace egg::test {

class executor final : public detail::gpu::platform {
 public:
  struct card {
    const char* name = "cuda";
    std::uint32_t wave_size = 32;
    std::uint32_t atoms = 0;
    std::uint32_t faulty_atoms = 0;
    bool fails_late = false;  ///< so that the known-answer check passes
    std::size_t memory = std::size_t{1} << 32;
    int devices = 1;
    std::uint32_t slow_fused_widths = 0;  ///< at which it says that fused kernels are the slower
    std::uint32_t faulty_fused_widths = 0;
  };

  struct counters {
    std::size_t uploaded_bytes = 0;
    std::size_t downloaded_bytes = 0;
    std::size_t single_launches = 0;
    std::size_t captures = 0;
    std::size_t replays = 0;
    std::size_t replayed_launches = 0;
  };

  explicit executor(const card& model) : model_(model) {}

  [[nodiscard]] const char* name() const override { return model_.name; }
  [[nodiscard]] int device_count() const override { return model_.devices; }
  [[nodiscard]] std::string why_no_device() const override { return "it has no device"; }
  void select(int /*device*/) const override {}
  [[nodiscard]] std::unique_ptr<detail::gpu::runtime> open(int device) const override;
  [[nodiscard]] std::unique_ptr<detail::gpu::runtime> borrow(void* /*stream*/) const override {
    return open(0);
  }

  /// Since the last call.
  [[nodiscard]] counters take_counters() const;
  [[nodiscard]] std::size_t allocated_bytes() const;

 private:
  class stream;

  card model_;
  mutable counters counters_;
  mutable int streams_ = 0;
  mutable std::map<void*, std::size_t> allocations_;
};

using detail::gpu::atom_kind;

inline executor::card hopper() {
  return {.atoms = bit_of(atom_kind::wgmma) | bit_of(atom_kind::mma) | bit_of(atom_kind::dot)};
}

inline executor::card instinct() {
  return {
      .name = "hip", .wave_size = 64, .atoms = bit_of(atom_kind::mfma) | bit_of(atom_kind::dot)};
}

}  // namespace egg::test
