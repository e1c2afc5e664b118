// The arguments of gemm, checked, as plain data that any instruction set's code can read.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Finished sums, and where they belong in the whole product.
struct patch {
  std::size_t row;
  std::size_t col;
  std::size_t rows;
  std::size_t cols;
  strided<std::int32_t> sums;
};

/// The sums go through `rule` or to `take` if there is one, and otherwise to `sums`.
struct gemm_result {
  strided<std::int32_t> sums{};
  const requantize<>* rule = nullptr;
  void (*take)(void* callable, const patch& part) = nullptr;
  void* callable = nullptr;
};

/// `finish(patch)` gets every sum once. It must outlive the call.
template <class Finish>
EGG_INLINE gemm_result handing_patches_to(Finish& finish) {
  return {
      .take = [](void* callable, const patch& part) { (*static_cast<Finish*>(callable))(part); },
      .callable = &finish};
}

struct gemm_task {
  matrix_view<const std::int8_t> x;
  const std::int8_t* packed;
  std::size_t outputs;
  const perturbation* noise;  ///< or null
  gemm_result result;
};

}  // namespace egg::detail::inline EGG_TARGET
