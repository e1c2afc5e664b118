#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/native.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/error.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/gemm/packed_matmul.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg {

namespace detail::inline EGG_TARGET {

struct packed_access;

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
  static void run(const const_rows& weights, std::int8_t* packed) {
    pack_weights<Arch>(weights, packed);
  }
};

}  // namespace detail::inline EGG_TARGET

/// An N × K weight matrix, copied into the private layout that `Arch` multiplies fastest.
template <std::size_t N = dynamic, std::size_t K = dynamic, class Arch = arch::preferred>
class packed_weights {
  static_assert(K == dynamic || K <= max_depth, "the depth K must be at most 131,071");

 public:
  using architecture = Arch;

  EGG_PER_TARGET explicit packed_weights(matrix_view<const std::int8_t, N, K> weights)
      : rows_(weights.rows()), cols_(weights.cols()) {
    detail::require(cols() <= max_depth,
                    "packed_weights: more than 131071 columns could overflow a 32-bit sum");
    values_.resize(detail::run_kernel<detail::packed_size_op, Arch>(rows(), cols()));
    detail::run_kernel<detail::pack_op, Arch>(weights, values_.data());
  }

  [[nodiscard]] EGG_PER_TARGET std::size_t rows() const { return rows_.size(); }
  [[nodiscard]] EGG_PER_TARGET std::size_t cols() const { return cols_.size(); }

  EGG_COPYABLE(packed_weights);

 private:
  friend detail::packed_access;

  detail::aligned_buffer<std::int8_t> values_;
  [[no_unique_address]] detail::extent<N> rows_;
  [[no_unique_address]] detail::extent<K> cols_;
};

template <class T, std::size_t N, std::size_t K>
packed_weights(matrix_view<T, N, K>) -> packed_weights<N, K>;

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
    detail::require_valid(noise, noise.a.rows(), weights.rows(), weights.cols());
  }
  perturbed(const Packed&&, const perturbation&) = delete;

  [[nodiscard]] EGG_PER_TARGET const Packed& weights() const { return *weights_; }
  [[nodiscard]] EGG_PER_TARGET const perturbation& noise() const { return noise_; }

 private:
  const Packed* weights_;
  perturbation noise_;
};

namespace detail::inline EGG_TARGET {

struct packed_access {
  template <class Packed>
  static const auto* values(const Packed& weights) {
    return weights.values_.data();
  }
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
