// The back ends of a binary that was built for any processor of its family.
#pragma once

#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "egg/backend/backend.hpp"

namespace egg::detail {

/// The names of those that can run here, in order of preference. The last is "reference".
std::vector<std::string> usable_backends();

/// The first table that passes the known-answer check. Each that fails gets a line of warning.
backend first_sound_backend(std::span<const kernel_table* const> tables, std::ostream& warnings);

/// The back end of that name, or the first sound one for "auto", once it has passed the
/// known-answer check.
backend find_backend(const std::string& name);

}  // namespace egg::detail
