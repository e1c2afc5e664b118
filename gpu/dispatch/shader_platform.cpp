#include "gpu/dispatch/shader_platform.hpp"

#include <bit>
#include <cstddef>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "egg/io/system.hpp"
#include "gpu/dispatch/heap.hpp"

namespace egg::detail::gpu {

// Asserts that each struct has the layout that the shaders were given.
#include "task_layouts.inc"

/// The copy shader does every transfer, through a buffer that the host sees too.
struct shader_platform::context {
  static constexpr std::size_t staging_bytes = std::size_t{4} << 20;

  explicit context(std::unique_ptr<shader_device> opened)
      : device(std::move(opened)),
        properties(device->properties()),
        memory(*device),
        staging(device->make_buffer(staging_bytes, true)),
        tables(memory.allocate(sizeof(shader_tables))) {
    if (!staging || tables == 0)
      throw error(properties.description + " has no free memory: use another back end");
    const shader_tables values;
    upload(tables, reinterpret_cast<const std::byte*>(&values), sizeof(values));
  }

  [[nodiscard]] std::unique_ptr<graph> record(std::span<const launch> launches) const {
    return device->record(plan_dispatches(launches, properties.limits, tables));
  }

  /// From the address 0 come zeros.
  void copy(u64 to, u64 from, std::size_t bytes) const {
    const launch one = launch_of(copy_task{{std::bit_cast<std::int8_t*>(to), 0},
                                           {std::bit_cast<const std::int8_t*>(from), 0},
                                           1,
                                           bytes},
                                 ceil_div(bytes, unit));
    record({&one, 1})->replay();
  }

  void upload(u64 to, const std::byte* from, std::size_t bytes) const {
    for (std::size_t done = 0; done < bytes; done += staging_bytes) {
      const std::size_t piece = min(staging_bytes, bytes - done);
      std::memcpy(staging->mapped, from + done, piece);
      copy(to + done, staging->address, piece);
    }
  }

  void download(std::byte* to, u64 from, std::size_t bytes) const {
    for (std::size_t done = 0; done < bytes; done += staging_bytes) {
      const std::size_t piece = min(staging_bytes, bytes - done);
      copy(staging->address, from + done, piece);
      std::memcpy(to + done, staging->mapped, piece);
    }
  }

  std::mutex mutex;
  std::unique_ptr<shader_device> device;
  device_properties properties;
  heap memory;
  std::unique_ptr<buffer> staging;
  u64 tables;
};

class shader_platform::stream final : public runtime {
 public:
  stream(std::shared_ptr<context> shared, int device)
      : shared_(std::move(shared)), device_(device) {}

  [[nodiscard]] std::string description() const override { return shared_->properties.description; }
  [[nodiscard]] int device() const override { return device_; }
  [[nodiscard]] u32 atoms() override { return bit_of(atom_kind::dot); }
  [[nodiscard]] std::size_t largest_allocation() const override {
    return shared_->properties.largest_buffer;
  }
  [[nodiscard]] std::size_t free_bytes() const override {
    const std::scoped_lock guard(shared_->mutex);
    return shared_->memory.free_bytes();
  }

  [[nodiscard]] void* allocate(std::size_t bytes) override {
    if (bytes > largest_allocation()) {
      throw error(
          description() + " allows arrays of " + format_bytes(largest_allocation()) +
          ", and one of " + format_bytes(bytes) +
          " is needed: lower width, tokens, rank or the vocabulary, or use another back end");
    }
    const std::scoped_lock guard(shared_->mutex);
    const u64 address = shared_->memory.allocate(bytes);
    if (address != 0) shared_->copy(address, 0, bytes);
    return std::bit_cast<void*>(address);
  }

  void release(void* memory) noexcept override {
    const std::scoped_lock guard(shared_->mutex);
    shared_->memory.release(std::bit_cast<u64>(memory));
  }

  void upload(void* to, const void* from, std::size_t bytes) override {
    const std::scoped_lock guard(shared_->mutex);
    shared_->upload(std::bit_cast<u64>(to), static_cast<const std::byte*>(from), bytes);
  }

  void download(void* to, const void* from, std::size_t bytes) override {
    const std::scoped_lock guard(shared_->mutex);
    shared_->download(static_cast<std::byte*>(to), std::bit_cast<u64>(from), bytes);
  }

  void run(std::span<const launch> launches) override { capture(launches)->replay(); }

  [[nodiscard]] std::unique_ptr<graph> capture(std::span<const launch> launches) override {
    auto made = std::make_unique<recording>(shared_);
    const std::scoped_lock guard(shared_->mutex);
    while (!launches.empty()) {
      const std::size_t count = min(dispatch_plan::most_launches, launches.size());
      made->parts.push_back(shared_->record(launches.first(count)));
      launches = launches.subspan(count);
    }
    return made;
  }

 private:
  struct recording final : graph {
    explicit recording(std::shared_ptr<context> owner) : shared(std::move(owner)) {}

    ~recording() override {
      const std::scoped_lock guard(shared->mutex);
      parts.clear();
    }

    void replay() override {
      const std::scoped_lock guard(shared->mutex);
      for (const auto& part : parts) part->replay();
    }

    std::shared_ptr<context> shared;
    std::vector<std::unique_ptr<graph>> parts;
  };

  std::shared_ptr<context> shared_;
  int device_;
};

std::unique_ptr<runtime> shader_platform::open(int device) const {
  if (device_count() == 0) throw error(name() + (" cannot run here: " + why_no_device()));
  require_in_range("device", device, 0, device_count() - 1);
  const std::scoped_lock guard(mutex_);
  std::shared_ptr<context>& shared = opened_[device];
  if (!shared) shared = std::make_shared<context>(open_device(device));
  return std::make_unique<stream>(shared, device);
}

}  // namespace egg::detail::gpu
