#pragma once

#include <string>
#include <vector>

#include "egg/portable.hpp"

namespace egg::test {

/// Every back end that can run here, the reference last, each with one thread.
inline std::vector<backend> all_backends() {
  std::vector<backend> found;
  for (const std::string& name : usable_backends()) {
    found.push_back(find_backend(name).with_threads(1));
  }
  return found;
}

inline backend best_backend() { return find_backend("auto").with_threads(1); }

inline bool has_vector_backend() { return usable_backends().size() > 1; }

/// The message of the `egg::error` that `action` throws; empty if it throws none.
template <class Action>
std::string error_from(Action&& action) {
  try {
    action();
  } catch (const error& thrown) {
    return thrown.what();
  }
  return "";
}

inline bool mentions(const std::string& message, const std::string& part) {
  return message.find(part) != std::string::npos;
}

}  // namespace egg::test
