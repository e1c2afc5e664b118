#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "egg/runtime/executor.hpp"
#include "egg/runtime/tensor_info.hpp"

namespace egg::detail::inline EGG_TARGET {

/// How a device takes its members.
struct block_traits {
  std::size_t unit;   ///< fewer members take as long as this many
  bool fits_request;  ///< a block has as many units as it was asked for, and always runs them all
};

/// A model's parameters in a back end's memory. It is all that inference needs.
class parameter_store {
 public:
  virtual ~parameter_store() = default;

  /// Its arrays start at zero.
  virtual parameter_id add(const tensor_info& info) = 0;
  [[nodiscard]] virtual std::size_t parameter_count() const = 0;
  [[nodiscard]] virtual const tensor_info& info(parameter_id id) const = 0;

  virtual void assign(parameter_id id, slot part, std::span<const std::byte> bytes) = 0;
  /// Aligned for its elements, and valid until the next change to the store.
  [[nodiscard]] virtual std::span<const std::byte> bytes(parameter_id id, slot part) const = 0;

  template <class T>
  [[nodiscard]] std::span<const T> values(parameter_id id, slot part) const {
    const std::span<const std::byte> raw = bytes(id, part);
    return {reinterpret_cast<const T*>(raw.data()), raw.size() / sizeof(T)};
  }
  [[nodiscard]] std::span<const std::int8_t> weights(parameter_id id) const {
    return values<std::int8_t>(id, slot::weights);
  }
  void assign_weights(parameter_id id, std::span<const std::int8_t> weights) {
    assign(id, slot::weights, std::as_bytes(weights));
  }

  /// For work on arrays in the host's memory.
  [[nodiscard]] virtual const kernel_table* host_kernels() const = 0;

  /// Blocks that can usefully run at once.
  [[nodiscard]] virtual int threads() const = 0;
  [[nodiscard]] virtual block_traits blocks() const = 0;
  /// A block over the parameters added so far. The store must outlive it.
  [[nodiscard]] virtual std::unique_ptr<block> make_block(const block_request& request) const = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
