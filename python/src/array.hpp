// A NumPy array as one of egg's views. It uses Python's buffer protocol, which takes a quarter of
// DLPack's time; egg/_arrays.py turns other libraries' tensors into NumPy's first.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "egg/core/heads_view.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg::python {

namespace nb = nanobind;

/// Make it, view it and destroy it with the GIL held. A view of const values is of a copy if no
/// view can describe the array's strides. A view of others needs a contiguous array.
class array {
 public:
  /// `name` is the argument's, for errors.
  array(nb::handle given, const char* name) : name_(name) {
    if (PyObject_GetBuffer(given.ptr(), &buffer_, PyBUF_RECORDS_RO) != 0) throw nb::python_error();
  }
  array(const array&) = delete;
  array& operator=(const array&) = delete;
  ~array() { PyBuffer_Release(&buffer_); }

  template <class T>
  [[nodiscard]] bool holds() const {
    std::string_view format = buffer_.format;
    if (format.starts_with('=') || format.starts_with('<')) format.remove_prefix(1);
    return format.size() == 1 && format[0] == format_of<std::remove_const_t<T>>();
  }

  /// `wanted` names the types that would do.
  [[noreturn]] void refuse_type(const char* wanted) const {
    const nb::object type = nb::getattr(buffer_.obj, "dtype", nb::none());
    const nb::str found{nb::handle(type)};
    throw nb::type_error(
        (std::string(name_) + " holds " + found.c_str() + ", but must hold " + wanted).c_str());
  }

  [[nodiscard]] std::size_t dimensions() const { return static_cast<std::size_t>(buffer_.ndim); }
  [[nodiscard]] std::size_t extent(std::size_t axis) const {
    return static_cast<std::size_t>(buffer_.shape[axis]);
  }

  /// The last axis is the columns, and all the others together are the rows.
  template <class T>
  [[nodiscard]] matrix_view<T> rows() {
    require_usable<T>();
    if (dimensions() == 0) refuse_dimensions("1 or more");
    const std::size_t last = dimensions() - 1;
    const std::size_t cols = extent(last);
    std::size_t count = 1;
    std::size_t stride = cols;
    bool fits = has_plain_strides<T>();
    for (std::size_t axis = last; axis-- > 0; count *= extent(axis)) {
      if (extent(axis) == 1) continue;
      if (count == 1) stride = step<T>(axis);
      fits = fits && step<T>(axis) == count * stride && stride >= cols;
    }
    if (fits) return {static_cast<T*>(buffer_.buf), count, cols, stride};
    return {copy<T>(), count, cols};
  }

  /// Of a number or a vector, or of any array that is to be written.
  template <class T>
  [[nodiscard]] std::span<T> values() {
    require_usable<T>();
    if (std::is_const_v<T> && dimensions() > 1) refuse_dimensions("1");
    const bool fits = !std::is_const_v<T> || has_plain_strides<T>();
    return {fits ? static_cast<T*>(buffer_.buf) : copy<T>(),
            static_cast<std::size_t>(buffer_.len) / sizeof(T)};
  }

  template <class T>
  [[nodiscard]] heads_view<T> heads() {
    require_usable<T>();
    if (dimensions() != 4) refuse_dimensions("4: batch, heads, positions and size");
    if (!has_plain_strides<T>()) return {copy<T>(), extent(0), extent(1), extent(2), extent(3)};
    return {static_cast<T*>(buffer_.buf),        extent(0), extent(1), extent(2), extent(3),
            {step<T>(0), step<T>(1), step<T>(2)}};
  }

 private:
  template <class T>
  static constexpr char format_of() {
    if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? 'f' : 'd';
    if constexpr (std::is_same_v<T, bool>) return '?';
    if constexpr (std::is_same_v<T, std::int32_t>) return 'i';
    return std::is_signed_v<T> ? 'b' : 'B';
  }

  [[noreturn]] void refuse_dimensions(const char* wanted) const {
    throw nb::value_error((std::string(name_) + " has " + std::to_string(dimensions()) +
                           " dimensions, but must have " + wanted)
                              .c_str());
  }

  template <class T>
  void require_usable() const {
    // Callers have chosen among the other types already.
    if (!holds<T>()) refuse_type(std::is_floating_point_v<T> ? "float32" : "int32");
    if (std::is_const_v<T>) return;
    if (buffer_.readonly != 0 || PyBuffer_IsContiguous(&buffer_, 'C') == 0 || !is_aligned<T>()) {
      throw nb::value_error(
          (std::string(name_) + " must be writable and aligned, with C-contiguous strides")
              .c_str());
    }
  }

  template <class T>
  [[nodiscard]] bool is_aligned() const {
    return reinterpret_cast<std::uintptr_t>(buffer_.buf) % alignof(T) == 0;
  }

  /// In elements. An axis that is never stepped along may have any stride.
  template <class T>
  [[nodiscard]] std::size_t step(std::size_t axis) const {
    return extent(axis) > 1 ? static_cast<std::size_t>(buffer_.strides[axis]) / sizeof(T) : 0;
  }

  /// Whether the last axis is contiguous, and the others go forward by whole elements.
  template <class T>
  [[nodiscard]] bool has_plain_strides() const {
    constexpr auto size = static_cast<Py_ssize_t>(sizeof(T));
    for (std::size_t axis = 0; axis < dimensions(); ++axis) {
      const Py_ssize_t stride = buffer_.strides[axis];
      const bool is_plain =
          axis + 1 == dimensions() ? stride == size : stride >= 0 && stride % size == 0;
      if (extent(axis) > 1 && !is_plain) return false;
    }
    return is_aligned<T>();
  }

  /// NumPy's own, which is many times as fast as Python's for a transpose.
  template <class T>
  T* copy() {
    const nb::object packed = nb::handle(buffer_.obj).attr("copy")();
    PyBuffer_Release(&buffer_);
    if (PyObject_GetBuffer(packed.ptr(), &buffer_, PyBUF_RECORDS_RO) != 0) throw nb::python_error();
    return static_cast<T*>(buffer_.buf);
  }

  const char* name_;
  Py_buffer buffer_{};
};

/// Calls `visit(view)` with the rows of an array of int8 or uint8.
template <class Visit>
void with_byte_rows(array& given, const Visit& visit) {
  if (given.holds<std::int8_t>()) return visit(given.rows<const std::int8_t>());
  if (!given.holds<std::uint8_t>()) given.refuse_type("int8 or uint8");
  visit(given.rows<const std::uint8_t>());
}

}  // namespace egg::python
