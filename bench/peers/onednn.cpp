#include <dnnl.hpp>
#include <memory>
#include <numeric>

#include "bench/peers/peers.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace egg::bench {
namespace {

void use_threads([[maybe_unused]] int threads) {
#ifdef _OPENMP
  omp_set_num_threads(threads);
#endif
}

struct dimensions {
  explicit dimensions(shape size)
      : m(static_cast<dnnl_dim_t>(size.m)),
        n(static_cast<dnnl_dim_t>(size.n)),
        k(static_cast<dnnl_dim_t>(size.k)) {}

  dnnl_dim_t m;
  dnnl_dim_t n;
  dnnl_dim_t k;
};

}  // namespace

/// Its fastest kernel takes unsigned activations. It is given x + 128 and the sums that undo that,
/// both ready made.
std::function<void()> bind_onednn_gemm(operands& in, int threads) {
  detail::aligned_buffer<std::uint8_t> x(in.x.values.begin(), in.x.values.end());
  for (std::uint8_t& value : x) value ^= 0x80U;
  std::vector<std::int32_t> offsets(in.size.n);
  for (std::size_t n = 0; n < in.size.n; ++n) {
    offsets[n] = -128 * std::accumulate(in.w.view().row(n), in.w.view().row(n + 1), 0);
  }
  return [&in, x, offsets, threads, size = dimensions(in.size)] {
    use_threads(threads);
    dnnl::error::wrap_c_api(dnnl_gemm_u8s8s32('N', 'T', 'R', size.m, size.n, size.k, 1, x.data(),
                                              size.k, 0, in.w.values.data(), size.k, 0, 0,
                                              in.sums.values.data(), size.n, offsets.data()),
                            "oneDNN's gemm failed");
  };
}

std::function<void()> bind_onednn_matmul(operands& in, int threads) {
  using dnnl::memory;
  using type = memory::data_type;
  using layout = memory::format_tag;
  use_threads(threads);
  const dimensions size(in.size);
  const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  dnnl::stream queue(cpu);
  const memory x({{size.m, size.k}, type::s8, layout::ab}, cpu, in.x.values.data());
  memory w({{size.k, size.n}, type::s8, layout::ba}, cpu, in.w.values.data());
  const memory y({{size.m, size.n}, type::s32, layout::ab}, cpu, in.sums.values.data());
  const memory::desc any_weights({size.k, size.n}, type::s8, layout::any);
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc plan(cpu, x.get_desc(), any_weights, y.get_desc());
#else
  const dnnl::matmul::primitive_desc plan({x.get_desc(), any_weights, y.get_desc()}, cpu);
#endif
  memory packed(plan.weights_desc(), cpu);
  dnnl::reorder(w, packed).execute(queue, w, packed);
  queue.wait();
  const std::unordered_map<int, memory> arguments = {
      {DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DST, y}};
  return [cpu, queue, arguments, threads, product = dnnl::matmul(plan)]() mutable {
    use_threads(threads);
    product.execute(queue, arguments);
    queue.wait();
  };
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
