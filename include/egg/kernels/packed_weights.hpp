#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "egg/arch/native.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/error.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/kernels/bounded_rows.hpp"
#include "egg/kernels/tiling.hpp"

namespace egg {

namespace detail {
struct packed_access;
}  // namespace detail

/// An N × K weight matrix, copied into the private layout that `Arch` multiplies fastest.
template <std::size_t N = dynamic, std::size_t K = dynamic, class Arch = arch::native>
class packed_weights {
  static_assert(K == dynamic || K <= max_depth, "the depth K must be at most 131,071");

 public:
  using architecture = Arch;
  static constexpr std::size_t static_rows = N;
  static constexpr std::size_t static_cols = K;

  explicit packed_weights(matrix_view<const std::int8_t, N, K> weights)
      : bounded_(weights), rows_(weights.rows()), cols_(weights.cols()) {
    detail::require(cols() <= max_depth,
                    "packed_weights: more than 131071 columns could overflow a 32-bit sum");
    if constexpr (detail::is_scalar<Arch>) {
      values_.reserve(rows() * cols());
      for (std::size_t n = 0; n < rows(); ++n) {
        values_.insert(values_.end(), weights.row(n), weights.row(n) + cols());
      }
    } else {
      const std::size_t size = detail::panel_size<Arch>(cols());
      values_.resize(detail::divide_up(rows(), Arch::lanes) * size);
      for (std::size_t first = 0; first < rows(); first += Arch::lanes) {
        const std::size_t count = detail::smaller(Arch::lanes, rows() - first);
        const auto column = [&](std::size_t k) {
          std::int16_t values[Arch::lanes] = {};
          for (std::size_t lane = 0; lane < count; ++lane) values[lane] = weights(first + lane, k);
          return detail::load<Arch>(values);
        };
        detail::pack_panel<Arch>(cols(), column, values_.data() + first / Arch::lanes * size);
      }
    }
  }

  [[nodiscard]] std::size_t rows() const { return rows_.size(); }
  [[nodiscard]] std::size_t cols() const { return cols_.size(); }

 private:
  friend detail::packed_access;

  detail::aligned_buffer<std::conditional_t<detail::is_scalar<Arch>, std::int8_t, std::int16_t>>
      values_;
  detail::bounded_panels<Arch> bounded_;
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

  perturbed(const Packed& weights, const perturbation& noise) : weights_(&weights), noise_(noise) {
    detail::require(weights.cols() <= max_perturbed_depth,
                    "perturbed: more than 65535 columns could overflow a 32-bit sum");
    detail::require_valid(noise, noise.a.rows(), weights.rows(), weights.cols());
  }
  perturbed(const Packed&&, const perturbation&) = delete;

  [[nodiscard]] const Packed& weights() const { return *weights_; }
  [[nodiscard]] const perturbation& noise() const { return noise_; }

 private:
  const Packed* weights_;
  perturbation noise_;
};

namespace detail {

struct packed_access {
  template <class Packed>
  static const auto* values(const Packed& weights) {
    return weights.values_.data();
  }

  template <class Packed>
  static const auto& bounded(const Packed& weights) {
    return weights.bounded_;
  }
};

}  // namespace detail
}  // namespace egg
