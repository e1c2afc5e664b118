// The kernels that users call on their own device memory, against the reference.

#include "gpu/host/direct.hpp"

#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "support/backends.hpp"
#include "support/gpus.hpp"
#include "support/random_data.hpp"
#include "tests/gpu/executor/machine.hpp"

namespace egg::test::gpu_direct {
namespace {

using scalar = arch::scalar;

/// A matrix on the host, and a copy on the device whose rows are further apart.
template <class T>
struct twin {
  twin(detail::gpu::runtime& owner, std::size_t rows, std::size_t cols, std::vector<T> given,
       std::size_t gap)
      : stream(&owner), values(std::move(given)), host(values.data(), rows, cols) {
    const std::size_t stride = gap == 0 ? cols : detail::round_up(cols, gap) + gap;
    device = {static_cast<T*>(owner.allocate(((rows - 1) * stride + cols) * sizeof(T))), rows, cols,
              stride};
    for (std::size_t i = 0; i < rows; ++i)
      owner.upload(device.row(i), host.row(i), cols * sizeof(T));
  }
  twin(const twin&) = delete;
  ~twin() { stream->release(device.data()); }

  [[nodiscard]] bool agrees() const {
    std::vector<T> got(values.size());
    for (std::size_t i = 0; i < host.rows(); ++i) {
      stream->download(&got[i * host.cols()], device.row(i), host.cols() * sizeof(T));
    }
    return got == values;
  }

  detail::gpu::runtime* stream;
  std::vector<T> values;
  matrix_view<T> host;
  matrix_view<T> device;
};

struct bench_top {
  bench_top(const gpu_case& gpu, std::uint64_t seed)
      : random(seed),
        shared(std::make_shared<detail::gpu::direct_stream>(
            detail::gpu::direct_stream{gpu.toolkit->open(0), gpu.atom})),
        stream(shared) {}

  /// Any value of the type, or with `shift` smaller ones.
  template <class T = std::int8_t>
  twin<T> matrix(std::size_t rows, std::size_t cols, int shift = 0, std::size_t gap = 16) {
    std::vector<T> values(rows * cols);
    for (T& value : values) value = static_cast<T>(static_cast<T>(random.bits()) >> shift);
    return {*shared->stream, rows, cols, values, gap};
  }

  random_source random;
  std::shared_ptr<detail::gpu::direct_stream> shared;
  gpu_stream stream;
};

template <class T>
std::span<T> first_row(matrix_view<T> view) {
  return {view.data(), view.cols()};
}

void check_gemm(bench_top& on, std::size_t m, std::size_t n, std::size_t k) {
  const auto x = on.matrix(m, k);
  const auto w = on.matrix(n, k);
  const packed_weights<dynamic, dynamic, scalar> packed(w.host);
  const auto y = on.matrix<std::int32_t>(m, n);
  gemm(x.host, packed, y.host);
  on.stream.gemm(x.device, w.device, y.device);
  CHECK(y.agrees());

  const auto rank = on.random.one_of<std::size_t>({1, 1, 3});
  const auto a = on.matrix(m, rank * n);
  const auto b = on.matrix(m, rank * k);
  perturbation noise{a.host, b.host, rank, on.random.one_of({1, 1024}), on.random.between(0, 12)};
  const auto out = on.matrix(m, n);
  const auto bias = on.matrix<std::int32_t>(1, n, on.random.one_of({0, 14}));
  requantize rule{out.host, 12, first_row(bias.host),
                  on.random.one_of({activation::clip, activation::relu, activation::gelu}),
                  on.random.one_of({20'000, 32'768})};
  gemm(x.host, perturbed(packed, noise), y.host);
  gemm(x.host, perturbed(packed, noise), rule);
  noise.a = a.device;
  noise.b = b.device;
  rule.out = out.device;
  rule.bias = first_row(bias.device);
  on.stream.gemm(x.device, w.device, {noise}, y.device);
  on.stream.gemm(x.device, w.device, {noise}, rule);
  CHECK(y.agrees());
  CHECK(out.agrees());
}

/// One row of noise serves both members of an antithetic pair.
void check_paired_gemm(bench_top& on, std::size_t m, std::size_t n, std::size_t k) {
  const auto x = on.matrix(m, k, 1);
  const auto w = on.matrix(n, k);
  const auto a = on.matrix(detail::ceil_div(m, 2), n, 1);
  const auto b = on.matrix(detail::ceil_div(m, 2), k);
  std::vector<std::int8_t> own_a(m * n);
  std::vector<std::int8_t> own_b(m * k);
  for (std::size_t i = 0; i < m * n; ++i)
    own_a[i] = static_cast<std::int8_t>(a.host(i / n / 2, i % n) * (i / n % 2 == 0 ? 1 : -1));
  for (std::size_t i = 0; i < m * k; ++i) own_b[i] = b.host(i / k / 2, i % k);
  const packed_weights<dynamic, dynamic, scalar> packed(w.host);
  // The second multiplier makes some rows' terms too large for 32 bits.
  for (const auto& [multiplier, shift] : {std::pair(1, 8), std::pair(1024, 18)}) {
    const auto out = on.matrix(m, n);
    requantize rule{out.host, 10, {}, on.random.one_of({activation::clip, activation::relu})};
    gemm(x.host,
         perturbed(packed, {{own_a.data(), m, n}, {own_b.data(), m, k}, 1, multiplier, shift}),
         rule);
    rule.out = out.device;
    on.stream.gemm(x.device, w.device, {{a.device, b.device, 1, multiplier, shift}, true}, rule);
    CHECK(out.agrees());
  }
}

TEST_SUITE_BEGIN("gpu");

TEST_CASE("gemm on device memory is exact at every edge of a tile") {
  std::uint64_t seed = 0;
  for (const gpu_case& gpu : all_gpus()) {
    INFO(gpu.name);
    bench_top on(gpu, ++seed);
    check_gemm(on, 1, 16, 16);
    check_gemm(on, 131, 144, 48);
    check_gemm(on, 37, 80, 528);
    check_paired_gemm(on, 131, 80, 48);
  }
}

TEST_CASE("the row kernels on device memory match the reference") {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const gpu_case gpu = all_gpus()[seed % all_gpus().size()];
    INFO(gpu.name, ", seed ", seed);
    bench_top on(gpu, seed);
    const std::size_t rows = 1 + on.random.below(40);
    const auto cols = on.random.one_of<std::size_t>({48, 240, 1200});
    const auto x = on.matrix(rows, cols);
    const auto gain = on.matrix(seed % 2 == 0 ? 1 : rows, cols, 2);
    const auto bias = on.matrix(1, cols, 2);
    layernorm<scalar>(x.host, gain.host, bias.host, x.host);
    on.stream.layernorm(x.device, gain.device, bias.device, x.device);
    CHECK(x.agrees());

    const auto wide = on.matrix<std::int16_t>(rows, cols, on.random.one_of({0, 7}));
    rescale<scalar>(wide.host, x.host, 100);
    on.stream.rescale(wide.device, x.device, 100);
    CHECK(x.agrees());

    const rope_table table(24, rows);
    const twin<std::int16_t> angles(*on.shared->stream, rows, 24,
                                    {table.at(0).data(), table.at(0).data() + rows * 24}, 0);
    rope<scalar>(x.host, table);
    on.stream.rope(x.device, angles.device);
    CHECK(x.agrees());

    const std::size_t classes = cols - on.random.below(20);
    const twin<std::uint32_t> targets(*on.shared->stream, 1, rows, on.random.indices(rows, classes),
                                      0);
    const auto losses = on.matrix<std::int32_t>(1, rows);
    cross_entropy<scalar>(wide.host.block(0, 0, rows, classes), first_row(targets.host),
                          first_row(losses.host));
    on.stream.cross_entropy(wide.device.block(0, 0, rows, classes), first_row(targets.device),
                            first_row(losses.device));
    CHECK(losses.agrees());
  }
}

TEST_CASE("a population's noise, made on device memory, perturbs as the host's does") {
  std::uint64_t seed = 0;
  for (const noise_kind kind : {noise_kind::sign, noise_kind::uniform, noise_kind::gaussian}) {
    bench_top on(all_gpus().front(), ++seed);
    constexpr std::size_t pairs = 5;
    constexpr std::size_t width = 48;
    const std::size_t rank = seed;
    optimizer search({.population = 20, .rank = rank, .noise = kind}, reference_backend());
    const parameter_id square = search.add({.rows = width, .cols = width});
    const parameter_id vector = search.add({.kind = parameter_kind::vector, .cols = width});
    const population members = search.ask();
    const auto a = on.matrix(pairs, rank * width);
    const auto b = on.matrix(pairs, rank * width);
    const auto w = on.matrix(width, width, 2);
    const auto x = on.matrix(2 * pairs, width);

    const noise_slice of_vector = members.noise(vector, 6, 2 * pairs);
    perturb_vector<scalar>(w.host.block(0, 0, 1, width), of_vector.view(), x.host);
    on.stream.perturb_vector(w.device.block(0, 0, 1, width),
                             on.stream.noise(members, vector, 6, a.device, b.device), x.device);
    CHECK(x.agrees());

    const noise_slice of_square = members.noise(square, 6, 2 * pairs);
    const gpu_perturbation noise = on.stream.noise(members, square, 6, a.device, b.device);
    const twin<std::uint32_t> tokens(*on.shared->stream, 1, 2 * pairs,
                                     on.random.indices(2 * pairs, width), 0);
    embed<scalar>(w.host, first_row(tokens.host), of_square.view(), x.host);
    on.stream.embed(w.device, first_row(tokens.device), noise, x.device);
    CHECK(x.agrees());

    const auto state = on.matrix(2 * pairs, width, 1, 0);
    const auto bias = on.matrix(2 * pairs, width, 2);
    const auto workspace = on.matrix(1, 2 * pairs * 3 * width);
    const packed_weights<dynamic, dynamic, scalar> packed(w.host);
    const perturbed host(packed, of_square.view());
    gru_step(x.host,
             gru_cell<std::remove_const_t<decltype(host)>>{host, host, host, host, bias.host,
                                                           bias.host.block(1, 0, 1, width)},
             state.host, {workspace.host.data(), 2 * pairs, 3 * width});
    const gpu_weights device{w.device, noise};
    on.stream.gru_step(
        x.device, {device, device, device, device, bias.device, bias.device.block(1, 0, 1, width)},
        state.device, std::as_writable_bytes(first_row(workspace.device)));
    CHECK(state.agrees());
  }
}

TEST_CASE("attention on device memory matches the reference") {
  std::uint64_t seed = 0;
  for (const std::size_t size : {8U, 16U, 24U, 48U, 64U, 128U}) {
    CAPTURE(size);
    bench_top on(all_gpus().front(), ++seed);
    const attention_options options{.heads = 2, .sequences = 3, .length = 5 + on.random.below(30)};
    const auto queries = on.random.one_of<std::size_t>({1, 4, options.length});
    const auto q = on.matrix(3 * queries, 2 * size, on.random.one_of({0, 2}));
    const auto k = on.matrix(3 * 35, 2 * size, 2);
    const auto v = on.matrix(3 * 35, 2 * size);
    const auto out = on.matrix(3 * queries, 2 * size);
    const auto workspace = on.matrix(1, gpu_stream::attention_bytes(k.device, options));
    attention<scalar>(q.host, k.host, v.host, out.host, options);
    on.stream.attention(q.device, k.device, v.device, out.device,
                        std::as_writable_bytes(first_row(workspace.device)), options);
    CHECK(out.agrees());
  }
}

TEST_CASE("rows that a GPU cannot take are refused") {
  bench_top on(all_gpus().front(), 0);
  const auto x = on.matrix(16, 48);
  const auto y = on.matrix<std::int32_t>(16, 16);
  const auto refusal = [&](std::size_t first, std::size_t cols) {
    return error_from([&] {
      on.stream.gemm(x.device.block(0, first, 16, cols), x.device.block(0, 0, 16, cols), y.device);
    });
  };
  CHECK(refusal(16, 32).empty());
  CHECK(mentions(refusal(1, 32), "gemm: x: on a GPU, rows must start at multiples of 16"));
  CHECK(mentions(refusal(0, 40), "multiple of 16 values"));
  const auto attending = [&](matrix_view<std::int8_t> out) {
    return error_from([&] { on.stream.attention(x.device, x.device, x.device, out, {}); });
  };
  CHECK(mentions(attending(on.matrix(16, 48).device), "workspace"));
  CHECK(mentions(attending(x.device), "overlaps k"));
}

TEST_CASE("the executor shows a missing barrier, and threads that diverge") {
  namespace gpu = detail::gpu;
  const auto mismatches = [](bool has_barrier) {
    int found = 0;
    gpu::prepare_group(0, 32, fibres::threads, false);
    fibres::run_group(
        [&] {
          gpu::shared_memory()[gpu::thread_index()] = 1;
          if (has_barrier) gpu::barrier();
          found += gpu::shared_memory()[fibres::threads - 1 - gpu::thread_index()] == 1 ? 0 : 1;
        },
        false);
    return found;
  };
  CHECK(mismatches(false) == 128);
  CHECK(mentions(error_from([] {
                   fibres::run_group(
                       [] {
                         if (gpu::thread_index() != 3) gpu::shuffle_xor(0, 1);
                       },
                       false);
                 }),
                 "never come"));
  CHECK(mismatches(true) == 0);
}

TEST_SUITE_END();

}  // namespace
}  // namespace egg::test::gpu_direct
