// A prompt and its continuation on standard output, as they are made.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

#include "egg/core/error.hpp"
#include "egg/io/printable.hpp"

namespace egg::cli {

/// Unless it is raw, it never splits a character, and shows control bytes as \xNN.
class streamed_text {
 public:
  /// The prompt waits for the first token, so that one which is refused is not shown.
  streamed_text(std::string prompt, bool is_raw) : waiting_(std::move(prompt)), is_raw_(is_raw) {}

  void add(std::string_view piece) {
    const std::string text = std::exchange(waiting_, {}).append(piece);
    write_now(is_raw_ ? text : safe_.add(text));
  }

  void finish() {
    add("");
    if (!is_raw_) write_now(safe_.finish() + "\n");
  }

 private:
  static void write_now(const std::string& text) {
    std::fwrite(text.data(), 1, text.size(), stdout);
    detail::require(std::fflush(stdout) == 0, "cannot write to standard output");
  }

  std::string waiting_;
  bool is_raw_;
  detail::printable_stream safe_;
};

}  // namespace egg::cli
