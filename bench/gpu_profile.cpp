// egg-gpu-profile: the rate of a training step on a GPU, and the time that each kernel takes of it.
//
// It records a step's launches, and then times those of each kernel by themselves. So it needs no
// profiler, and works on every back end.

#include <cxxabi.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "bench/letters.hpp"
#include "egg/io/stopwatch.hpp"
#include "egg/train/trainer.hpp"
#include "gpu/host/choice.hpp"
#include "gpu/host/forwarding_runtime.hpp"

namespace egg::bench {
namespace {

namespace gpu = detail::gpu;

/// Appends every launch that it runs to `seen`.
class recording_runtime final : public gpu::forwarding_runtime {
 public:
  recording_runtime(std::unique_ptr<runtime> inner, std::vector<gpu::launch>& seen)
      : forwarding_runtime(std::move(inner)), seen_(&seen) {}

  void run(std::span<const gpu::launch> launches) override {
    seen_->insert(seen_->end(), launches.begin(), launches.end());
    forwarding_runtime::run(launches);
  }

  [[nodiscard]] std::unique_ptr<gpu::graph> capture(
      std::span<const gpu::launch> launches) override {
    return std::make_unique<recording_graph>(forwarding_runtime::capture(launches), launches,
                                             *seen_);
  }

 private:
  struct recording_graph final : gpu::graph {
    recording_graph(std::unique_ptr<graph> captured, std::span<const gpu::launch> all,
                    std::vector<gpu::launch>& log)
        : inner(std::move(captured)), launches(all.begin(), all.end()), seen(&log) {}

    void replay() override {
      inner->replay();
      seen->insert(seen->end(), launches.begin(), launches.end());
    }

    std::unique_ptr<graph> inner;
    std::vector<gpu::launch> launches;
    std::vector<gpu::launch>* seen;
  };

  std::vector<gpu::launch>* seen_;
};

template <class... Tasks>
std::string kernel_name(gpu::task_list<Tasks...> /*all*/, gpu::u32 kernel) {
  if (kernel <= static_cast<gpu::u32>(gpu::atom_kind::dot)) {
    return std::string("product on ") + name_of(static_cast<gpu::atom_kind>(kernel));
  }
  const std::unique_ptr<char, void (*)(void*)> full(
      abi::__cxa_demangle(std::array{typeid(Tasks).name()...}.at(kernel), nullptr, nullptr,
                          nullptr),
      std::free);
  const std::string name = full.get();
  return name.substr(name.rfind(':', name.find('<')) + 1);
}

void print_kernels(gpu::runtime& stream, std::span<const gpu::launch> step, double step_seconds) {
  // Last first: once `row_sums_task` has been repeated, `move_rows_task` finds no row to move.
  std::map<gpu::u32, std::vector<gpu::launch>, std::greater<>> by_kernel;
  for (const gpu::launch& each : step) by_kernel[each.kernel].push_back(each);
  std::multimap<double, gpu::u32, std::greater<>> by_time;
  for (const auto& [kernel, launches] : by_kernel) {
    by_time.emplace(stream.seconds_of(launches, 0.02), kernel);
  }
  std::printf("  %-32s %9s %10s %6s\n", "kernel", "launches", "ms", "share");
  for (const auto& [seconds, kernel] : by_time) {
    std::printf("  %-32s %9zu %10.3f %5.1f%%\n", kernel_name(gpu::all_tasks{}, kernel).c_str(),
                by_kernel[kernel].size(), 1e3 * seconds, 100 * seconds / step_seconds);
  }
}

const gpu::platform& platform_named(const std::string& name) {
  for (const gpu::platform* each : gpu::built_platforms()) {
    if (name != each->name()) continue;
    if (each->device_count() == 0) throw error(name + " cannot run: " + each->why_no_device());
    return *each;
  }
  throw option_error("this program was built without a GPU back end named '" +
                     detail::printable(name, false) + "'");
}

/// In place of the device's own choices.
struct overrides {
  std::optional<gpu::atom_kind> atom;
  std::optional<bool> fuses;
};

void profile(const gpu::platform& toolkit, const train_options& options, const overrides& wanted) {
  const detail::stopwatch clock;
  const gpu::atom_kind atom = wanted.atom.value_or(gpu::choose_atom(toolkit, 0, std::cerr));
  detail::require((toolkit.open(0)->atoms() & bit_of(atom)) != 0, "the device lacks that atom");
  gpu::u32 fused_widths = gpu::choose_fused_widths(toolkit, 0, atom, std::cerr);
  const double start = clock.seconds();
  if (wanted.fuses) fused_widths = *wanted.fuses ? gpu::all_fused_widths : 0;
  std::vector<gpu::launch> seen;
  gpu::runtime* stream = nullptr;
  const backend where = detail::backend_access::made(toolkit.name(), [&](int /*threads*/) {
    auto recording = std::make_unique<recording_runtime>(toolkit.open(0), seen);
    stream = recording.get();
    return gpu::make_device(std::move(recording), atom, {.fused_widths = fused_widths});
  });
  trainer run(options, letters(), where.with_threads(1));
  // These allocate the buffers and capture the graph.
  run.step();
  run.step();
  const std::string hash = run.weights_hash();
  const double seconds = gpu::median_seconds(1, [&] {
    seen.clear();
    run.step();
  });
  const std::vector<gpu::launch> step = seen;
  const auto member_tokens = static_cast<double>(options.optimizer.population * options.tokens);
  std::printf("%s: %zu members, %zu tokens, weights_hash %s after two steps\n",
              stream->description().c_str(), options.optimizer.population, options.tokens,
              hash.c_str());
  std::printf("  opening the device and choosing its kernels: %.2f s\n", start);
  std::printf("  a step: %zu launches, %.3f ms, %.2f million member-tokens a second\n", step.size(),
              1e3 * seconds, member_tokens / seconds / 1e6);
  print_kernels(*stream, step, seconds);
}

}  // namespace
}  // namespace egg::bench

int main(int argc, char** argv) {
  try {
    std::string backend = "cuda";
    std::string preset = "paper";
    std::optional<std::size_t> population;
    std::optional<std::size_t> width;
    std::optional<std::size_t> tokens;
    egg::bench::overrides wanted;
    CLI::App app("Time a training step on a GPU, and each of its kernels", "egg-gpu-profile");
    app.add_option("--backend", backend, "cuda, hip, vulkan or metal")->capture_default_str();
    app.add_option("--preset", preset, "As for egg train")->capture_default_str();
    app.add_option("--population", population, "Replaces the preset's");
    app.add_option("--width", width, "Replaces the preset's");
    app.add_option("--tokens", tokens, "Replaces the preset's");
    std::map<std::string, egg::detail::gpu::atom_kind> atoms;
    using enum egg::detail::gpu::atom_kind;
    for (const auto each : {wgmma, mma, mfma, dot}) atoms[name_of(each)] = each;
    std::optional<std::string> atom;
    app.add_option("--atom", atom, "Replaces the device's choice")->check(CLI::IsMember(atoms));
    app.add_flag("--fused,!--unfused", wanted.fuses, "Replaces the device's choice");
    CLI11_PARSE(app, argc, argv);
    if (atom) wanted.atom = atoms.at(*atom);
    egg::train_options options = egg::preset(preset);
    options.optimizer.population = population.value_or(options.optimizer.population);
    options.model.width = width.value_or(options.model.width);
    options.tokens = tokens.value_or(options.tokens);
    egg::bench::profile(egg::bench::platform_named(backend), options, wanted);
    return 0;
  } catch (const std::exception& cause) {
    std::cerr << "egg-gpu-profile: " << cause.what() << '\n';
    return 1;
  }
}
