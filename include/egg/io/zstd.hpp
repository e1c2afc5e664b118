#pragma once

#ifndef EGG_WITHOUT_ZSTD
#include <zstd.h>
#include <zstd_errors.h>
#endif

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "egg/io/file_error.hpp"
#include "egg/io/input_file.hpp"
#include "egg/io/text_arena.hpp"

namespace egg::detail::inline EGG_TARGET {

#ifdef EGG_WITHOUT_ZSTD

/// For the Python package, which must build where there is no libzstd.
struct zstd_decoder {
  [[noreturn]] static void unpack(std::span<const char> /*head*/, input_file& file,
                                  text_arena& /*text*/) {
    throw_file_error(file.name(),
                     "this is zstd data, and egg was built without libzstd: unpack it first with "
                     "`zstd -d`, or install libzstd's headers and then egg again");
  }
};

#else

/// Unpacks zstd files, one after another.
class zstd_decoder {
 public:
  /// Appends to `text` every frame of `file`, whose first bytes `head` have been read already.
  void unpack(std::span<const char> head, input_file& file, text_arena& text) {
    start(file.name());
    const auto declared_size = ZSTD_getFrameContentSize(head.data(), head.size());
    if (declared_size != ZSTD_CONTENTSIZE_UNKNOWN && declared_size != ZSTD_CONTENTSIZE_ERROR) {
      text.require_room(declared_size, file.name());
    }

    const std::uint64_t size_before = text.size();
    bool frame_is_complete = false;
    for (auto chunk = head; !chunk.empty(); chunk = file.read(packed_)) {
      ZSTD_inBuffer input{chunk.data(), chunk.size(), 0};
      // zstd holds back the last input byte of a frame until all its output has been taken.
      while (input.pos < input.size) {
        ZSTD_outBuffer output{unpacked_.data(), unpacked_.size(), 0};
        const std::size_t result = ZSTD_decompressStream(context_.get(), &output, &input);
        check(result, file.name());
        frame_is_complete = result == 0;
        text.append({unpacked_.data(), output.pos}, file.name());
        // The window, up to 2 GiB, takes up memory only as far as it has been filled.
        const std::uint64_t window = ZSTD_sizeof_DCtx(context_.get());
        text.require_room(std::min(window, text.size() - size_before), file.name());
      }
    }
    if (!frame_is_complete) {
      throw_file_error(file.name(), "truncated zstd data: fetch or compress it again");
    }
  }

 private:
  struct releaser {
    void operator()(ZSTD_DCtx* context) const { ZSTD_freeDCtx(context); }
  };

  void start(const std::filesystem::path& name) {
    if (!context_) throw_system_error(name, "unpack it", ENOMEM);
    check(ZSTD_DCtx_reset(context_.get(), ZSTD_reset_session_only), name);
    // By default zstd refuses the windows of `--long=28` and above.
    const int largest_window = ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound;
    check(ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, largest_window), name);
  }

  static void check(std::size_t result, const std::filesystem::path& name) {
    switch (ZSTD_getErrorCode(result)) {
      case ZSTD_error_no_error:
        return;
      case ZSTD_error_memory_allocation:
        throw_file_error(name,
                         "its zstd window does not fit in memory: unpack it first with "
                         "`zstd -d --long=31`");
      case ZSTD_error_dictionary_wrong:
        throw_file_error(name, "it needs a zstd dictionary: unpack it first with `zstd -d -D`");
      default:
        throw_file_error(name, std::string("corrupt zstd data (") + ZSTD_getErrorName(result) +
                                   "): fetch or compress it again");
    }
  }

  std::unique_ptr<ZSTD_DCtx, releaser> context_{ZSTD_createDCtx()};
  std::vector<char> packed_ = std::vector<char>(ZSTD_DStreamInSize());
  std::vector<char> unpacked_ = std::vector<char>(ZSTD_DStreamOutSize());
};

#endif

}  // namespace egg::detail::inline EGG_TARGET
