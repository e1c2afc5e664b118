// The configuration fingerprint, which finds a rank whose options, files or weights differ.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "egg/distributed/collectives.hpp"
#include "egg/distributed/exchange.hpp"
#include "egg/es/options.hpp"
#include "egg/io/printable.hpp"
#include "egg/models/registry.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Named values that all ranks must have alike.
using fingerprint_fields = std::vector<std::pair<std::string, std::string>>;

/// An option's value as text, without rounding.
template <class Value>
std::string spelled(Value value) {
  if constexpr (std::is_enum_v<Value>) {
    return names_of(value).at(static_cast<std::size_t>(value));
  } else if constexpr (std::is_same_v<Value, bool>) {
    return value ? "on" : "off";
  } else {
    std::array<char, 32> digits{};
    return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
  }
}

/// A visitor of options that adds each to `own`.
inline auto listing_in(fingerprint_fields& own) {
  return [&own](const char* name, const char* /*description*/, const auto& value) {
    own.emplace_back(name, spelled(value));
  };
}

/// Throws unless all ranks have the same fields. The error names the first rank that differs from
/// the commonest fingerprint, and the field.
inline void compare(membership& ranks, const fingerprint_fields& own, const std::string& advice) {
  payload values;
  for (const auto& [name, value] : own) append_part(values, payload_of(value));
  const std::vector<payload> all = all_gather(ranks, std::move(values));
  if (std::ranges::count(all, all.front()) == std::ssize(all)) return;
  const auto usual = std::ranges::max_element(
      all, {}, [&](const payload& each) { return std::ranges::count(all, each); });
  const auto odd = std::ranges::find_if(all, [&](const payload& each) { return each != *usual; });
  const auto name_at = [&](auto which) {
    return ranks.name_of(ranks.members()[static_cast<std::size_t>(which - all.begin())]);
  };
  std::span<const std::byte> expected = *usual;
  std::span<const std::byte> found = *odd;
  for (const auto& field : own) {
    const auto wanted = value_of<std::string>(take_part(expected));
    const auto got = value_of<std::string>(take_part(found));
    if (got == wanted) continue;
    throw shared_error(name_at(odd) + " has " + field.first + " " + printable(got, false) +
                       ", but " + name_at(usual) + " has " + printable(wanted, false) + ": " +
                       advice);
  }
  require_well_formed(false);
}

}  // namespace egg::detail::inline EGG_TARGET
