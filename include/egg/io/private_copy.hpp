// A mapping shows every later edit of its file, and raises SIGBUS once the file is cut. A mapping
// of a copy that has no name is safe from both.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/io/disk_space.hpp"
#include "egg/io/file_descriptor.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/file_identity.hpp"
#include "egg/io/input_file.hpp"
#include "egg/io/mapped_file.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A file that only this process can reach, and that goes with it.
inline file_descriptor nameless_file(const std::filesystem::path& folder) {
  std::string name = folder / ".egg-XXXXXX";
  file_descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  if (!file.is_open()) throw_system_error(folder, "create a file in it");
  ::unlink(name.c_str());
  return file;
}

/// Maps a copy of the regular file `source`, made in `folder`. Holes stay holes.
inline mapped_file map_copy_in(const std::filesystem::path& folder, const input_file& source) {
  const std::uint64_t size = source.mappable_size().value_or(0);
  const auto end = static_cast<off_t>(size);
  const file_descriptor copy = nameless_file(folder);
  struct stat status = {};
  if (::fstat(source.descriptor(), &status) != 0) throw_system_error(source.name(), "read it");
  require_allowed_size(folder, size);
  require_free_space(copy, folder,
                     std::min(size, static_cast<std::uint64_t>(status.st_blocks) * 512));
  if (::ftruncate(copy.number(), end) != 0) throw_system_error(folder, "write in it");

  std::vector<std::byte> buffer(std::min<std::uint64_t>(size, 1 << 20));
  for (off_t at = 0; at < end;) {
    const off_t data = ::lseek(source.descriptor(), at, SEEK_DATA);
    if (data < 0 && errno == ENXIO) break;
    // Any other failure is a file system that does not know of holes.
    at = std::clamp(data, at, end);
    const auto wanted = std::min(buffer.size(), static_cast<std::size_t>(end - at));
    const ssize_t count = ::pread(source.descriptor(), buffer.data(), wanted, at);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_system_error(source.name(), "read it");
    if (count == 0) break;
    if (::lseek(copy.number(), at, SEEK_SET) < 0 ||
        !copy.write(std::span(buffer).first(static_cast<std::size_t>(count)))) {
      throw_system_error(folder, "write in it");
    }
    at += count;
  }
  if (::lseek(source.descriptor(), 0, SEEK_END) < end) {
    throw_file_error(source.name(), "it was cut while it was read: try again");
  }
  return {copy.number(), size, source.name()};
}

/// The same in the first temporary folder that has room, or else beside `source`.
inline mapped_file map_private_copy(const input_file& source) {
  std::vector<std::filesystem::path> folders = temporary_folders();
  folders.push_back(folder_of(source.name()));
  std::string first_failure;
  for (const std::filesystem::path& folder : folders) {
    try {
      return map_copy_in(folder, source);
    } catch (const error& cause) {
      if (first_failure.empty()) first_failure = cause.what();
    }
  }
  throw_file_error(source.name(),
                   "a text this large is read from a private copy, and none could "
                   "be made (" +
                       first_failure + "): set TMPDIR to a folder with room");
}

}  // namespace egg::detail::inline EGG_TARGET
