#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "egg/core/error.hpp"
#include "egg/core/parallel.hpp"
#include "egg/io/system.hpp"
#include "egg/ops/kernel_table.hpp"
#include "egg/runtime/checked_device.hpp"
#include "egg/runtime/cpu_device.hpp"
#include "egg/runtime/device.hpp"
#include "egg/runtime/self_test.hpp"

namespace egg {

namespace detail::inline EGG_TARGET {
struct backend_access;
}  // namespace detail::inline EGG_TARGET

/// Where an optimiser or a model runs: a set of kernels and a thread count. Neither changes a
/// single bit of any result.
class backend {
 public:
  [[nodiscard]] EGG_PER_TARGET const std::string& name() const { return name_; }

  /// By default OMP_NUM_THREADS, or else as many as CPU affinity and a container's quota allow.
  /// One without OpenMP.
  [[nodiscard]] EGG_PER_TARGET int threads() const {
    if (!detail::has_threads) return 1;
    return threads_ != 0 ? threads_ : detail::min(detail::usable_threads(), detail::max_threads);
  }

  [[nodiscard]] EGG_PER_TARGET backend with_threads(int threads) const {
    detail::require_in_range("threads", threads, 1, detail::max_threads);
    backend copy = *this;
    copy.threads_ = threads;
    return copy;
  }

  EGG_COPYABLE(backend);

 private:
  friend detail::backend_access;
  using factory = std::function<std::unique_ptr<detail::device>(int threads)>;

  EGG_PER_TARGET backend(std::string name, factory open)
      : name_(std::move(name)), open_(std::move(open)) {}

  std::string name_;
  factory open_;
  int threads_ = 0;
};

namespace detail::inline EGG_TARGET {

struct backend_access {
  static std::unique_ptr<device> open(const backend& where) { return where.open_(where.threads()); }

  static backend made(std::string name, backend::factory open) {
    return {std::move(name), std::move(open)};
  }

  static backend unchecked(const kernel_table& kernels) {
    return {kernels.name,
            [&kernels](int threads) { return std::make_unique<cpu_device>(kernels, threads); }};
  }

  /// `tested`, with the reference beside it for every operation.
  static backend shadowed(const backend& tested, const parity_observer& observer) {
    return {tested.name(), [=](int /*threads*/) {
              return std::make_unique<checked_device>(open(tested), observer);
            }};
  }
};

template <class Check>
void refuse_if_wrong(const char* name, Check check) {
  try {
    check();
  } catch (const error& difference) {
    throw error("back end " + std::string(name) + " failed its known-answer check (" +
                difference.what() + "): use another back end, and report this");
  }
}

/// A back end for kernels that pass the known-answer check. The table must outlive it.
inline backend verified_backend(const kernel_table& kernels) {
  refuse_if_wrong(kernels.name, [&] { self_test(kernels); });
  return backend_access::unchecked(kernels);
}

}  // namespace detail::inline EGG_TARGET

/// The plain loops that specify every result.
EGG_PER_TARGET inline backend reference_backend() {
  return detail::backend_access::unchecked(detail::reference_kernels());
}

}  // namespace egg
