#pragma once

#include "egg/core/float_kernels.hpp"
#include "egg/core/row_kernels.hpp"
#include "egg/runtime/kernel_table.hpp"

namespace egg::detail::inline EGG_TARGET {

/// All that one instruction set's object in egg::portable exports.
struct variant {
  kernel_table blocks;
  row_kernels rows;
  float_kernels floats;
};

}  // namespace egg::detail::inline EGG_TARGET
