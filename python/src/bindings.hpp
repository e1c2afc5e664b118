// What the module's parts share.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <mutex>
#include <span>
#include <utility>

namespace egg::python {

namespace nb = nanobind;

void bind_kernels(nb::module_& module);
void bind_optimizer(nb::module_& module);
void bind_training(nb::module_& module);
void bind_pretrained(nb::module_& module);

inline std::span<const std::byte> bytes_of(const nb::bytes& given) {
  return {static_cast<const std::byte*>(given.data()), given.size()};
}

inline nb::bytes python_bytes(std::span<const std::byte> bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

/// Throws what a signal's handler raises, such as KeyboardInterrupt. Only the main thread runs
/// them.
inline void check_signals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// An object that changes while the GIL is released, so that Python's threads must take turns.
template <class T>
class guarded {
 public:
  explicit guarded(T value) : value_(std::move(value)) {}

  /// Calls `work(object)` without the GIL.
  template <class Work>
  auto use(const Work& work) {
    const nb::gil_scoped_release others_may_run;
    const std::scoped_lock turn(lock_);
    return work(value_);
  }

 private:
  T value_;
  std::recursive_mutex lock_;  // a signal's handler may run within `use`
};

}  // namespace egg::python
