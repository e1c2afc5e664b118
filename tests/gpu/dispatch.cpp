// What Vulkan and Metal share: how launches are cut, and where arrays lie.

#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "gpu/dispatch/heap.hpp"
#include "gpu/host/gpu_device.hpp"
#include "gpu/host/launches.hpp"
#include "support/gpus.hpp"
#include "support/random_data.hpp"

namespace egg::test::dispatch_tests {
namespace {

namespace gpu = detail::gpu;

/// Its buffers are only addresses.
struct empty_device final : gpu::shader_device {
  [[nodiscard]] gpu::device_properties properties() const override {
    return {"", 1 << 24, 1 << 24, {}, 1 << 16};
  }
  [[nodiscard]] std::unique_ptr<gpu::buffer> make_buffer(std::size_t /*bytes*/,
                                                         bool /*is_mapped*/) override {
    auto made = std::make_unique<gpu::buffer>();
    made->address = ++buffers << 32;
    return made;
  }
  [[nodiscard]] std::unique_ptr<gpu::graph> record(gpu::dispatch_plan /*plan*/) override {
    return nullptr;
  }

  gpu::u64 buffers = 0;
};

/// At the highest rank, and with a gradient's K long enough for groups to split it. A checked
/// device throws at the first difference from the reference.
[[maybe_unused]] void check_both_tiles(const gpu::platform& shaders) {
  constexpr std::size_t depth = 144;
  for (const std::size_t outputs : {48U, 80U}) {
    detail::checked_device checked(gpu::make_device(shaders.open(0), atom_kind::dot));
    const parameter_id weights = checked.add({"tiles", outputs, depth, false, update_rule::sgd});
    checked.assign_weights(weights, detail::scrambled_bytes(0, outputs * depth));
    const auto members = checked.make_block({});
    const detail::activations x = members->make_activations(depth);
    const auto rows = detail::scrambled_bytes(1, members->members() * depth);
    members->write(x, 0, {rows.data(), members->members(), depth});
    detail::noise_spec noise{2, noise_kind::gaussian, max_rank, outputs, depth, 1, 8};
    // Only the larger multiplier needs 64 bits.
    for (const int multiplier : {1, 1024}) {
      noise.multiplier = multiplier;
      members->begin({&noise, 1}, 0);
      const auto kind = multiplier > 1 ? detail::buffer_kind::words : detail::buffer_kind::bytes;
      members->run(
          detail::linear_op{
              members->make_activations(outputs, 1, kind), x, {{weights.index, outputs}}, {10}},
          {});
    }
    const detail::parameter_update update{noise, {update_rule::sgd, 0, 0, 1 << 24, 1 << 24}};
    checked.update({&update, 1}, {detail::scrambled_bytes(3, 40)}, {});
  }
}

#ifdef EGG_WITH_VULKAN
TEST_CASE("both tiles give the reference's bits on Vulkan" * doctest::test_suite("vulkan")) {
  skip_without_vulkan();
  CHECK_NOTHROW(check_both_tiles(*validated_vulkans().front()));
}
#endif

TEST_SUITE_BEGIN("gpu");

#ifdef EGG_HAS_MSL_EXECUTOR
TEST_CASE("both tiles give the reference's bits as Metal source") {
  CHECK_NOTHROW(check_both_tiles(msl_executor()));
}
#endif

TEST_CASE("a plan runs every group once and in order, within both limits") {
  const auto matmul = [](std::size_t size) {
    return gpu::matmul_launch(gpu::atom_kind::dot, gpu::plain_matmul({}, {}, 131'072, size, size));
  };
  const std::vector launches{matmul(64), matmul(4096),
                             gpu::launch_of(gpu::elementwise_task{}, 1 << 25), matmul(64)};
  const gpu::dispatch_limits limits{65'535, gpu::dispatch_limits::work_for(false)};
  const gpu::dispatch_plan plan = gpu::plan_dispatches(launches, limits, 0);
  gpu::u32 task = 0;
  gpu::u32 done = 0;
  for (const std::vector<gpu::dispatch>& submission : plan.submissions) {
    gpu::u64 work = 0;
    for (const gpu::dispatch& each : submission) {
      REQUIRE((each.task == task && each.first_group == done && each.groups <= limits.groups));
      work += each.groups * gpu::work_of_group(launches[task]);
      done += each.groups;
      if (done < gpu::groups_of(launches[task])) continue;
      done -= gpu::groups_of(launches[task++]);
    }
    CHECK(work <= limits.work);
  }
  CHECK((task == launches.size() && done == 0));
  // The large matmul is 2⁴¹ multiply-adds.
  CHECK(plan.submissions.size() >= 32);
  CHECK(plan.submissions.size() <= 40);
}

TEST_CASE("a matmul takes the small tile where the large one would be half empty") {
  const auto choice = [](std::size_t rows, std::size_t cols) {
    const gpu::launch one =
        gpu::matmul_launch(gpu::atom_kind::dot, gpu::plain_matmul({}, {}, rows, cols, 256));
    const gpu::dispatch made =
        gpu::plan_dispatches({&one, 1}, {65'535, UINT64_MAX}, 0).submissions.at(0).at(0);
    return std::pair(made.shader.constant - static_cast<gpu::u32>(gpu::matmul_output::bytes),
                     made.groups);
  };
  CHECK(choice(1, 16) == std::pair(64U, 1U));
  CHECK(choice(1024, 64) == std::pair(64U, 16U));
  CHECK(choice(64, 272) == std::pair(64U, 5U));
  CHECK(choice(65, 80) == std::pair(128U, 1U));
  CHECK(choice(1024, 272) == std::pair(128U, 24U));
}

TEST_CASE("arrays share buffers without overlap, and all memory comes back") {
  empty_device device;
  gpu::heap memory(device);
  random_source random(1);
  std::map<gpu::u64, std::size_t> held;
  for (int round = 0; round < 2000; ++round) {
    const std::size_t bytes = 1 + random.below(round % 100 == 0 ? 100'000 : 2000);
    const gpu::u64 address = memory.allocate(bytes);
    REQUIRE((address != 0 && address % 16 == 0 && held.emplace(address, bytes).second));
    if (round % 3 != 0) continue;
    const auto gone =
        std::next(held.begin(), static_cast<std::ptrdiff_t>(random.below(held.size())));
    memory.release(gone->first);
    held.erase(gone);
  }
  CHECK(device.buffers < 60);
  CHECK(memory.allocate(memory.free_bytes() + 1) == 0);
  gpu::u64 end = 0;
  for (const auto& [address, bytes] : held) {
    CHECK(address >= end);
    end = address + bytes;
    memory.release(address);
  }
  CHECK(memory.free_bytes() == device.properties().memory);
}

TEST_SUITE_END();

}  // namespace
}  // namespace egg::test::dispatch_tests
