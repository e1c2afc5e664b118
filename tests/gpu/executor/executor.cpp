#include "tests/gpu/executor/executor.hpp"

#include <cstdlib>
#include <cstring>
#include <functional>
#include <iterator>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tests/gpu/executor/machine.hpp"

// After the machine.
#include "gpu/kernels/kernels.hpp"

namespace egg::test {
namespace {

namespace gpu = detail::gpu;

static_assert(fibres::threads == gpu::group_threads);

/// There is one set of fibres.
std::recursive_mutex turn;

template <class Task>
void run_thread(const std::byte* task) {
  gpu::run(*reinterpret_cast<const Task*>(task));
}

template <class... Tasks>
auto thread_of(gpu::task_list<Tasks...> /*all*/, std::uint32_t kernel) {
  return std::array{&run_thread<Tasks>...}.at(kernel);
}

class recording final : public gpu::graph {
 public:
  explicit recording(std::function<void()> play) : play_(std::move(play)) {}
  void replay() override { play_(); }

 private:
  std::function<void()> play_;
};

}  // namespace

class executor::stream final : public gpu::runtime {
 public:
  stream(const executor& owner, int device) : owner_(&owner), device_(device) {
    // Choosing an atom opens four.
    if (!owner.model_.fails_late || ++owner.streams_ > 4) faulty_atoms_ = owner.model_.faulty_atoms;
  }

  [[nodiscard]] std::string description() const override {
    return owner_->name() + (" device " + std::to_string(device_)) + " (executor)";
  }
  [[nodiscard]] int device() const override { return device_; }
  [[nodiscard]] std::uint32_t atoms() override { return owner_->model_.atoms; }
  [[nodiscard]] std::uint32_t multiprocessors() const override { return 4; }
  [[nodiscard]] std::size_t free_bytes() const override {
    return owner_->model_.memory - owner_->allocated_bytes();
  }

  [[nodiscard]] void* allocate(std::size_t bytes) override {
    const std::scoped_lock guard(turn);
    if (bytes > free_bytes()) return nullptr;
    return owner_->allocations_.emplace(std::calloc(bytes, 1), bytes).first->first;
  }

  void release(void* memory) noexcept override {
    const std::scoped_lock guard(turn);
    owner_->allocations_.erase(memory);
    std::free(memory);
  }

  void upload(void* to, const void* from, std::size_t bytes) override {
    const std::scoped_lock guard(turn);
    require_on_device(to, bytes);
    std::memcpy(to, from, bytes);
    owner_->counters_.uploaded_bytes += bytes;
  }

  void download(void* to, const void* from, std::size_t bytes) override {
    const std::scoped_lock guard(turn);
    require_on_device(from, bytes);
    std::memcpy(to, from, bytes);
    owner_->counters_.downloaded_bytes += bytes;
  }

  void run(std::span<const gpu::launch> launches) override {
    execute(launches, owner_->counters_.single_launches);
  }

  [[nodiscard]] std::unique_ptr<gpu::graph> capture(
      std::span<const gpu::launch> launches) override {
    const std::scoped_lock guard(turn);
    ++owner_->counters_.captures;
    return std::make_unique<recording>(
        [this, kept = std::vector(launches.begin(), launches.end())] {
          const std::scoped_lock replaying(turn);
          ++owner_->counters_.replays;
          execute(kept, owner_->counters_.replayed_launches);
        });
  }

  /// No clock would say anything of a card. A launch takes a second, and a slow one a thousand.
  [[nodiscard]] double seconds_of(std::span<const gpu::launch> launches,
                                  double /*budget*/) override {
    double seconds = 0;
    for (const gpu::launch& each : launches) {
      const std::uint32_t width = gpu::needs_of(gpu::all_tasks{}, each.kernel).fused_width;
      seconds += (width & owner_->model_.slow_fused_widths) != 0 ? 1000 : 1;
    }
    return seconds;
  }

 private:
  void require_on_device(const void* memory, std::size_t bytes) const {
    const auto after = owner_->allocations_.upper_bound(const_cast<void*>(memory));
    detail::require(
        after != owner_->allocations_.begin() &&
            static_cast<const char*>(memory) + bytes <=
                static_cast<const char*>(std::prev(after)->first) + std::prev(after)->second,
        "executor: a transfer leaves the device's memory");
  }

  /// Groups run last to first, and their threads either way, since no kernel may rely on an order.
  void execute(std::span<const gpu::launch> launches, std::size_t& counter) const {
    const std::scoped_lock guard(turn);
    counter += launches.size();
    const card& model = owner_->model_;
    for (const gpu::launch& each : launches) {
      const auto [shared_bytes, atom, fused_width] = gpu::needs_of(gpu::all_tasks{}, each.kernel);
      detail::require(each.groups > 0 && (atom & ~model.atoms) == 0,
                      "executor: a launch is empty, or needs an instruction that the card lacks");
      const std::function<void()> body = [&each, run = thread_of(gpu::all_tasks{}, each.kernel)] {
        run(each.task);
      };
      const bool is_faulty =
          (atom & faulty_atoms_) != 0 || (fused_width & model.faulty_fused_widths) != 0;
      for (std::uint32_t group = each.groups; group-- > 0;) {
        gpu::prepare_group(group, model.wave_size, shared_bytes, is_faulty);
        fibres::run_group(body, group % 2 == 1);
        gpu::finish_group();
      }
    }
  }

  const executor* owner_;
  int device_;
  std::uint32_t faulty_atoms_ = 0;
};

std::unique_ptr<gpu::runtime> executor::open(int device) const {
  detail::require(device < model_.devices, "the executor has no such device");
  return std::make_unique<stream>(*this, device);
}

executor::counters executor::take_counters() const {
  const std::scoped_lock guard(turn);
  return std::exchange(counters_, {});
}

std::size_t executor::allocated_bytes() const {
  const std::scoped_lock guard(turn);
  std::size_t total = 0;
  for (const auto& [memory, bytes] : allocations_) total += bytes;
  return total;
}

}  // namespace egg::test
