#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "egg/runtime/executor.hpp"
#include "gpu/host/queue.hpp"

namespace egg::detail::gpu {

/// A block's buffers on the device, each with a row for every member at each of its positions.
class block_buffers {
 public:
  explicit block_buffers(std::size_t count) : members_(count) {}

  [[nodiscard]] std::size_t members() const { return members_; }

  std::size_t add(queue& work, const buffer& shape) {
    arrays_.emplace_back(work, shape.positions * members_ * shape.row_bytes());
    return arrays_.size() - 1;
  }

  template <class T>
  [[nodiscard]] T* data(const buffer& held, std::size_t position = 0) const {
    return reinterpret_cast<T*>(arrays_[held.index].data() +
                                held.place_of(position) * members_ * held.row_bytes());
  }

 private:
  std::size_t members_;
  std::vector<array<std::byte>> arrays_;
};

}  // namespace egg::detail::gpu
