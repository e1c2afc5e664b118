// The kernels. egg/_kernels.py has checked the shapes, and made each result's array.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>

#include <cstdint>
#include <optional>
#include <span>

#include "egg/nn.hpp"
#include "python/src/array.hpp"
#include "python/src/bindings.hpp"

namespace egg::python {
namespace {

using namespace nb::literals;

/// The values of an array with one axis, or none for None.
template <class T>
class optional_values {
 public:
  optional_values(nb::handle given, const char* name) {
    if (!given.is_none()) values = held_.emplace(given, name).template values<const T>();
  }

  std::span<const T> values;

 private:
  std::optional<array> held_;
};

/// An operand's scales and zero points, from a tuple of the two. Each is one of Python's numbers,
/// or NumPy's number or vector of a type that C++ takes as it is.
class meaning {
 public:
  explicit meaning(const nb::tuple& both) {
    const nb::handle given_scale = both[0];
    const nb::handle given_zero = both[1];
    scale = PyFloat_Check(given_scale.ptr())
                ? scales(nb::cast<float>(given_scale))
                : scales(scales_.emplace(given_scale, "a scale").values<const float>());
    if (std::int32_t value = 0; PyLong_Check(given_zero.ptr()) && nb::try_cast(given_zero, value)) {
      zero = value;
    } else if (zeros_.emplace(given_zero, "a zero point").holds<std::int8_t>()) {
      zero = zeros_->values<const std::int8_t>();
    } else if (zeros_->holds<std::uint8_t>()) {
      zero = zeros_->values<const std::uint8_t>();
    } else {
      zero = zeros_->values<const std::int32_t>();
    }
  }

  template <class T>
  [[nodiscard]] quantized<T> of(matrix_view<T> view) const {
    return {view, scale, zero};
  }

  scales scale;
  zero_points zero;

 private:
  std::optional<array> scales_;
  std::optional<array> zeros_;
};

weight_layout layout_of(bool is_transposed) {
  return is_transposed ? weight_layout::n_by_k : weight_layout::k_by_n;
}

/// Scales and zero points come with each product, as in ONNX.
struct packed_bytes {
  packed_bytes(nb::handle given, bool is_transposed) {
    array b(given, "b");
    is_signed = b.holds<std::int8_t>();
    with_byte_rows(b, [&](auto view) {
      const nb::gil_scoped_release others_may_run;
      weights.assign(view, {.layout = layout_of(is_transposed)});
    });
  }

  template <class X, class Y>
  void multiply(const X& x, const weight_options& how, Y y, const gemm_options& options) const {
    (is_signed ? detail::require_valid<std::int8_t>
               : detail::require_valid<std::uint8_t>)("b", how.scale, how.zero_point,
                                                      weights.rows(), false);
    detail::weight_channels channels;
    channels.assign(how.scale, how.zero_point, weights.rows(), is_signed ? 0 : -128);
    detail::checked_gemm<false>(x, weights, channels, nullptr, y, options);
  }

  packed_weights<> weights{matrix_view<const std::int8_t>()};
  bool is_signed;
};

/// `count` products, or with packed weights one. y holds int32, or bytes that `y_meaning`
/// describes.
void product(nb::handle a, const nb::tuple& a_meaning, nb::handle b, const nb::tuple& b_meaning,
             bool is_transposed, std::size_t count, nb::handle y, const nb::tuple& y_meaning,
             nb::handle bias, bool has_relu, int threads) {
  array left(a, "a");
  array result(y, "out");
  const meaning of_a(a_meaning);
  const meaning of_b(b_meaning);
  const meaning of_y(y_meaning);
  const optional_values<std::int32_t> added(bias, "bias");
  detail::require(bias.is_none() || added.values.size() == result.extent(result.dimensions() - 1),
                  "the bias needs one value for each column");
  const weight_options how{of_b.scale, of_b.zero, layout_of(is_transposed)};
  const gemm_options options{.bias = added.values,
                             .function = has_relu ? nonlinearity::relu : nonlinearity::none,
                             .threads = threads};
  const auto multiply = [&](const auto& x, const auto& out) {
    if (nb::isinstance<packed_bytes>(b)) {
      const auto& packed = nb::cast<const packed_bytes&>(b);
      const nb::gil_scoped_release others_may_run;
      return packed.multiply(x, how, out, options);
    }
    array right(b, "b");
    with_byte_rows(right, [&](auto weights) {
      const nb::gil_scoped_release others_may_run;
      batched_gemm(count, x, weights, how, out, options);
    });
  };
  with_byte_rows(left, [&](auto x) {
    if (result.holds<std::int8_t>())
      return multiply(of_a.of(x), of_y.of(result.rows<std::int8_t>()));
    if (result.holds<std::uint8_t>())
      return multiply(of_a.of(x), of_y.of(result.rows<std::uint8_t>()));
    multiply(of_a.of(x), result.rows<std::int32_t>());
  });
}

void make_scaled(scaled_weights<>* self, nb::handle given) {
  array weight(given, "weight");
  const matrix_view<const float> view = weight.rows<const float>();
  const nb::gil_scoped_release others_may_run;
  new (self) scaled_weights<>(view);
}

void float_linear(const scaled_weights<>& weights, nb::handle x, nb::handle bias, nb::handle y,
                  int threads) {
  array in(x, "x");
  array out(y, "out");
  const optional_values<float> added(bias, "bias");
  const matrix_view<const float> from = in.rows<const float>();
  const matrix_view<float> to = out.rows<float>();
  const nb::gil_scoped_release others_may_run;
  linear(from, weights, to, {added.values, threads});
}

void norm(nb::handle x, nb::handle gain, nb::handle bias, nb::handle y, float eps, bool centres) {
  array in(x, "x");
  array out(y, "out");
  const optional_values<float> factors(gain, "gain");
  const optional_values<float> added(bias, "bias");
  const matrix_view<const float> from = in.rows<const float>();
  const matrix_view<float> to = out.rows<float>();
  const nb::gil_scoped_release others_may_run;
  centres ? layer_norm(from, factors.values, added.values, to, eps)
          : rms_norm(from, factors.values, to, eps);
}

void attend(nb::handle q, nb::handle k, nb::handle v, nb::handle mask, nb::handle y, bool causal,
            std::optional<std::size_t> first_position, std::optional<float> scale, int threads) {
  array queries(q, "q");
  array keys(k, "k");
  array values(v, "v");
  array out(y, "out");
  std::optional<array> hidden;
  dot_product_options options{
      .causal = causal, .first_position = first_position, .scale = scale, .threads = threads};
  if (!mask.is_none()) {
    if (hidden.emplace(mask, "mask").holds<bool>()) {
      options.mask = hidden->heads<const bool>();
    } else {
      if (!hidden->holds<float>()) hidden->refuse_type("bool or float32");
      options.bias = hidden->heads<const float>();
    }
  }
  const heads_view<const float> in[] = {queries.heads<const float>(), keys.heads<const float>(),
                                        values.heads<const float>()};
  const heads_view<float> to = out.heads<float>();
  const nb::gil_scoped_release others_may_run;
  scaled_dot_product_attention(in[0], in[1], in[2], to, options);
}

}  // namespace

void bind_kernels(nb::module_& module) {
  nb::class_<packed_bytes>(module, "PackedBytes").def(nb::init<nb::handle, bool>());
  nb::class_<scaled_weights<>>(module, "ScaledWeights")
      .def("__init__", &make_scaled)
      .def("linear", &float_linear, "x"_a, "bias"_a.none(), "y"_a, "threads"_a);
  module.def("product", &product, "a"_a, "a_meaning"_a, "b"_a, "b_meaning"_a, "is_transposed"_a,
             "count"_a, "y"_a, "y_meaning"_a, "bias"_a.none(), "has_relu"_a, "threads"_a);
  module.def("norm", &norm, "x"_a, "gain"_a.none(), "bias"_a.none(), "y"_a, "eps"_a, "centres"_a);
  module.def("attention", &attend, "q"_a, "k"_a, "v"_a, "mask"_a.none(), "y"_a, "causal"_a,
             "first_position"_a.none(), "scale"_a.none(), "threads"_a);
}

}  // namespace egg::python
