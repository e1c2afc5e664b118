#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "gpu/host/forwarding_runtime.hpp"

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
  class stream final : public detail::gpu::forwarding_runtime {
   public:
    stream(std::unique_ptr<runtime> inner, traffic& moved)
        : forwarding_runtime(std::move(inner)), moved_(&moved) {}

    void upload(void* to, const void* from, std::size_t bytes) override {
      moved_->uploaded += bytes;
      forwarding_runtime::upload(to, from, bytes);
    }
    void download(void* to, const void* from, std::size_t bytes) override {
      moved_->downloaded += bytes;
      forwarding_runtime::download(to, from, bytes);
    }

   private:
    traffic* moved_;
  };

  const platform* inner_;
};

}  // namespace egg::test
