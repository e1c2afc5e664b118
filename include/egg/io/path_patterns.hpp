#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Globs that match the last components of a path: `*.md`, `build`, `src/**/*.o`. One that starts
/// with `/`, `./` or `../` matches the whole path instead.
class path_patterns {
 public:
  path_patterns() = default;

  explicit path_patterns(const std::vector<std::string>& globs) {
    for (const std::filesystem::path glob : globs) {
      if (glob.empty()) continue;
      const bool is_anchored = *glob.begin() == "." || *glob.begin() == "..";
      patterns_.push_back(components_of(is_anchored ? from_root(glob) : glob));
    }
  }

  [[nodiscard]] bool empty() const { return patterns_.empty(); }

  [[nodiscard]] bool matches(const std::filesystem::path& path) const {
    if (patterns_.empty()) return false;
    const components names = components_of(from_root(path));
    return std::ranges::any_of(
        patterns_, [&](const components& pattern) { return matches_end(pattern, names); });
  }

 private:
  using components = std::vector<std::string>;

  static std::filesystem::path from_root(const std::filesystem::path& path) {
    std::error_code reported_on_opening;
    return std::filesystem::absolute(path, reported_on_opening);
  }

  static components components_of(const std::filesystem::path& path) {
    components names;
    for (const std::filesystem::path& name : path.lexically_normal()) {
      if (!name.empty()) names.push_back(name);
    }
    return names;
  }

  static bool matches_end(const components& pattern, const components& names) {
    // Whether the globs so far can end just before each name. The first may start anywhere.
    std::vector<bool> reached(names.size() + 1, true);
    for (const std::string& glob : pattern) {
      if (glob == "**") {
        for (std::size_t at = 0; at < names.size(); ++at)
          reached[at + 1] = reached[at + 1] || reached[at];
        continue;
      }
      for (std::size_t at = names.size(); at-- > 0;) {
        // Equality is for a folder that has brackets in its name.
        reached[at + 1] = reached[at] &&
                          (glob == names[at] || ::fnmatch(glob.c_str(), names[at].c_str(), 0) == 0);
      }
      reached[0] = false;
    }
    return reached.back();
  }

  std::vector<components> patterns_;
};

}  // namespace egg::detail::inline EGG_TARGET
