// Reads the merge rules of tokenizer.json, or of merges.txt.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "egg/io/bpe_alphabet.hpp"
#include "egg/io/merge_rules.hpp"
#include "egg/io/model_settings.hpp"

namespace egg::detail::inline EGG_TARGET {

using id_table = std::unordered_map<std::string, std::uint32_t>;  ///< by how a token is written

class merges_reader {
 public:
  explicit merges_reader(id_table ids) : ids_(std::move(ids)) {}

  merge_rules read(const setting& rules) {
    rules.require_that(rules.json().is_array(), "a list");
    for (const setting& rule : rules.items()) {
      const nlohmann::json& pair = rule.json();
      const bool is_pair =
          pair.is_array() && pair.size() == 2 && pair[0].is_string() && pair[1].is_string();
      const auto made =
          is_pair ? add(pair[0].get<std::string>(), pair[1].get<std::string>()) : add(rule.text());
      rule.require_that(made.has_value(), "two tokens that join to a third");
    }
    return std::move(merges_);
  }

  merge_rules read(const std::filesystem::path& path) {
    const std::string text = read_model_text(path);
    std::string_view rest = text;
    if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
    std::vector<bool> is_made(ids_.size());
    for (std::size_t number = 1; !rest.empty(); ++number) {
      std::string line(rest.substr(0, rest.find('\n')));
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
      if (line.ends_with('\r')) line.pop_back();
      if (line.empty() || (number == 1 && line.starts_with("#version"))) continue;
      const std::optional<std::uint32_t> joined = add(line);
      if (!joined) {
        throw_file_error(path, "line " + std::to_string(number) +
                                   " is not two tokens that join to one of vocab.json: "
                                   "download both files again");
      }
      is_made[*joined] = true;
    }
    require_whole(path, is_made);
    return std::move(merges_);
  }

 private:
  /// Returns the id that the rule makes, or nothing if any of the three is no token.
  std::optional<std::uint32_t> add(const std::string& first, const std::string& second) {
    const auto left = ids_.find(first);
    const auto right = ids_.find(second);
    const auto joined = ids_.find(first + second);
    if (left == ids_.end() || right == ids_.end() || joined == ids_.end()) return std::nullopt;
    merges_.add(left->second, right->second, joined->second);
    return joined->second;
  }

  /// The same for two tokens with a space between them.
  std::optional<std::uint32_t> add(const std::string& line) {
    const std::size_t space = line.find(' ');
    if (space == std::string::npos) return std::nullopt;
    return add(line.substr(0, space), line.substr(space + 1));
  }

  /// A file that was cut at the end of a line would silently give other ids_. Tokens that were
  /// added by hand have no rule either, but those are not written with U+0120 for a space.
  void require_whole(const std::filesystem::path& path, const std::vector<bool>& is_made) const {
    for (const auto& [written, id] : ids_) {
      if (is_made[id] || written.size() <= 2 || !written.starts_with("\xc4\xa0")) continue;
      throw_file_error(path, "truncated (no rule makes the token '" +
                                 bytes_written_as(written).value_or(written) +
                                 "'): use a complete copy");
    }
  }

  id_table ids_;
  merge_rules merges_;
};

}  // namespace egg::detail::inline EGG_TARGET
