#pragma once

#include "egg/backend/kernel_table.hpp"

/// A build defines those of its processor family.
namespace egg::detail::tables {

extern const kernel_table avx2;
extern const kernel_table neon;

}  // namespace egg::detail::tables
