// Compiled once for each instruction set, with its flags. It holds kernels and one constant table,
// and nothing that runs before the processor has been checked.

#include "egg/backend/variant.hpp"
#include "egg/arch/native.hpp"
#include "egg/backend/simd_table.hpp"
#include "egg/kernels/float_table.hpp"
#include "egg/kernels/row_table.hpp"

namespace egg::detail::variants {

extern constinit const variant EGG_VARIANT = {simd_table<arch::EGG_VARIANT_TAG>,
                                              row_table<arch::EGG_VARIANT_TAG>,
                                              float_table<arch::EGG_VARIANT_TAG>};

}  // namespace egg::detail::variants
