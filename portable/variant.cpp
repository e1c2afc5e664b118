// Compiled once for each instruction set, with its flags. It holds kernels and one constant table,
// and nothing that runs before the processor has been checked.

#include "egg/arch/native.hpp"
#include "egg/backend/simd_table.hpp"

namespace egg::detail::tables {

extern constinit const kernel_table EGG_VARIANT = simd_table<arch::EGG_VARIANT_TAG>;

}  // namespace egg::detail::tables
