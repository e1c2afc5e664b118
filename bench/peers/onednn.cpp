#include <dnnl.hpp>
#include <memory>
#include <numeric>
#include <unordered_map>
#include <vector>

#include "bench/peers/peers.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace egg::bench {
namespace {

struct dimensions {
  explicit dimensions(shape size)
      : m(static_cast<dnnl_dim_t>(size.m)),
        n(static_cast<dnnl_dim_t>(size.n)),
        k(static_cast<dnnl_dim_t>(size.k)) {}

  dnnl_dim_t m;
  dnnl_dim_t n;
  dnnl_dim_t k;
};

/// Its fastest kernels take unsigned activations. They are given x + 128 and the sums that undo
/// that, both ready made.
struct unsigned_inputs {
  explicit unsigned_inputs(operands& in) : x(plus_128(in.x)) {
    for (std::size_t n = 0; n < in.size.n; ++n) {
      offsets.push_back(-128 * std::accumulate(in.w.view().row(n), in.w.view().row(n + 1), 0));
    }
  }

  detail::aligned_buffer<std::uint8_t> x;
  detail::aligned_buffer<std::int32_t> offsets;
};

using dnnl::memory;
using type = memory::data_type;
using layout = memory::format_tag;

/// With its weights packed beforehand. `bias` may be empty. `arguments` are those of `attributes`.
std::function<void()> packed_matmul(const memory& x, memory w, const memory& bias, const memory& y,
                                    const memory::desc& any_weights, int threads,
                                    const dnnl::primitive_attr& attributes = {},
                                    std::unordered_map<int, memory> arguments = {}) {
  use_onednn_threads(threads);
  const dnnl::engine cpu = x.get_engine();
  dnnl::stream queue(cpu);
  const memory::desc bias_shape = bias ? bias.get_desc() : memory::desc();
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc plan(cpu, x.get_desc(), any_weights, bias_shape, y.get_desc(),
                                          attributes);
#else
  const dnnl::matmul::primitive_desc plan({x.get_desc(), any_weights, bias_shape, y.get_desc()},
                                          attributes, cpu);
#endif
  memory packed(plan.weights_desc(), cpu);
  dnnl::reorder(w, packed).execute(queue, w, packed);
  queue.wait();
  arguments.insert({{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DST, y}});
  if (bias) arguments.emplace(DNNL_ARG_BIAS, bias);
  return [cpu, queue, arguments, threads, product = dnnl::matmul(plan)]() mutable {
    use_onednn_threads(threads);
    product.execute(queue, arguments);
    queue.wait();
  };
}

#if DNNL_VERSION_MAJOR >= 3
/// A row that oneDNN owns, whose value at n is `value_at(n)`.
template <class Values>
memory row_of(const dnnl::engine& cpu, const memory::desc& kind, const Values& value_at) {
  using value = decltype(value_at(0));
  memory row(kind, cpu);
  for (std::size_t n = 0; n < kind.get_size() / sizeof(value); ++n) {
    static_cast<value*>(row.get_data_handle())[n] = value_at(n);
  }
  return row;
}

/// The zero point of x is folded into the bias beforehand. As an attribute it costs up to a quarter
/// of the speed on few rows.
std::function<void()> bind_layer(quantized_layer& layer, layer_output output, int threads) {
  const dimensions size(layer.size);
  const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  const memory x({{size.m, size.k}, type::u8, layout::ab}, cpu, layer.x.values.data());
  const memory w({{size.k, size.n}, type::s8, layout::ba}, cpu, layer.w.values.data());
  const memory::desc any_weights({size.k, size.n}, type::s8, layout::any);
  const auto offset = [&](std::size_t n) -> std::int32_t {
    return -layer.x_zero_point *
           std::accumulate(layer.w.view().row(n), layer.w.view().row(n + 1), 0);
  };
  if (output == layer_output::sums) {
    const memory bias = layer.x_zero_point == 0
                            ? memory()
                            : row_of(cpu, {{1, size.n}, type::s32, layout::ab}, offset);
    const memory y({{size.m, size.n}, type::s32, layout::ab}, cpu, layer.sums.values.data());
    return packed_matmul(x, w, bias, y, any_weights, threads);
  }

  dnnl::primitive_attr attributes;
  std::unordered_map<int, memory> arguments;
  const auto set_scales = [&](int operand, int mask, dnnl_dim_t count, float* values) {
    attributes.set_scales_mask(operand, mask);
    arguments[DNNL_ARG_ATTR_SCALES | operand] = {{{count}, type::f32, layout::a}, cpu, values};
  };
  set_scales(DNNL_ARG_SRC, 0, 1, &layer.x_scale);
  set_scales(DNNL_ARG_WEIGHTS, 1 << 1, size.n, layer.w_scales.data());
  set_scales(DNNL_ARG_DST, 0, 1, &layer.y_scale);
  attributes.set_zero_points_mask(DNNL_ARG_DST, 0);
  arguments[DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_DST] =
      row_of(cpu, {{1}, type::s32, layout::a},
             [&](std::size_t /*n*/) -> std::int32_t { return layer.y_zero_point; });
  // It adds the bias after the scales, so its bias is in real units.
  const memory bias = row_of(cpu, {{1, size.n}, type::f32, layout::ab}, [&](std::size_t n) {
    return static_cast<float>(layer.bias[n] + offset(n)) * layer.x_scale * layer.w_scales[n];
  });
  const memory y({{size.m, size.n}, type::u8, layout::ab}, cpu, layer.bytes.values.data());
  return packed_matmul(x, w, bias, y, any_weights, threads, attributes, arguments);
}
#endif

}  // namespace

/// The fused one has a name of its own, so that its rounding does not count against the sums.
std::vector<layer_peer> onednn_layers([[maybe_unused]] layer_output output) {
#if DNNL_VERSION_MAJOR >= 3
  return {{output == layer_output::sums ? "onednn-matmul" : "onednn-fused", bind_layer}};
#else
  return {};
#endif
}

/// It cannot keep packed weights, but packs them a little faster when they are K × N.
std::function<void()> bind_onednn_gemm(operands& in, int threads) {
  detail::aligned_buffer<std::int8_t> w(in.w.values.size());
  for (std::size_t i = 0; i < w.size(); ++i) w[i] = in.w.view()(i % in.size.n, i / in.size.n);
  return [&in, w, given = unsigned_inputs(in), threads, size = dimensions(in.size)] {
    use_onednn_threads(threads);
    dnnl::error::wrap_c_api(dnnl_gemm_u8s8s32('N', 'N', 'R', size.m, size.n, size.k, 1,
                                              given.x.data(), size.k, 0, w.data(), size.n, 0, 0,
                                              in.sums.values.data(), size.n, given.offsets.data()),
                            "oneDNN's gemm failed");
  };
}

std::function<void()> bind_onednn_matmul(operands& in, int threads) {
  const dimensions size(in.size);
  const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  const auto given = std::make_shared<unsigned_inputs>(in);
  const memory x({{size.m, size.k}, type::u8, layout::ab}, cpu, given->x.data());
  const memory bias({{1, size.n}, type::s32, layout::ab}, cpu, given->offsets.data());
  const memory w({{size.k, size.n}, type::s8, layout::ba}, cpu, in.w.values.data());
  const memory y({{size.m, size.n}, type::s32, layout::ab}, cpu, in.sums.values.data());
  return [given, run = packed_matmul(x, w, bias, y, {{size.k, size.n}, type::s8, layout::any},
                                     threads)] { run(); };
}

std::function<void()> bind_onednn_floats(matrix<float>& x, matrix<float>& w, matrix<float>& y,
                                         int threads) {
  const dimensions size({x.rows, w.rows, x.cols});
  const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return packed_matmul({{{size.m, size.k}, type::f32, layout::ab}, cpu, x.values.data()},
                       {{{size.k, size.n}, type::f32, layout::ba}, cpu, w.values.data()}, {},
                       {{{size.m, size.n}, type::f32, layout::ab}, cpu, y.values.data()},
                       {{size.k, size.n}, type::f32, layout::any}, threads);
}

void use_onednn_threads([[maybe_unused]] int threads) {
#ifdef _OPENMP
  omp_set_num_threads(threads);
#endif
}

void limit_onednn(const std::string& backend) {
  using dnnl::cpu_isa;
  const std::pair<const char*, cpu_isa> limits[] = {{"sse4", cpu_isa::sse41},
                                                    {"avx2", cpu_isa::avx2},
                                                    {"avx512", cpu_isa::avx512_core},
                                                    {"avx-vnni", cpu_isa::avx2_vnni},
                                                    {"avx512-vnni", cpu_isa::avx512_core_vnni}};
  for (const auto& [name, limit] : limits) {
    if (backend == name && dnnl::set_max_cpu_isa(limit) != dnnl::status::success) {
      throw error("this oneDNN cannot be kept to " + backend);
    }
  }
}

std::string onednn_version() {
  return std::to_string(dnnl_version()->major) + "." + std::to_string(dnnl_version()->minor);
}

}  // namespace egg::bench
