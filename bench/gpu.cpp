// The GPU's rows: the paper model's products beside cuBLASLt's plain one, and whole steps.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "bench/matrix.hpp"
#include "bench/operands.hpp"
#include "bench/peers/peers.hpp"
#include "egg/train/trainer.hpp"
#include "gpu/host/choice.hpp"
#include "gpu/host/direct.hpp"

namespace egg::bench {
namespace {

using detail::gpu::platform;

/// A product's operands on a device, whose default stream does the work.
class gpu_problem {
 public:
  gpu_problem(const platform& toolkit, shape size, int batch)
      : size_(size), batch_(batch), runtime_(toolkit.borrow(nullptr)) {}

  /// `start` queues one product, which must leave `expected` in `result`.
  template <class T>
  ready_case checked(const work& start, matrix_view<T> result, const matrix<T>& expected) const {
    const std::vector<T> zeros(expected.values.size());
    std::vector<T> got(zeros.size());
    runtime_->upload(result.data(), zeros.data(), zeros.size() * sizeof(T));
    start();
    runtime_->download(got.data(), result.data(), got.size() * sizeof(T));
    const int wrong = std::inner_product(got.begin(), got.end(), expected.values.begin(), 0,
                                         std::plus{}, std::not_equal_to{});
    return {[this, start, result] {
              for (int i = 0; i < batch_; ++i) start();
              T first = 0;
              runtime_->download(&first, result.data(), sizeof(T));
            },
            {{"macs", batch_ * static_cast<double>(size_.m * size_.n * size_.k)},
             {"outputs", static_cast<double>(got.size())},
             {"wrong", wrong}}};
  }

  ready_case plain(const std::function<work(gpu_stream::input, gpu_stream::input,
                                            matrix_view<std::int32_t>)>& bind) {
    matrix<std::int32_t> expected(size_.m, size_.n);
    gemm(x_.view(), packed_, expected.view());
    const auto y = send(expected);
    return checked(bind(send(x_), send(w_), y), y, expected);
  }

  ready_case plain_bytes(
      const std::function<work(gpu_stream::input, gpu_stream::input, gpu_stream::output)>& bind) {
    matrix<std::int32_t> sums(size_.m, size_.n);
    gemm(x_.view(), packed_, sums.view());
    matrix<std::int8_t> expected(size_.m, size_.n);
    std::ranges::transform(sums.values, expected.values.begin(), [](std::int32_t sum) {
      return static_cast<std::int8_t>(std::clamp(std::nearbyint(sum / 256.0), -128.0, 127.0));
    });
    const auto y = send(expected);
    return checked(bind(send(x_), send(w_), y), y, expected);
  }

  /// As in training: a row of noise for each pair, and int8 outputs.
  ready_case perturbed_by(const gpu_stream& stream) {
    const matrix<std::int8_t> a = random_matrix(size_.m / 2, size_.n, 3, 16);
    const matrix<std::int8_t> b = random_matrix(size_.m / 2, size_.k, 4, 16);
    matrix<std::int8_t> own_a = for_members(a, -1);
    matrix<std::int8_t> own_b = for_members(b, 1);
    matrix<std::int8_t> expected(size_.m, size_.n);
    gemm(x_.view(), perturbed(packed_, {own_a.view(), own_b.view(), 1, 1, 8}),
         requantize{expected.view(), 8});
    const gpu_perturbation noise{{send(a), send(b), 1, 1, 8}, true};
    const requantize rule{send(expected), 8};
    return checked([=, x = send(x_), w = send(w_)] { stream.gemm(x, w, noise, rule); }, rule.out,
                   expected);
  }

 private:
  static matrix<std::int8_t> for_members(const matrix<std::int8_t>& of_pairs, int second_sign) {
    matrix<std::int8_t> rows(2 * of_pairs.rows, of_pairs.cols);
    for (std::size_t i = 0; i < rows.values.size(); ++i) {
      const std::size_t member = i / rows.cols;
      rows.values[i] = detail::clip8(of_pairs.values[member / 2 * rows.cols + i % rows.cols] *
                                     (member % 2 == 0 ? 1 : second_sign));
    }
    return rows;
  }

  template <class T>
  matrix_view<T> send(const matrix<T>& host) {
    void* memory = runtime_->allocate(host.values.size() * sizeof(T));
    detail::require(memory != nullptr, "the GPU has too little free memory for this case");
    held_.emplace_back(memory, [this](void* done) { runtime_->release(done); });
    runtime_->upload(memory, host.values.data(), host.values.size() * sizeof(T));
    return {static_cast<T*>(memory), host.rows, host.cols};
  }

  shape size_;
  int batch_;
  std::unique_ptr<detail::gpu::runtime> runtime_;
  std::vector<std::shared_ptr<void>> held_;
  matrix<std::int8_t> x_ = random_matrix(size_.m, size_.k, 1, 16);
  matrix<std::int8_t> w_ = random_matrix(size_.n, size_.k, 2, 16);
  packed_weights<dynamic, dynamic, arch::portable> packed_{w_.view()};
};

/// The peer's product is plain in both groups.
group product_group(const settings& chosen, const platform& toolkit, shape size,
                    bool is_perturbed) {
  group result{is_perturbed ? "gpu-perturbed" : "gpu-gemm", size.label(), "typical"};
  // A sample has many products, so that the wait for the device at its end counts for little.
  const shared_lazily<gpu_problem> shared([&toolkit, size, batch = chosen.quick ? 1 : 50] {
    return std::make_shared<gpu_problem>(toolkit, size, batch);
  });
  const auto add = [&](const char* name, bool is_peer, auto prepare) {
    result.cases.push_back({name,
                            [=] {
                              const auto given = shared();
                              ready_case ready = prepare(*given);
                              ready.run = [given, run = ready.run] { run(); };
                              return ready;
                            },
                            is_peer});
  };
  add(toolkit.name(), false, [&toolkit, is_perturbed](gpu_problem& given) {
    const gpu_stream stream = detail::gpu::verified_stream(toolkit, nullptr);
    if (is_perturbed) return given.perturbed_by(stream);
    return given.plain([&](auto x, auto w, auto y) { return [=] { stream.gemm(x, w, y); }; });
  });
#ifdef EGG_HAS_CUBLASLT
  if (&toolkit == &detail::gpu::cuda_platform()) {
    add("cublaslt", true, [](gpu_problem& given) { return given.plain(bind_cublaslt); });
    // These shapes are bound by memory, so only this one moves as few bytes as the perturbed
    // product.
    if (is_perturbed) {
      add("cublaslt-int8", true,
          [](gpu_problem& given) { return given.plain_bytes(bind_cublaslt_bytes); });
    }
  }
#endif
  return result;
}

group gpu_step_group(const settings& chosen, const platform& toolkit, const char* name,
                     std::size_t population) {
  train_options options = preset(name);
  options.optimizer.population = population;
  group result{"gpu-step", name + ("-" + std::to_string(population)), "fresh", 1, true};
  const auto prepare = [&chosen, &toolkit, options] {
    const corpus text = step_text(chosen);
    const backend where = detail::gpu::verified_backend(toolkit, 0);
    const auto hash_on = [&](const backend& each) {
      trainer run(for_check(options), text, each);
      run.step();
      return run.weights_hash();
    };
    const double wrong = hash_on(where) == hash_on(find_backend("auto")) ? 0 : 1;
    const auto run = std::make_shared<trainer>(options, text, where);
    // These allocate the buffers and capture the graph.
    run->step();
    run->step();
    const std::size_t member_tokens = options.optimizer.population * options.tokens;
    std::map<std::string, double> counters = step_counters(options, member_tokens);
    counters.insert({{"outputs", 1}, {"wrong", wrong}});
    return ready_case{[run] { run->step(); }, counters};
  };
  result.cases.push_back({toolkit.name(), prepare});
  return result;
}

}  // namespace

void add_gpu_groups(const settings& chosen, std::vector<group>& groups) {
  const detail::gpu::backend_choice choice;
  for (const platform* toolkit : choice.platforms) {
    if (choice.is_disabled) continue;
    if ((chosen.with_software_gpus ? toolkit->device_count() : toolkit->hardware_count()) == 0)
      continue;
    const std::size_t rows = chosen.quick ? 256 : 65'536;
    for (const shape size : {shape{rows, 256, 256}, {rows, 1024, 256}, {rows, 256, 1024}}) {
      for (const bool is_perturbed : {false, true}) {
        groups.push_back(product_group(chosen, *toolkit, size, is_perturbed));
      }
    }
    groups.push_back(gpu_step_group(chosen, *toolkit, "pairs", chosen.quick ? 256 : 16'384));
    if (chosen.quick) continue;
    groups.push_back(
        gpu_step_group(chosen, *toolkit, "small", preset("small").optimizer.population));
    groups.push_back(gpu_step_group(chosen, *toolkit, "paper", 65'536));
    groups.push_back(gpu_step_group(chosen, *toolkit, "paper", 262'144));
    groups.push_back(gpu_step_group(chosen, *toolkit, "d-eggs", 1024));
    groups.push_back(gpu_step_group(chosen, *toolkit, "d-eggs", 65'536));
  }
}

}  // namespace egg::bench
