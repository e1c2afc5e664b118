// One parameter's arrays on a device.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "egg/runtime/device.hpp"
#include "gpu/host/queue.hpp"

namespace egg::detail::gpu {

struct tensor {
  tensor_info info;
  std::array<array<std::byte>, all_slots.size()> slots{};
  array<std::int64_t> gradient{};  ///< empty until a run or an estimator needs it
  array<std::int32_t> input_sums{};
  u32 inputs = 0;  ///< in those sums
  /// A table under `nodes` has these in place of a gradient; see `credited_table`.
  array<u32> row_sums{};
  array<u32> row_reads{};

  [[nodiscard]] bool is_table() const { return info.source == gradient_source::row_credits; }
  [[nodiscard]] std::size_t size() const { return info.rows * info.cols; }

  /// What `reserve_gradient` has yet to allocate.
  [[nodiscard]] std::size_t missing_bytes() const {
    return is_table() ? (size() - row_sums.size() + info.rows - row_reads.size()) * sizeof(u32)
                      : (size() - gradient.size()) * sizeof(std::int64_t);
  }

  void reserve_gradient(queue& work) {
    gradient.reserve(work, is_table() ? 0 : size());
    row_sums.reserve(work, is_table() ? size() : 0);
    row_reads.reserve(work, is_table() ? info.rows : 0);
  }

  template <class T>
  [[nodiscard]] T* values(slot part) const {
    return reinterpret_cast<T*>(slots[static_cast<std::size_t>(part)].data());
  }
  [[nodiscard]] std::int8_t* weights() const { return values<std::int8_t>(slot::weights); }
};

}  // namespace egg::detail::gpu
