#pragma once

#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <string>
#include <string_view>

#include "egg/core/error.hpp"
#include "egg/core/mix.hpp"

namespace egg::test::io {

/// The message of the `egg::error` that `action` throws, or "".
template <class Action>
std::string error_from(const Action& action) {
  try {
    action();
  } catch (const error& failure) {
    return failure.what();
  }
  return "";
}

inline bool mentions(std::string_view message, std::string_view words) {
  return message.find(words) != std::string_view::npos;
}

inline void check_error_line(const std::string& message, const std::filesystem::path& file,
                             std::string_view cause) {
  INFO("expected '", cause, "' in: ", message);
  REQUIRE(message.starts_with(file.string() + ": "));
  CHECK(mentions(message.substr(file.string().size()), cause));
  CHECK_FALSE(mentions(message, "\n"));
}

/// Runs `predicate` in a child process, which exits with 0 if it returns true.
template <class Predicate>
pid_t start_child(const Predicate& predicate) {
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child > 0) return child;
  try {
    ::_exit(predicate() ? 0 : 1);
  } catch (...) {
    ::_exit(2);
  }
}

inline int wait_for(pid_t child) {
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  return status;
}

/// For checks that change limits, the user or standard input.
template <class Predicate>
bool holds_in_child(const Predicate& predicate) {
  return wait_for(start_child(predicate)) == 0;
}

inline bool set_limit(decltype(RLIMIT_AS) resource, rlim_t value) {
  const rlimit limit{value, value};
  return ::setrlimit(resource, &limit) == 0;
}

/// Permissions do not bind root.
inline bool become_ordinary_user() { return ::geteuid() != 0 || ::setuid(65534) == 0; }

inline std::ptrdiff_t count_entries(const std::filesystem::path& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

inline std::string random_bytes(std::size_t count, std::uint64_t seed) {
  std::string bytes(count, '\0');
  const std::uint64_t stream = detail::mix(1, seed);
  for (std::size_t at = 0; at < count; ++at) bytes[at] = static_cast<char>(detail::mix(stream, at));
  return bytes;
}

}  // namespace egg::test::io
