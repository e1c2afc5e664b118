// The fused kernels against the CPU, and the cases that they must leave to the other kernels.

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <sstream>
#include <utility>
#include <vector>

#include "gpu/host/forwarding_runtime.hpp"
#include "support/gpu_runs.hpp"
#include "support/gpus.hpp"

namespace egg::test::gpu_fused {
namespace {

namespace gpu = detail::gpu;
using kernel_set = std::set<std::uint32_t>;

/// Notes each fused kernel that is launched.
class watched_runtime final : public gpu::forwarding_runtime {
 public:
  watched_runtime(std::unique_ptr<runtime> inner, kernel_set& seen)
      : forwarding_runtime(std::move(inner)), seen_(&seen) {}

  void run(std::span<const gpu::launch> launches) override {
    note(launches);
    forwarding_runtime::run(launches);
  }
  [[nodiscard]] std::unique_ptr<gpu::graph> capture(
      std::span<const gpu::launch> launches) override {
    note(launches);
    return forwarding_runtime::capture(launches);
  }

 private:
  void note(std::span<const gpu::launch> launches) {
    for (const gpu::launch& each : launches) {
      if (gpu::needs_of(gpu::all_tasks{}, each.kernel).fused_width != 0) seen_->insert(each.kernel);
    }
  }

  kernel_set* seen_;
};

/// An H100's size, on which launches are only counted.
class counting_runtime final : public gpu::forwarding_runtime {
 public:
  counting_runtime(const executor& card, std::size_t& launches)
      : forwarding_runtime(card.open(0)), launches_(&launches) {}

  [[nodiscard]] std::uint32_t multiprocessors() const override { return 132; }
  [[nodiscard]] std::size_t free_bytes() const override { return std::size_t{78} << 30; }
  [[nodiscard]] void* allocate(std::size_t /*bytes*/) override { return &nothing_; }
  void release(void* /*memory*/) noexcept override {}
  void upload(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) override {}
  void download(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) override {}
  void run(std::span<const gpu::launch> launches) override { *launches_ += launches.size(); }
  [[nodiscard]] std::unique_ptr<gpu::graph> capture(
      std::span<const gpu::launch> launches) override {
    struct idle final : gpu::graph {
      void replay() override {}
    };
    run(launches);
    return std::make_unique<idle>();
  }

 private:
  std::size_t* launches_;
  alignas(64) std::byte nothing_[64]{};
};

/// The card's atoms that have fused kernels, and the executor's in place of those that it lacks.
std::vector<gpu_case> fusing_gpus() {
  static const executor emulated(hopper());
  std::vector<gpu_case> found;
  const std::vector<gpu_case> all = all_gpus();
  for (const atom_kind atom : {atom_kind::wgmma, atom_kind::mma}) {
    const auto real = std::ranges::find(all, atom, &gpu_case::atom);
    found.push_back(real != all.end() ? *real : gpu_case{&emulated, atom, gpu::name_of(atom)});
  }
  return found;
}

template <std::uint32_t Width, template <atom_kind, std::uint32_t> class... Kernels>
kernel_set kernels(const gpu_case& on) {
  return {on.atom == atom_kind::wgmma
              ? gpu::all_tasks::index_of<Kernels<atom_kind::wgmma, Width>>()
              : gpu::all_tasks::index_of<Kernels<atom_kind::mma, Width>>()...};
}

template <std::uint32_t Width>
kernel_set all_three(const gpu_case& on) {
  return kernels<Width, gpu::fused_gru, gpu::fused_mlp, gpu::fused_head>(on);
}

backend watched(const gpu_case& on, kernel_set& seen, gpu::block_limits limits = {}) {
  return detail::backend_access::made("cuda", [=, &seen](int /*threads*/) {
    return gpu::make_device(std::make_unique<watched_runtime>(on.toolkit->open(0), seen), on.atom,
                            limits);
  });
}

/// Checks one step against the CPU, and returns the fused kernels that it used.
kernel_set fused_in_step(const gpu_case& on, const train_options& options,
                         gpu::block_limits limits = {}) {
  INFO(on.name);
  kernel_set seen;
  trainer tested(options, documents(), watched(on, seen, limits));
  trainer expected(options, documents(), best_backend());
  check_steps(tested, expected, 1);
  return seen;
}

train_options paper_layer(std::size_t width, std::size_t population, std::size_t tokens) {
  train_options options = preset("paper");
  options.model.width = width;
  options.model.layers = 1;
  options.optimizer.population = population;
  options.tokens = tokens;
  return options;
}

TEST_SUITE_BEGIN("gpu");

TEST_CASE("fused kernels give the CPU's weights at each of their widths") {
  for (const gpu_case& on : fusing_gpus()) {
    CHECK(fused_in_step(on, paper_layer(64, 38, 9)) == all_three<64>(on));
    CHECK(fused_in_step(on, paper_layer(128, 38, 3)) == all_three<128>(on));
    CHECK(fused_in_step(on, paper_layer(256, 38, 3)) == all_three<256>(on));
  }
}

TEST_CASE("fused kernels carry states across runs, blocks and steps, and score held-out text") {
  train_options options = paper_layer(64, 262, 3);
  options.model = {.width = 64, .layers = 2, .forget_bias = 60};
  options.optimizer = {.population = 262, .sigma = 3, .estimator = estimator_kind::rows};
  for (const gpu_case& on : fusing_gpus()) {
    kernel_set seen;
    check_run(options, documents(), watched(on, seen, {.fused_members = 256}));
    CHECK(seen == all_three<64>(on));
    CHECK(fused_in_step(on, paper_layer(64, 4, 131)) == all_three<64>(on));
  }
}

TEST_CASE("fused kernels are exact where weights and activations saturate") {
  for (const std::size_t width : {128U, 256U}) {
    train_options options = paper_layer(width, 20, 2);
    options.model.int8_logits = false;
    options.model.head_bias = true;
    options.model.forget_deviation = options.model.input_deviation = 127;
    options.model.state_deviation = options.model.head_deviation = 127;
    options.model.embedding_scale = options.model.vector_scale = 8;
    options.optimizer.sigma = 7;
    for (const gpu_case& on : fusing_gpus()) CHECK(fused_in_step(on, options).size() == 3);
  }
}

TEST_CASE("what a fused kernel cannot do exactly is left to the other kernels") {
  const gpu_case on = fusing_gpus().front();
  const train_options base = paper_layer(64, 6, 2);
  train_options options = base;
  options.optimizer.rank = 2;
  CHECK(fused_in_step(on, options).empty());

  options = base;
  options.optimizer = {.population = 6, .estimator = estimator_kind::projected};
  CHECK(fused_in_step(on, options).empty());

  options = base;
  options.model.mlp_activation = activation::gelu;
  CHECK(fused_in_step(on, options) == kernels<64, gpu::fused_gru, gpu::fused_head>(on));

  // A multiplier of 33 could overflow 32 bits over the 256 terms of `down`, but not over 64.
  options = base;
  options.optimizer.sigma = 33.0 / 16;
  CHECK(fused_in_step(on, options) == kernels<64, gpu::fused_gru, gpu::fused_head>(on));

  // Here a divided product could pass 16 bits.
  options.optimizer.sigma = 48;
  CHECK(fused_in_step(on, options).empty());

  CHECK(fused_in_step(on, base, {.fused_widths = 128 + 256}).empty());
}

TEST_CASE("a device fuses at the widths where that is faster") {
  executor::card model = hopper();
  model.slow_fused_widths = 128;
  const executor card(model);
  std::ostringstream warnings;
  CHECK(gpu::choose_fused_widths(card, 0, atom_kind::wgmma, warnings) == 64 + 256);
}

TEST_CASE("a step of paper with 262,144 members takes at most 400 launches") {
  const executor card(hopper());
  std::size_t launches = 0;
  train_options options = preset("paper");
  options.optimizer.population = 262'144;
  trainer run(options, documents(), detail::backend_access::made("cuda", [&](int /*threads*/) {
                return gpu::make_device(std::make_unique<counting_runtime>(card, launches),
                                        atom_kind::wgmma);
              }));
  launches = 0;
  run.step();
  CHECK(launches > 0);
  CHECK(launches <= 400);
}

TEST_SUITE_END();

}  // namespace
}  // namespace egg::test::gpu_fused
