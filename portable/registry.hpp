// The variants of a binary that was built for any processor of its family.
#pragma once

#include <ostream>
#include <span>
#include <vector>

#include "egg/portable.hpp"

namespace egg::detail {

/// Those that can run here, in order of preference. The last is the reference. Take each
/// through `find_kernels` before running it.
std::vector<const kernel_table*> usable_variants();

/// The first that passes the known-answer check, or else the reference. Each that fails gets a line
/// of warning.
const kernel_table& first_passing_variant(std::span<const kernel_table* const> variants,
                                          std::ostream& warnings);

}  // namespace egg::detail
