// Compiled once for each instruction set, with its flags. It holds kernels and one constant table,
// and nothing that runs before the processor has been checked.

#include "egg/arch/native.hpp"
#include "egg/ops/kernel_table.hpp"

namespace egg::detail::variants {

extern constinit const kernel_table EGG_VARIANT = make_kernel_table<arch::EGG_VARIANT_TAG, true>();

}  // namespace egg::detail::variants
