#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "gpu/host/runtime.hpp"

namespace egg::test {

/// Another platform, and the bytes that have gone to and from its devices.
class counted_platform final : public detail::gpu::platform {
 public:
  struct traffic {
    std::size_t uploaded = 0;
    std::size_t downloaded = 0;
  };

  explicit counted_platform(const platform& inner) : inner_(&inner) {}

  [[nodiscard]] const char* name() const override { return inner_->name(); }
  [[nodiscard]] int device_count() const override { return inner_->device_count(); }
  [[nodiscard]] std::string why_no_device() const override { return inner_->why_no_device(); }
  void select(int device) const override { inner_->select(device); }
  [[nodiscard]] std::unique_ptr<detail::gpu::runtime> open(int device) const override {
    return std::make_unique<stream>(inner_->open(device), moved);
  }
  [[nodiscard]] std::unique_ptr<detail::gpu::runtime> borrow(void* /*stream*/) const override {
    return open(0);
  }

  mutable traffic moved;

 private:
  class stream final : public detail::gpu::runtime {
   public:
    stream(std::unique_ptr<runtime> inner, traffic& moved)
        : inner_(std::move(inner)), moved_(&moved) {}

    [[nodiscard]] std::string description() const override { return inner_->description(); }
    [[nodiscard]] int device() const override { return inner_->device(); }
    [[nodiscard]] detail::gpu::u32 atoms() override { return inner_->atoms(); }
    [[nodiscard]] std::size_t free_bytes() const override { return inner_->free_bytes(); }
    [[nodiscard]] std::size_t largest_allocation() const override {
      return inner_->largest_allocation();
    }
    [[nodiscard]] void* allocate(std::size_t bytes) override { return inner_->allocate(bytes); }
    void release(void* memory) noexcept override { inner_->release(memory); }
    void upload(void* to, const void* from, std::size_t bytes) override {
      moved_->uploaded += bytes;
      inner_->upload(to, from, bytes);
    }
    void download(void* to, const void* from, std::size_t bytes) override {
      moved_->downloaded += bytes;
      inner_->download(to, from, bytes);
    }
    void run(std::span<const detail::gpu::launch> launches) override { inner_->run(launches); }
    [[nodiscard]] std::unique_ptr<detail::gpu::graph> capture(
        std::span<const detail::gpu::launch> launches) override {
      return inner_->capture(launches);
    }

   private:
    std::unique_ptr<runtime> inner_;
    traffic* moved_;
  };

  const platform* inner_;
};

}  // namespace egg::test
