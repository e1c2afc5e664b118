// Operations that treat each element alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "egg/arch/formulas.hpp"
#include "egg/arch/lanes.hpp"
#include "egg/core/extent.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Sets out[k] to `on_lanes` of the inputs at k, or where there are no lanes to `on_scalars`.
template <class Arch, std::size_t Cols, class OnScalars, class OnLanes, class... Inputs>
void map_row(std::int8_t* out, extent<Cols> cols, OnScalars on_scalars, OnLanes on_lanes,
             const Inputs*... inputs) {
  if constexpr (is_scalar<Arch>) {
    for (std::size_t k = 0; k < cols.size(); ++k) out[k] = on_scalars(inputs[k]...);
  } else {
    for_each_vector<Arch>(cols.size(), [&](std::size_t k, std::size_t count) EGG_INLINE_LAMBDA {
      store_first<Arch>(out + k, count, on_lanes(load_first<Arch>(inputs + k, count)...));
    });
  }
}

/// The operation of a `Rule`, which has a `name`, a count of `inputs`, and its formula twice: as
/// `scalar` on ints, and as `lanes<Arch>` on vectors of int16. Inputs and results are int8.
template <class Rule, class = std::make_index_sequence<Rule::inputs>>
struct elementwise_op;

template <class Rule, std::size_t... Index>
struct elementwise_op<Rule, std::index_sequence<Index...>> {
  static constexpr const char* name = Rule::name;
  static constexpr bool is_elementwise = true;

  activations out;
  activations in[Rule::inputs];

  bool operator==(const elementwise_op&) const = default;
  static void operands(auto& op, auto&& visit) { visit(op.out, op.in[Index]...); }
  [[nodiscard]] activations overwritable() const { return in[0]; }

  template <class T, std::size_t>
  using each = T;

  /// An input of one row is shared by all rows.
  template <class Arch, std::size_t N = dynamic>
  EGG_KERNEL static void run(const byte_rows& y, const each<const_rows, Index>&... x) {
    for (std::size_t row = 0; row < y.rows(); ++row) {
      map_row<Arch>(
          y.row(row), extent<N>(y.cols()), [](auto... values) { return Rule::scalar(values...); },
          []<class A = Arch>(auto... values) { return Rule::template lanes<A>(values...); },
          shared_or_own_row(x, row)...);
    }
  }

  template <class Arch>
  EGG_KERNEL static void run_lanes(lane_values y, each<lane_values, Index>... x) {
    const std::size_t size = plane_offset<Arch>(pair_signs, y.features);
#pragma GCC unroll 4
    for (std::size_t at = 0; at < size; at += Arch::lanes) {
      store<Arch>(y.data + at, Rule::template lanes<Arch>(load<Arch>(x.data + at)...));
    }
  }

  static void self_test(auto& t) {
    t.run(elementwise_op{t.output(t.broad), {each<activations, Index>(t.input(t.broad))...}});
  }
};

}  // namespace egg::detail::inline EGG_TARGET
