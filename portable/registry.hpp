// The back ends of a binary that was built for any processor of its family.
#pragma once

#include <string>
#include <vector>

#include "egg/backend/backend.hpp"

namespace egg::detail {

/// The names of those that can run here, fastest first. The last is "reference".
std::vector<std::string> usable_backends();

/// The back end of that name, or the fastest for "auto", once it has passed the known-answer check.
backend find_backend(const std::string& name);

}  // namespace egg::detail
