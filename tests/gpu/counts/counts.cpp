// For scripts/gpu-counts: prints as JSON what each kernel does in a step on an H100, as counted in
// the executor.

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "bench/letters.hpp"
#include "egg/train/trainer.hpp"
#include "gpu/host/gpu_device.hpp"
#include "tests/gpu/counts/counted_kernels.hpp"
#include "tests/gpu/executor/fibres.hpp"
#include "tests/gpu/executor/groups.hpp"

namespace egg::test::counted {

work so_far;

namespace {

namespace gpu = detail::gpu;

constexpr std::size_t card_bytes = std::size_t{78} << 30;

/// The device's memory. Only the pages that a kernel touches exist.
std::byte* memory = nullptr;

bool is_on_device(std::uintptr_t address) {
  return address - reinterpret_cast<std::uintptr_t>(memory) < card_bytes;
}

template <class... Tasks>
const char* mangled_name(gpu::task_list<Tasks...> /*all*/, std::uint32_t kernel) {
  return std::array{typeid(Tasks).name()...}.at(kernel);
}

class counting_runtime final : public gpu::runtime {
 public:
  /// If it `samples`, it runs one group of a large launch for them all, and one of launches that
  /// differ only in their addresses. That suits kernels whose work does not depend on their data.
  counting_runtime(bool samples, nlohmann::json& kernels) : samples_(samples), kernels_(&kernels) {
    void* const mapped = mmap(nullptr, card_bytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    detail::require(mapped != MAP_FAILED, "78 GiB of addresses could not be reserved");
    memory = static_cast<std::byte*>(mapped);
  }
  counting_runtime(const counting_runtime&) = delete;
  ~counting_runtime() override { munmap(memory, card_bytes); }

  [[nodiscard]] std::string description() const override { return "the counted H100"; }
  [[nodiscard]] int device() const override { return 0; }
  [[nodiscard]] std::uint32_t atoms() override { return bit_of(gpu::atom_kind::wgmma); }
  [[nodiscard]] std::uint32_t multiprocessors() const override { return 132; }
  [[nodiscard]] std::size_t free_bytes() const override { return card_bytes - used_; }
  [[nodiscard]] void* allocate(std::size_t bytes) override {
    if (bytes > free_bytes()) return nullptr;
    return memory + std::exchange(used_, detail::round_up(used_ + bytes, 256));
  }
  void release(void* /*memory*/) noexcept override {}
  void upload(void* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void download(void* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void run(std::span<const gpu::launch> launches) override {
    for (const gpu::launch& each : launches) count(each);
  }

  [[nodiscard]] std::unique_ptr<gpu::graph> capture(
      std::span<const gpu::launch> launches) override {
    struct recording final : gpu::graph {
      void replay() override { owner->run(kept); }

      counting_runtime* owner = nullptr;
      std::vector<gpu::launch> kept;
    };
    auto made = std::make_unique<recording>();
    made->owner = this;
    made->kept.assign(launches.begin(), launches.end());
    return made;
  }

 private:
  static work run_groups(const gpu::launch& given, std::uint32_t first, std::uint32_t end) {
    so_far = {};
    for (std::uint32_t group = first; group < end; ++group) {
      gpu::prepare_group(group, 32, needs_of(gpu::all_tasks{}, given.kernel).shared_bytes, false);
      fibres::run_group([&] { run_thread(given.kernel, given.task); }, false);
      gpu::finish_group();
    }
    return so_far;
  }

  work sample_of(const gpu::launch& given) {
    std::vector<std::uintptr_t> key(sizeof(given) / sizeof(std::uintptr_t));
    std::memcpy(key.data(), &given, sizeof(given));
    for (std::uintptr_t& word : key) word = is_on_device(word) ? 1 : word;
    const auto [found, is_new] = sampled_.try_emplace(key);
    if (is_new) found->second = run_groups(given, given.groups / 2, given.groups / 2 + 1);
    return found->second;
  }

  void count(const gpu::launch& given) {
    // Small copies bring the values that other kernels read.
    const bool is_sampled =
        samples_ &&
        (given.groups > 64 || given.kernel != gpu::all_tasks::index_of<gpu::copy_task>());
    const work done = is_sampled ? sample_of(given) : run_groups(given, 0, given.groups);
    detail::require(done.bytes > 0 || given.kernel != gpu::all_tasks::index_of<gpu::apply_task>(),
                    "only GCC's instrumentation counts the bytes: build with g++");
    const std::uint64_t times = is_sampled ? given.groups : 1;
    nlohmann::json& kernel = (*kernels_)[mangled_name(gpu::all_tasks{}, given.kernel)];
    const auto add = [](nlohmann::json& sum, std::uint64_t term) {
      sum = term + (sum.is_null() ? 0 : sum.get<std::uint64_t>());
    };
    add(kernel["launches"], 1);
    add(kernel["threads"], std::uint64_t{given.groups} * gpu::group_threads);
    add(kernel["bytes"], times * done.bytes);
    add(kernel["wgmmas"], times * done.wgmmas);
    for (const loop& each : done.loops) {
      if (each.trips > 0)
        add(kernel["trips"][each.file + (":" + std::to_string(each.line))], times * each.trips);
    }
  }

  bool samples_;
  nlohmann::json* kernels_;
  std::size_t used_ = 256;
  std::map<std::vector<std::uintptr_t>, work> sampled_;
};

nlohmann::json count_step(const train_options& options, bool samples) {
  nlohmann::json kernels;
  trainer run(options, bench::letters(), detail::backend_access::made("cuda", [&](int /*threads*/) {
                return gpu::make_device(std::make_unique<counting_runtime>(samples, kernels),
                                        gpu::atom_kind::wgmma);
              }));
  // The first step also fills the device.
  run.step();
  kernels = {};
  run.step();
  return {{"member_tokens", options.optimizer.population * options.tokens}, {"kernels", kernels}};
}

}  // namespace

void note_access(const void* address, std::size_t size) {
  if (is_on_device(reinterpret_cast<std::uintptr_t>(address))) so_far.bytes += size;
}

}  // namespace egg::test::counted

// NOLINTBEGIN: the compiler calls these by name
extern "C" {
#define EGG_HOOKS(size)                                                                 \
  void __tsan_read##size(const void* at) { egg::test::counted::note_access(at, size); } \
  void __tsan_write##size(const void* at) { egg::test::counted::note_access(at, size); }
EGG_HOOKS(1)
EGG_HOOKS(2)
EGG_HOOKS(4)
EGG_HOOKS(8)
EGG_HOOKS(16)
void __tsan_read_range(const void* at, std::size_t size) {
  egg::test::counted::note_access(at, size);
}
void __tsan_write_range(const void* at, std::size_t size) {
  egg::test::counted::note_access(at, size);
}
void __tsan_init() {}
}
// NOLINTEND

int main() try {
  egg::train_options paper = egg::preset("paper");
  paper.optimizer.population = 262'144;
  std::cout << nlohmann::json{{"paper", egg::test::counted::count_step(paper, true)},
                              {"small",
                               egg::test::counted::count_step(egg::preset("small"), false)}}
            << '\n';
} catch (const std::exception& cause) {
  std::cerr << "egg-gpu-counts: " << cause.what() << '\n';
  return 1;
}
