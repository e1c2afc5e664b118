#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/row_summary.hpp"
#include "egg/runtime/tensor_info.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A parameter's arrays, and what is derived from them. None moves once it is made, since blocks
/// point into them.
struct cpu_tensor {
  tensor_info info;
  std::array<aligned_buffer<std::byte>, all_slots.size()> arrays{};
  aligned_buffer<std::int16_t> centre{};
  aligned_buffer<std::int32_t> corrections{};
  std::vector<chunk_summary> chunks{};
  std::unique_ptr<row_summary> summary = std::make_unique<row_summary>();

  /// From element `first` on; null where the parameter has no such array.
  template <class T>
  [[nodiscard]] T* values(slot part, std::size_t first = 0) {
    aligned_buffer<std::byte>& bytes = arrays[static_cast<std::size_t>(part)];
    return bytes.empty() ? nullptr : reinterpret_cast<T*>(bytes.data()) + first;
  }

  [[nodiscard]] const std::int8_t* weights() const {
    return reinterpret_cast<const std::int8_t*>(arrays[0].data());
  }
};

}  // namespace egg::detail::inline EGG_TARGET
