// What operations are written with. An operation is a struct with these members; docs/extending.md
// goes through an example.
//
//   name                  its own, for dispatch, errors, `egg parity` and benchmarks
//   run<Arch>(...)        its kernel on row-major arrays. For arch::scalar that is the formula
//                         itself, which every other body must match bit for bit
//   run_lanes<Arch>(...)  its kernel on a CPU's training layout, with a pair to a SIMD lane
//   self_test(t)          calls it on some inputs, which are then compared with the formula
//
// One that models use is also a *descriptor*: its fields name buffers and parameters, and
// `operands(op, visit)` lists them. An executor turns each into the argument that its comment
// gives, and passes those to the kernel in the same order. Any other value is passed as it is.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/scalar.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail::inline EGG_TARGET {

enum class buffer_kind : std::uint8_t { bytes, words, tokens, cache };

/// An array that a block owns, with `features` values for each member at each of its positions. It
/// is a ring: position p lies at p mod `positions`. One with no features stands for none.
struct buffer {
  buffer_kind kind = buffer_kind::bytes;
  std::size_t index = 0;
  std::size_t features = 0;
  std::size_t positions = 1;

  explicit operator bool() const { return features != 0; }
  bool operator==(const buffer&) const = default;

  [[nodiscard]] bool is_wide() const { return kind == buffer_kind::words; }
  [[nodiscard]] std::size_t place_of(std::size_t position) const {
    if (positions == 1) return 0;
    return position < positions ? position : position % positions;
  }
  /// For one member at one position, as rows.
  [[nodiscard]] std::size_t row_bytes() const {
    if (kind == buffer_kind::tokens) return features * sizeof(std::uint32_t);
    return is_wide() ? 2 * features : features;
  }
};

/// int8 or int16 values. They become `any_rows` or `lane_values`.
struct activations : buffer {};
/// Ids, usually one for each member. They become `strided<std::uint32_t>`, with a row of members
/// for each feature of each position.
struct token_rows : buffer {};
/// A key and a value at each position. They become a pointer, to bytes in the kernel's own order.
struct kv_cache : buffer {};

/// `size` rows of a matrix, or elements of a vector, from `first`, which is a multiple of 32. One
/// of no size stands for none.
struct parameter_part {
  std::size_t parameter = 0;
  std::size_t size = 0;
  std::size_t first = 0;

  explicit operator bool() const { return size != 0; }
  bool operator==(const parameter_part&) const = default;
};

/// Each member's perturbed copy: `const_rows`, or a pointer to lanes.
struct vector_part : parameter_part {};
/// The shared weights and the members' noise: `row_weights` or `block_weights`.
struct table_part : parameter_part {};
/// The same, prepared for a matmul.
struct matrix_part : parameter_part {};

/// Consecutive positions of the members' text. They never wrap round the end of an operand's ring.
struct position_range {
  std::size_t first = 0;
  std::size_t count = 1;

  [[nodiscard]] EGG_INLINE std::size_t end() const { return first + count; }
};

/// Becomes the `position_range` of the call.
struct current_positions {};

/// Becomes a pointer to this many bytes for each member.
struct scratch_bytes {
  std::size_t size;
};

/// Becomes `loss_sums`.
struct member_losses {
  std::size_t slices;
};

using const_rows = matrix_view<const std::int8_t>;
using byte_rows = matrix_view<std::int8_t>;
using word_rows = matrix_view<const std::int16_t>;

/// A row for each member at one position, or for each position of a block's only member. It
/// converts to the view that a kernel asks for.
struct any_rows {
  void* data;
  std::size_t rows;
  std::size_t cols;
  bool is_wide;

  template <class T>
  operator matrix_view<T>() const {
    return {static_cast<T*>(data), rows, cols};
  }
};

/// One position, as `plane_offset` lays it out. int8 values take 16 bits there too.
struct lane_values {
  std::int16_t* data;
  std::size_t features;
  bool is_wide;
};

struct row_weights {
  const_rows values;
  const std::int8_t* packed;  ///< null for a table
  const perturbation* noise;  ///< null for unperturbed members
};

struct loss_sums {
  slice_terms* terms;  ///< `slices` for each row
  std::size_t slices;
  std::int64_t* losses;  ///< one for each member
  std::size_t members;
};

/// The base of operations on floats. They must be compiled with -ffp-contract=off, so they are only
/// in the tables of egg::portable.
struct on_floats {};

/// Looked up once. A kernel's signature is the same for every instruction set.
template <class Op, is_dispatched Arch>
auto dispatched_kernel() {
  using kernel = decltype(&Op::template run<arch::scalar>);
  static const auto found = reinterpret_cast<kernel>(Arch::find_kernel(Op::name));
  return found;
}

/// What a public function calls. A dispatched tag looks the kernel up, and ignores static sizes.
template <class Op, class Arch, std::size_t... Sizes, class... Arguments>
EGG_INLINE auto run_kernel(const Arguments&... arguments) {
  if constexpr (is_dispatched<Arch>) {
    return dispatched_kernel<Op, Arch>()(arguments...);
  } else {
    return Op::template run<Arch, Sizes...>(arguments...);
  }
}

}  // namespace egg::detail::inline EGG_TARGET
