#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "egg/core/nan.hpp"
#include "egg/core/own_strings.hpp"

namespace egg {

/// Every failure that egg reports. The message is one line: the file or option, the cause, and
/// what to do.
class error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option whose value is out of range or contradicts another.
class option_error : public error {
 public:
  using error::error;
};

namespace detail::inline EGG_TARGET {

inline constexpr const char* out_of_memory = "out of memory: lower width, layers or population";

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(const char* message) {
  throw error(message);
}

inline void require(bool condition, const char* message) {
  if (!condition) throw_error(message);
}

inline void require_option(bool condition, const char* message) {
  if (!condition) throw option_error(message);
}

template <class Value>
void require_in_range(const std::string& option, Value value, Value lowest, Value highest) {
  if constexpr (std::is_floating_point_v<Value>) {
    if (is_finite(value) && value >= lowest && value <= highest) return;
  } else {
    if (value >= lowest && value <= highest) return;
  }
  const auto spell = [](Value number) {
    if constexpr (std::is_floating_point_v<Value>) {
      // The largest double has 309 digits.
      char digits[320];
      std::snprintf(digits, sizeof(digits), "%f", static_cast<double>(number));
      std::string text = digits;
      if (text.find('.') == std::string::npos) return text;
      text.erase(text.find_last_not_of('0') + 1);
      if (text.back() == '.') text.pop_back();
      return text;
    } else {
      return std::to_string(number);
    }
  };
  throw option_error(option + " is " + spell(value) + ": choose a value from " + spell(lowest) +
                     " to " + spell(highest));
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
