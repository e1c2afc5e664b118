// The variants of a binary that was built for any processor of its family.
#pragma once

#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "egg/backend/kernel_table.hpp"
#include "egg/core/row_kernels.hpp"

namespace egg::detail {

/// All that one instruction set's object exports.
struct variant {
  kernel_table blocks;
  row_kernels rows;
};

/// Those that can run here, in order of preference. The last is the reference. Take each
/// through `find_variant` before running it.
std::vector<const variant*> usable_variants();

/// The first that passes the known-answer check, or else the reference. Each that fails gets a line
/// of warning.
const variant& first_sound_variant(std::span<const variant* const> variants,
                                   std::ostream& warnings);

/// The one of that name, or the first sound one for "auto", once it has passed the check.
const variant& find_variant(const std::string& name);

}  // namespace egg::detail
