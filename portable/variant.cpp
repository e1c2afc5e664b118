// Compiled once for each instruction set, with its flags. It holds kernels and one constant table,
// and nothing that runs before the processor has been checked.

#include "egg/runtime/variant.hpp"
#include "egg/arch/native.hpp"
#include "egg/ops/float_table.hpp"
#include "egg/ops/row_table.hpp"
#include "egg/runtime/simd_table.hpp"

namespace egg::detail::variants {

extern constinit const variant EGG_VARIANT = {simd_table<arch::EGG_VARIANT_TAG>,
                                              row_table<arch::EGG_VARIANT_TAG>,
                                              float_table<arch::EGG_VARIANT_TAG>};

}  // namespace egg::detail::variants
