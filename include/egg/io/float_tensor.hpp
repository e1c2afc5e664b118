// A stored tensor of F32, F16 or BF16, at any alignment, read as floats.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "egg/io/safetensors.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Exact. A subnormal is its low ten bits times 2⁻²⁴.
inline float from_half(std::uint32_t bits) {
  const std::uint32_t size = bits & 0x7fffU;
  const std::uint32_t exponent_change = size >= 0x7c00 ? 255 - 31 : 127 - 15;
  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(size) * 0x1p-24F);
  const std::uint32_t magnitude = size < 0x400 ? subnormal : (size << 13) + (exponent_change << 23);
  return std::bit_cast<float>(magnitude | (bits & 0x8000U) << 16);
}

class float_tensor {
 public:
  static bool can_read(const tensor_record& tensor) {
    return tensor.dtype == "F32" || tensor.dtype == "F16" || tensor.dtype == "BF16";
  }

  explicit float_tensor(const tensor_record& tensor)
      : bytes_(tensor.bytes), is_single_(tensor.dtype == "F32"), is_half_(tensor.dtype == "F16") {}

  /// It refers to the values.
  explicit float_tensor(std::span<const float> values)
      : bytes_(std::as_bytes(values)), is_single_(true), is_half_(false) {}

  void read(std::size_t first, std::span<float> out) const {
    if (is_single_ && !out.empty()) {
      std::memcpy(out.data(), bytes_.data() + 4 * first, out.size_bytes());
      return;
    }
    for (std::size_t i = 0; i < out.size(); ++i) {
      std::uint16_t bits = 0;
      std::memcpy(&bits, bytes_.data() + 2 * (first + i), sizeof(bits));
      out[i] = is_half_ ? from_half(bits) : std::bit_cast<float>(std::uint32_t{bits} << 16);
    }
  }

  /// Square number (`down`, `across`) of a matrix of `cols` columns, padded with zeros. It asks for
  /// a later one too, since a processor does not follow so many streams by itself.
  template <std::size_t Side>
  void read_square(std::size_t cols, std::size_t down, std::size_t across,
                   float (&out)[Side][Side]) const {
    const std::size_t rows = std::min(Side, bytes_.size() / width() / cols - down * Side);
    const std::size_t count = std::min(Side, cols - across * Side);
    if (rows < Side || count < Side) std::memset(out, 0, sizeof(out));
    for (std::size_t row = 0; row < rows; ++row) {
      const std::size_t first = (down * Side + row) * cols + across * Side;
      // A copy of a known size is inlined.
      if (is_single_ && count == Side) {
        std::memcpy(out[row], &bytes_[4 * first], sizeof(out[row]));
      } else {
        read(first, {out[row], count});
      }
      const std::size_t end = std::min((first + 3 * Side) * width(), bytes_.size());
      for (std::size_t at = (first + 2 * Side) * width(); at < end; at += 64)
        __builtin_prefetch(&bytes_[at]);
    }
  }

  [[nodiscard]] std::vector<float> all() const {
    std::vector<float> values(bytes_.size() / width());
    read(0, values);
    return values;
  }

 private:
  [[nodiscard]] std::size_t width() const { return is_single_ ? 4 : 2; }

  std::span<const std::byte> bytes_;
  bool is_single_;
  bool is_half_;
};

}  // namespace egg::detail::inline EGG_TARGET
