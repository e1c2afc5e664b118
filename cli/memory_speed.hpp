// How fast some threads can read memory, which bounds a matmul of one row.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/parallel.hpp"
#include "egg/io/large_buffer.hpp"
#include "egg/io/stopwatch.hpp"

namespace egg::cli {

/// Loads one word of each cache line, from `streams` places in turn.
inline void touch_lines(const std::byte* bytes, std::size_t size, std::size_t streams) {
  // An odd number of lines apart, so that the streams fall in different sets.
  const std::size_t lines = size / detail::cache_line / streams;
  const std::size_t length = (lines == 0 ? 0 : (lines - 1) | 1) * detail::cache_line;
  for (std::size_t at = 0; at < length; at += detail::cache_line) {
    for (std::size_t stream = 0; stream < streams; ++stream) {
      [[maybe_unused]] const std::uint8_t seen =
          *reinterpret_cast<const volatile std::uint8_t*>(bytes + stream * length + at);
    }
  }
}

class memory_reader {
 public:
  /// Tries from 1 to 16 streams for each thread, and keeps the fastest.
  memory_reader(std::size_t size, int threads) : memory_(size), size_(size), threads_(threads) {
    std::memset(memory_.data(), 1, size);
    std::pair<double, std::size_t> fastest;
    for (std::size_t round = 0; round < 20; ++round) {
      streams_ = std::size_t{1} << round % 5;
      fastest = std::max(fastest, {bytes_per_second(1), streams_});
    }
    streams_ = fastest.second;
  }

  [[nodiscard]] double bytes_per_second(std::size_t passes) const {
    const auto parts = static_cast<std::size_t>(threads_);
    const auto read_part = [&](std::size_t part, std::size_t /*worker*/) {
      touch_lines(memory_.data() + part * (size_ / parts), size_ / parts, streams_);
    };
    const double seconds = detail::seconds_taken([&] {
      for (std::size_t pass = 0; pass < passes; ++pass)
        detail::parallel_for(threads_, parts, read_part);
    });
    return static_cast<double>(passes * size_) / seconds;
  }

 private:
  detail::large_buffer memory_;
  std::size_t size_;
  int threads_;
  std::size_t streams_ = 1;
};

}  // namespace egg::cli
