// Compiled once for each instruction set, with its flags and EGG_VARIANT set to its tag. It holds
// kernels and one constant table, and nothing that runs before the processor has been checked.

#include "egg/arch/native.hpp"
#include "egg/backend/simd_table.hpp"
#include "portable/tables.hpp"

namespace egg::detail::tables {

constinit const kernel_table EGG_VARIANT = simd_table<arch::EGG_VARIANT>;

}  // namespace egg::detail::tables
