// A case for each public kernel. Each compares its result with the reference before it is timed.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "bench/support.hpp"
#include "egg/egg.hpp"

namespace egg::bench {
namespace {

using bytes = matrix<std::int8_t>;

std::size_t size_argument(const benchmark::State& state, std::size_t index) {
  return static_cast<std::size_t>(state.range(index));
}

/// `prepare(architecture, out)` returns the work that fills `out`. A case with multiplies reports
/// their rate, and any other the values that it writes.
template <class Out, class Prepare>
void check_and_time(benchmark::State& state, Out out, double macs, Prepare prepare) {
  Out expected = out;
  prepare(std::type_identity<arch::scalar>{}, expected)();
  auto work = prepare(std::type_identity<arch::native>{}, out);
  work();
  if (out != expected) {
    state.SkipWithError("the result differs from the reference");
  } else if (macs > 0) {
    time_multiplies(state, macs, 1, work);
  } else {
    for ([[maybe_unused]] auto iteration : state) {
      work();
      benchmark::ClobberMemory();
    }
    state.SetItemsProcessed(state.iterations() * state.range(0) * state.range(1));
  }
}

template <class Tag>
using packed_for = packed_weights<dynamic, dynamic, typename Tag::type>;

struct product_inputs {
  explicit product_inputs(const benchmark::State& state)
      : m(size_argument(state, 0)), n(size_argument(state, 1)), k(size_argument(state, 2)) {}

  double macs() const { return static_cast<double>(m * n * k); }

  std::size_t m;
  std::size_t n;
  std::size_t k;
  bytes x = typical(m, k, 1);
  bytes w = typical(n, k, 2);
};

void gemm_int32(benchmark::State& state, int x_deviation, int w_deviation) {
  product_inputs in(state);
  in.x = typical(in.m, in.k, 1, x_deviation);
  in.w = typical(in.n, in.k, 2, w_deviation);
  check_and_time(state, matrix<std::int32_t>(in.m, in.n), in.macs(), [&](auto tag, auto& y) {
    return [&, packed = packed_for<decltype(tag)>(in.w.view())] {
      gemm(in.x.view(), packed, y.view());
    };
  });
}

void gemm_requantize(benchmark::State& state) {
  product_inputs in(state);
  check_and_time(state, bytes(in.m, in.n), in.macs(), [&](auto tag, auto& y) {
    return [&, packed = packed_for<decltype(tag)>(in.w.view())] {
      gemm(in.x.view(), packed, requantize{y.view(), 8});
    };
  });
}

void gemm_perturbed(benchmark::State& state) {
  product_inputs in(state);
  bytes a = typical(in.m, in.n, 3);
  bytes b = typical(in.m, in.k, 4);
  check_and_time(state, bytes(in.m, in.n), in.macs(), [&](auto tag, auto& y) {
    return [&, packed = packed_for<decltype(tag)>(in.w.view())] {
      gemm(in.x.view(), perturbed(packed, {a.view(), b.view(), 1, 1, 8}), requantize{y.view(), 8});
    };
  });
}

/// The paper model's three shapes, and a larger one.
void model_shapes(benchmark::internal::Benchmark* cases) {
  cases->ArgNames({"m", "n", "k"})
      ->Args({1024, 256, 256})
      ->Args({1024, 1024, 256})
      ->Args({1024, 256, 1024})
      ->Args({256, 2048, 512})
      ->Unit(benchmark::kMicrosecond);
}
BENCHMARK_CAPTURE(gemm_int32, typical, 16, 16)->Apply(model_shapes);
BENCHMARK_CAPTURE(gemm_int32, spread, 16, 40)->Apply(model_shapes);
BENCHMARK_CAPTURE(gemm_int32, full_range, 100, 100)->Apply(model_shapes);
BENCHMARK(gemm_requantize)->Apply(model_shapes);
BENCHMARK(gemm_perturbed)->Apply(model_shapes);

struct row_inputs {
  explicit row_inputs(const benchmark::State& state)
      : members(size_argument(state, 0)), width(size_argument(state, 1)) {
    for (std::size_t m = 0; m < members; ++m)
      tokens.push_back(static_cast<std::uint32_t>(m * 7 % width));
  }

  perturbation noise() { return {a.view(), b.view(), 1, 1, 8}; }

  std::size_t members;
  std::size_t width;
  std::vector<std::uint32_t> tokens;
  bytes x = typical(members, width, 1);
  bytes square = typical(width, width, 2);
  bytes vector = typical(1, width, 3);
  bytes a = typical(members, width, 4);
  bytes b = typical(members, width, 5);
};

void gru(benchmark::State& state) {
  row_inputs in(state);
  bytes workspace(in.members, 3 * in.width);
  const auto macs = static_cast<double>(4 * in.members * in.width * in.width);
  check_and_time(state, in.a, macs, [&](auto tag, auto& h) {
    const packed_for<decltype(tag)> w(in.square.view());
    const gru_cell<packed_for<decltype(tag)>> cell{w, w, w, w, in.vector.view(), in.vector.view()};
    return [&, cell] { gru_step(in.x.view(), cell, h.view(), workspace.view()); };
  });
}

void norm(benchmark::State& state) {
  row_inputs in(state);
  check_and_time(state, in.x, 0, [&]<class Tag>(Tag, auto& out) {
    return [&] { layernorm<typename Tag::type>(in.x.view(), in.vector.view(), out.view()); };
  });
}

void relu(benchmark::State& state) {
  check_and_time(state, row_inputs(state).x, 0, [&]<class Tag>(Tag, auto& out) {
    return [&] { activate<typename Tag::type>(out.view(), activation::relu); };
  });
}

void embedding(benchmark::State& state) {
  row_inputs in(state);
  check_and_time(state, in.x, 0, [&]<class Tag>(Tag, auto& out) {
    return [&] { embed<typename Tag::type>(in.square.view(), in.tokens, in.noise(), out.view()); };
  });
}

void vector(benchmark::State& state) {
  row_inputs in(state);
  check_and_time(state, in.x, 0, [&]<class Tag>(Tag, auto& out) {
    return [&] { perturb_vector<typename Tag::type>(in.vector.view(), in.noise(), out.view()); };
  });
}

void loss(benchmark::State& state) {
  row_inputs in(state);
  matrix<std::int16_t> logits = typical<std::int16_t>(in.members, in.width, 6);
  check_and_time(state, matrix<std::int32_t>(1, in.members), 0, [&]<class Tag>(Tag, auto& out) {
    return [&] { cross_entropy<typename Tag::type>(logits.view(), in.tokens, out.values); };
  });
}

void row_shape(benchmark::internal::Benchmark* cases) {
  cases->ArgNames({"members", "width"})->Args({1024, 256})->Unit(benchmark::kMicrosecond);
}
BENCHMARK(gru)->Apply(row_shape);
BENCHMARK(norm)->Apply(row_shape);
BENCHMARK(relu)->Apply(row_shape);
BENCHMARK(embedding)->Apply(row_shape);
BENCHMARK(vector)->Apply(row_shape);
BENCHMARK(loss)->Apply(row_shape);

template <class Tag>
optimizer square_optimizer(const row_inputs& in, optimizer_options options) {
  options.population = in.members;
  optimizer result(options, native_backend<typename Tag::type>().with_threads(1));
  result.add({.rows = in.width, .cols = in.width});
  return result;
}

/// Both factors, for every member.
void noise(benchmark::State& state, noise_kind kind) {
  const row_inputs in(state);
  check_and_time(state, bytes(1, in.width), 0, [&]<class Tag>(Tag, auto& last) {
    return [&, source = square_optimizer<Tag>(in, {.noise = kind})] {
      const noise_block made = source.ask().noise({0}, 0, in.members);
      std::copy_n(made.view().a.row(in.members - 1), in.width, last.values.begin());
    };
  });
}
BENCHMARK_CAPTURE(noise, sign, noise_kind::sign)->Apply(row_shape);
BENCHMARK_CAPTURE(noise, uniform, noise_kind::uniform)->Apply(row_shape);
BENCHMARK_CAPTURE(noise, gaussian, noise_kind::gaussian)->Apply(row_shape);

/// Remaking the noise, the vote product and the update, for one square matrix.
void votes_and_update(benchmark::State& state, update_rule rule) {
  const row_inputs in(state);
  const matrix<std::int64_t> fitness = typical<std::int64_t>(1, in.members, 7);
  const std::size_t macs = in.members / 2 * in.width * in.width;
  check_and_time(state, bytes(1, in.width), static_cast<double>(macs),
                 [&]<class Tag>(Tag, auto& row) {
                   return [&, trained = square_optimizer<Tag>(in, {.rule = rule})]() mutable {
                     trained.tell(fitness.values);
                     std::copy_n(trained.weights({0}).data(), in.width, row.values.begin());
                   };
                 });
}
BENCHMARK_CAPTURE(votes_and_update, sgd, update_rule::sgd)->Apply(row_shape);
BENCHMARK_CAPTURE(votes_and_update, threshold, update_rule::threshold)->Apply(row_shape);

}  // namespace
}  // namespace egg::bench
