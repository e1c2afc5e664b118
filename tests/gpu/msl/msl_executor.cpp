#include "tests/gpu/msl/msl_executor.hpp"

#include <bit>
#include <functional>
#include <map>
#include <memory>
#include <metal_stdlib>
#include <string>
#include <utility>
#include <vector>

#include "gpu/dispatch/shader_platform.hpp"

// NOLINTBEGIN(readability-identifier-naming): Metal's keywords
#define kernel
#define constant
#define device
#define thread
#define threadgroup
#define is_function_constant_defined(name) ((name) = given, true)
namespace msl {
#include "copies.inc"
}  // namespace msl
#undef kernel
#undef constant
#undef device
#undef thread
#undef threadgroup
// NOLINTEND(readability-identifier-naming)

namespace egg::test {
namespace {

namespace gpu = detail::gpu;

template <class Arguments, class Task>
void call(void (*shader)(Arguments&, Task&, metal::uint, metal::uint3),
          gpu::dispatch_arguments& arguments, gpu::launch& given, gpu::u32 group) {
  static_assert(sizeof(Arguments) == sizeof(arguments) && sizeof(Task) <= sizeof(given.task));
  shader(reinterpret_cast<Arguments&>(arguments), reinterpret_cast<Task&>(given.task),
         fibres::thread(), {group, 0, 0});
}

template <auto Shader>
void run_thread(gpu::dispatch_arguments& arguments, gpu::launch& given, gpu::u32 group) {
  call(Shader, arguments, given, group);
}

auto thread_of(gpu::shader_variant shader) {
  using namespace msl;
  static const std::map<gpu::shader_variant,
                        void (*)(gpu::dispatch_arguments&, gpu::launch&, gpu::u32)>
      all = {
#include "rows.inc"
      };
  return all.at(shader);
}

struct host_buffer final : gpu::buffer {
  explicit host_buffer(std::size_t size) : bytes(size, std::byte{0xa5}) {
    mapped = bytes.data();
    address = std::bit_cast<gpu::u64>(mapped);
  }

  std::vector<std::byte> bytes;
};

class recording final : public gpu::graph {
 public:
  explicit recording(gpu::dispatch_plan plan) : plan_(std::move(plan)) {}

  void replay() override {
    for (const std::vector<gpu::dispatch>& submission : plan_.submissions) {
      for (const gpu::dispatch& each : submission) run(each);
    }
  }

 private:
  /// Groups run last to first, and their threads either way, since no shader may rely on an order.
  void run(const gpu::dispatch& each) {
    gpu::dispatch_arguments arguments{plan_.tables, 0, each.first_group};
    const auto body = thread_of(each.shader);
    for (gpu::u32 group = each.groups; group-- > 0;) {
      fibres::run_group([&] { body(arguments, plan_.launches[each.task], group); },
                        (each.first_group + group) % 2 == 1);
    }
  }

  gpu::dispatch_plan plan_;
};

class cpu final : public gpu::shader_device {
 public:
  /// Every array has a buffer of its own, whose ends AddressSanitizer guards.
  [[nodiscard]] gpu::device_properties properties() const override {
    return {
        "metal device 0 (executor)", std::size_t{1} << 32, std::size_t{1} << 30, {3, 1 << 24}, 0};
  }
  [[nodiscard]] std::unique_ptr<gpu::buffer> make_buffer(std::size_t bytes,
                                                         bool /*is_mapped*/) override {
    return std::make_unique<host_buffer>(bytes);
  }
  [[nodiscard]] std::unique_ptr<gpu::graph> record(gpu::dispatch_plan plan) override {
    return std::make_unique<recording>(std::move(plan));
  }
};

class one_cpu final : public gpu::shader_platform {
 public:
  [[nodiscard]] const char* name() const override { return "metal"; }
  [[nodiscard]] int device_count() const override { return 1; }
  [[nodiscard]] std::string why_no_device() const override { return ""; }

 protected:
  [[nodiscard]] std::unique_ptr<gpu::shader_device> open_device(int /*device*/) const override {
    return std::make_unique<cpu>();
  }
};

}  // namespace

const gpu::platform& msl_executor() {
  static const one_cpu only;
  return only;
}

}  // namespace egg::test
