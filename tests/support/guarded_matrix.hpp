#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>

#include "egg/core/matrix_view.hpp"
#include "support/random_data.hpp"

namespace egg::test {

/// A matrix whose last element lies against an unreadable page, so that touching one more crashes.
/// That also makes its start unaligned. Its rows have a random gap between them.
template <class T>
class guarded_matrix {
 public:
  guarded_matrix(random_source& random, std::size_t rows, std::size_t cols, pattern kind) {
    const std::size_t stride = cols + random.one_of<std::size_t>({0, 0, 1, 7, 32});
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::size_t count = rows == 0 ? 0 : (rows - 1) * stride + cols;
    mapped_size_ = detail::round_up(count * sizeof(T), page) + page;
    mapped_ =
        mmap(nullptr, mapped_size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped_ == MAP_FAILED) throw std::bad_alloc();
    end_ = reinterpret_cast<T*>(static_cast<char*>(mapped_) + mapped_size_ - page);
    if (mprotect(end_, page, PROT_NONE) != 0) throw std::bad_alloc();
    std::fill(static_cast<T*>(mapped_), end_, canary);
    view_ = {end_ - count, rows, cols, stride};
    constexpr int lowest = sizeof(T) == 1 ? INT8_MIN : INT16_MIN;
    for (std::size_t i = 0; i < rows * cols; ++i) {
      view_(i / cols, i % cols) = static_cast<T>(random.value(kind, lowest, -lowest - 1));
    }
  }

  guarded_matrix(random_source& random, std::size_t rows, std::size_t cols)
      : guarded_matrix(random, rows, cols, random.any_pattern()) {}

  guarded_matrix(const guarded_matrix&) = delete;
  guarded_matrix& operator=(const guarded_matrix&) = delete;
  ~guarded_matrix() { munmap(mapped_, mapped_size_); }

  [[nodiscard]] matrix_view<T> view() const { return view_; }
  T& operator()(std::size_t row, std::size_t col) const { return view_(row, col); }

  /// Whether every element is `expected(row, col)`, and nothing before or between the rows changed.
  template <class Expected>
  [[nodiscard]] bool holds(Expected expected) const {
    for (const T* at = static_cast<T*>(mapped_); at < end_; ++at) {
      const auto offset = static_cast<std::size_t>(at - view_.data());
      const bool inside = at >= view_.data() && offset % view_.stride() < view_.cols();
      using exact = std::conditional_t<std::is_integral_v<T>, std::int64_t, T>;
      const exact wanted =
          inside ? exact{expected(offset / view_.stride(), offset % view_.stride())} : canary;
      if (*at != wanted) return false;
    }
    return true;
  }

 private:
  static constexpr T canary = 0x5a;

  void* mapped_;
  std::size_t mapped_size_;
  T* end_;
  matrix_view<T> view_;
};

using guarded_bytes = guarded_matrix<std::int8_t>;

}  // namespace egg::test
