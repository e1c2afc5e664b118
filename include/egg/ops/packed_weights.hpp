#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "egg/arch/native.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/error.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/gemm/packing.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg {

namespace detail::inline EGG_TARGET {

struct packed_size_op {
  static constexpr const char* name = "packed size";

  template <class Arch>
  static std::size_t run(std::size_t rows, std::size_t cols) {
    return packed_size<Arch>(rows, cols);
  }
};

struct pack_op {
  static constexpr const char* name = "pack";

  template <class Arch>
  static void run(const pack_task& task, std::int8_t* packed) {
    pack_weights<weights_tag<Arch>>(task, packed);
  }
};

/// Without zero points.
template <byte_type T, std::size_t Rows, std::size_t Cols>
EGG_INLINE byte_operand operand_of(const matrix_view<T, Rows, Cols>& view) {
  return {{reinterpret_cast<const std::int8_t*>(view.data()), view.stride()}, signed_offset<T>};
}

/// The most that a byte can differ from a zero point in the signed form.
EGG_INLINE constexpr int reach_of(int zero) { return max(128 + zero, 127 - zero); }

/// The scales and zero points of packed weights, as the kernels read them.
struct weight_channels {
  void assign(const scales& given_scales, const zero_points& given_zeros, std::size_t outputs,
              int flip) {
    bool has_zeros = false;
    reach = 0;
    for (std::size_t n = 0; n < given_zeros.size(); ++n) {
      has_zeros = has_zeros || given_zeros[n] + flip != 0;
      reach = max(reach, reach_of(given_zeros[n] + flip));
    }
    const bool has_scales = given_scales.size() != 1;
    scale = has_scales ? 1 : given_scales[0];
    const std::size_t padded = round_up(outputs, column_unit);
    zeros = aligned_buffer<std::int32_t>(has_zeros ? padded : 0);
    each_scale = aligned_buffer<float>(has_scales ? padded : 0);
    for (std::size_t n = 0; has_zeros && n < outputs; ++n) zeros[n] = given_zeros[n] + flip;
    for (std::size_t n = 0; has_scales && n < outputs; ++n) each_scale[n] = given_scales[n];
  }

  aligned_buffer<std::int32_t> zeros;  ///< in the signed form; none where all are zero
  aligned_buffer<float> each_scale;    ///< none where `scale` serves all
  float scale = 1;
  int reach = 0;
};

struct packed_access {
  template <class Packed>
  static const auto* values(const Packed& weights) {
    return weights.values_.data();
  }
  template <class Packed>
  static const weight_channels& channels(const Packed& weights) {
    return weights.channels_;
  }
};

}  // namespace detail::inline EGG_TARGET

/// How to read a matrix of weights, and what its integers stand for. An array has a value for each
/// of the N outputs.
struct weight_options {
  scales scale{};            ///< the real size of one integer step
  zero_points zero_point{};  ///< the integer that stands for 0
  weight_layout layout = weight_layout::n_by_k;
};

/// Weights for N outputs of K terms each, copied into the private layout that `Arch` multiplies
/// fastest. Their scales and zero points are copied too.
template <std::size_t N = dynamic, std::size_t K = dynamic, class Arch = arch::preferred>
class packed_weights {
  static_assert(K == dynamic || K <= max_depth, "the depth K must be at most 131,071");

 public:
  using architecture = Arch;

  EGG_PER_TARGET explicit packed_weights(matrix_view<const std::int8_t, N, K> weights)
      : packed_weights(weights, weight_options{}) {}

  EGG_PER_TARGET explicit packed_weights(matrix_view<const std::uint8_t, N, K> weights)
      : packed_weights(weights, weight_options{}) {}

  template <detail::byte_type T, std::size_t Rows, std::size_t Cols>
  EGG_PER_TARGET packed_weights(matrix_view<T, Rows, Cols> weights, const weight_options& options) {
    assign(weights, options);
  }

  /// Replaces the weights, in the same memory if that is large enough.
  template <detail::byte_type T, std::size_t Rows, std::size_t Cols>
  EGG_PER_TARGET void assign(matrix_view<T, Rows, Cols> weights,
                             const weight_options& options = {}) {
    using detail::extents_agree;
    static_assert((extents_agree(N, Rows) && extents_agree(K, Cols)) ||
                      (extents_agree(K, Rows) && extents_agree(N, Cols)),
                  "packed_weights: the weights must be N × K or K × N");
    const bool by_rows = options.layout == weight_layout::n_by_k;
    const std::size_t outputs = by_rows ? weights.rows() : weights.cols();
    const std::size_t depth = by_rows ? weights.cols() : weights.rows();
    detail::require(extents_agree(N, outputs) && extents_agree(K, depth),
                    "packed_weights: the size differs from the static size in its type");
    detail::require(depth <= max_depth,
                    "packed_weights: more than 131071 columns could overflow a 32-bit sum");
    detail::require_valid<T>("packed_weights", options.scale, options.zero_point, outputs, false);
    const detail::byte_operand bytes = detail::operand_of(weights);
    const std::size_t size = detail::run_kernel<detail::packed_size_op, Arch>(outputs, depth);
    if (values_.size() < size) values_ = detail::aligned_buffer<std::int8_t>(size);
    channels_.assign(options.scale, options.zero_point, outputs, bytes.flip);
    rows_ = detail::extent<N>(outputs);
    cols_ = detail::extent<K>(depth);
    detail::run_kernel<detail::pack_op, Arch>(
        detail::pack_task{bytes, outputs, depth, options.layout}, values_.data());
  }

  /// N and K, whichever layout the weights came in.
  [[nodiscard]] EGG_PER_TARGET std::size_t rows() const { return rows_.size(); }
  [[nodiscard]] EGG_PER_TARGET std::size_t cols() const { return cols_.size(); }

  EGG_COPYABLE(packed_weights);

 private:
  friend detail::packed_access;

  detail::aligned_buffer<std::int8_t> values_;
  detail::weight_channels channels_;
  [[no_unique_address]] detail::extent<N> rows_{0};
  [[no_unique_address]] detail::extent<K> cols_{0};
};

template <class T, std::size_t N, std::size_t K>
packed_weights(matrix_view<T, N, K>) -> packed_weights<N, K>;

/// The layout is known only at run time, so a static shape must be named.
template <class T, std::size_t Rows, std::size_t Cols>
packed_weights(matrix_view<T, Rows, Cols>, const weight_options&) -> packed_weights<>;

/// Packed weights as a block of members sees them, each with its own perturbation. It refers to
/// the weights and the noise, which must outlive it.
template <class Packed>
class perturbed {
 public:
  using architecture = typename Packed::architecture;

  EGG_PER_TARGET perturbed(const Packed& weights, const perturbation& noise)
      : weights_(&weights), noise_(noise) {
    detail::require(weights.cols() <= max_perturbed_depth,
                    "perturbed: more than 65535 columns could overflow a 32-bit sum");
    detail::require(detail::packed_access::channels(weights).zeros.empty(),
                    "perturbed: the weights may not have zero points");
    detail::require_valid(noise, noise.a.rows(), weights.rows(), weights.cols());
  }
  perturbed(const Packed&&, const perturbation&) = delete;

  [[nodiscard]] EGG_PER_TARGET const Packed& weights() const { return *weights_; }
  [[nodiscard]] EGG_PER_TARGET const perturbation& noise() const { return noise_; }

 private:
  const Packed* weights_;
  perturbation noise_;
};

}  // namespace egg
