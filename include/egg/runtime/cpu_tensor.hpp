#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/row_summary.hpp"
#include "egg/ops/kernel_table.hpp"
#include "egg/runtime/tensor_info.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A parameter's arrays, and what is derived from them. It never moves, since blocks point into it.
struct cpu_tensor {
  tensor_info info;
  std::array<aligned_buffer<std::byte>, all_slots.size()> arrays{};
  aligned_buffer<std::int16_t> centre{};
  aligned_buffer<std::int32_t> corrections{};
  std::vector<chunk_summary> chunks{};
  row_summary summary{};
  /// Parts of the weights as `gemm` takes them, by their first row and their size. Only executors
  /// on rows ask for them.
  mutable std::map<std::pair<std::size_t, std::size_t>, aligned_buffer<std::int8_t>> packed{};
  mutable std::mutex packing{};

  /// From element `first` on; null where the parameter has no such array.
  template <class T>
  [[nodiscard]] T* values(slot part, std::size_t first = 0) {
    aligned_buffer<std::byte>& bytes = arrays[static_cast<std::size_t>(part)];
    return bytes.empty() ? nullptr : reinterpret_cast<T*>(bytes.data()) + first;
  }

  [[nodiscard]] const std::int8_t* weights() const {
    return reinterpret_cast<const std::int8_t*>(arrays[0].data());
  }

  /// Valid until the weights change.
  [[nodiscard]] const std::int8_t* packed_rows(const kernel_table& kernels,
                                               const parameter_part& part) const {
    const std::scoped_lock guard(packing);
    aligned_buffer<std::int8_t>& kept = packed[{part.first, part.size}];
    if (kept.empty()) {
      kept.resize(kernels.on_rows<packed_size_op>()(part.size, info.cols));
      kernels.on_rows<pack_op>()(
          {{{weights() + part.first * info.cols, info.cols}}, part.size, info.cols}, kept.data());
    }
    return kept.data();
  }
};

}  // namespace egg::detail::inline EGG_TARGET
