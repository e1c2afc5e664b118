// The sums of a string and a literal, as functions of egg's own. The standard library's have the
// same name under any flags, so a file built for any processor could be given a wider file's copy.
#pragma once

#include <string>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

inline std::string operator+(const std::string& first, const char* second) {
  std::string both = first;
  both += second;
  return both;
}

inline std::string operator+(const char* first, const std::string& second) {
  std::string both = first;
  both += second;
  return both;
}

}  // namespace egg::detail::inline EGG_TARGET
