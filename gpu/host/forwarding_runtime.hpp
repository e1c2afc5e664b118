#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "gpu/host/runtime.hpp"

namespace egg::detail::gpu {

/// Passes every call to another runtime. A subclass overrides the calls that it measures.
class forwarding_runtime : public runtime {
 public:
  explicit forwarding_runtime(std::unique_ptr<runtime> inner) : inner_(std::move(inner)) {}

  [[nodiscard]] std::string description() const override { return inner_->description(); }
  [[nodiscard]] int device() const override { return inner_->device(); }
  [[nodiscard]] u32 atoms() override { return inner_->atoms(); }
  [[nodiscard]] u32 multiprocessors() const override { return inner_->multiprocessors(); }
  [[nodiscard]] std::size_t free_bytes() const override { return inner_->free_bytes(); }
  [[nodiscard]] std::size_t largest_allocation() const override {
    return inner_->largest_allocation();
  }
  [[nodiscard]] void* allocate(std::size_t bytes) override { return inner_->allocate(bytes); }
  void release(void* memory) noexcept override { inner_->release(memory); }
  void upload(void* to, const void* from, std::size_t bytes) override {
    inner_->upload(to, from, bytes);
  }
  void download(void* to, const void* from, std::size_t bytes) override {
    inner_->download(to, from, bytes);
  }
  void run(std::span<const launch> launches) override { inner_->run(launches); }
  [[nodiscard]] std::unique_ptr<graph> capture(std::span<const launch> launches) override {
    return inner_->capture(launches);
  }
  [[nodiscard]] double seconds_of(std::span<const launch> launches, double budget) override {
    return inner_->seconds_of(launches, budget);
  }

 private:
  std::unique_ptr<runtime> inner_;
};

}  // namespace egg::detail::gpu
