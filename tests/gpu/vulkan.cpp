// What is Vulkan's own: finding a device, failing well, its limits, and its pipeline cache.
#ifdef EGG_WITH_VULKAN

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include "gpu/host/launches.hpp"
#include "gpu/vulkan/spirv.hpp"
#include "support/backends.hpp"
#include "support/brief_run.hpp"
#include "support/counted_platform.hpp"
#include "support/gpus.hpp"
#include "support/random_data.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test::vulkan_tests {
namespace {

using detail::gpu::backend_choice;
using detail::gpu::make_backend;
using watched_vulkan::now;

std::string refusal_of(const detail::gpu::platform& vulkan) {
  const backend_choice choice{{&vulkan}, false};
  std::ostringstream warnings;
  CHECK(choice.find("auto", {}, warnings).name() == best_backend().name());
  CHECK(choice.usable() == usable_backends());
  return error_from([&] { static_cast<void>(choice.find("vulkan", {}, warnings)); });
}

/// The sum of the variables that a SPIR-V module has in the storage class Workgroup.
std::size_t shared_bytes_in(std::span<const std::uint32_t> code) {
  enum : std::uint8_t {
    integer = 21,
    vector = 23,
    array = 28,
    pointer = 32,
    constant = 43,
    variable = 59
  };
  constexpr std::size_t header_words = 5;
  constexpr std::uint32_t workgroup = 4;
  std::map<std::uint32_t, std::size_t> known;  // a type's bytes, or a constant's value
  std::size_t total = 0;
  for (code = code.subspan(header_words); !code.empty(); code = code.subspan(code[0] >> 16)) {
    const std::uint32_t operation = code[0] & 0xffff;
    if (operation == integer) known[code[1]] = code[2] / 8;
    if (operation == vector) known[code[1]] = known[code[2]] * code[3];
    if (operation == array) known[code[1]] = known[code[2]] * known[code[3]];
    if (operation == pointer) known[code[1]] = known[code[3]];
    if (operation == constant) known[code[2]] = code[3];
    if (operation != variable || code[3] != workgroup) continue;
    REQUIRE(known[code[1]] > 0);
    total += known[code[1]];
  }
  return total;
}

TEST_SUITE_BEGIN("vulkan");

TEST_CASE("without a usable device, auto takes the CPU and a refusal gives the cause") {
  skip_without_vulkan();
  const auto no_loader = detail::gpu::vulkan::make_platform([] { return nullptr; });
  CHECK(mentions(refusal_of(*no_loader), "(libvulkan.so.1 is not installed): choose from auto"));
  CHECK(mentions(refusal_of(*watched_vulkan::open({.has_driver = false})), "no Vulkan driver"));
  CHECK(mentions(refusal_of(*watched_vulkan::open({.has_devices = false})),
                 "no driver found a device"));
  CHECK(mentions(refusal_of(*watched_vulkan::open({.has_int64 = false})), " lacks shaderInt64)"));
  CHECK(mentions(refusal_of(*watched_vulkan::open({.shared_bytes = (16 << 10) - 1})),
                 " lacks 16 KiB of shared memory)"));
  CHECK(mentions(error_from([&] { static_cast<void>(no_loader->open(0)); }), "not installed"));
}

TEST_CASE("the matmul takes the shared memory that every device has") {
  skip_without_vulkan();
  CHECK(watched_vulkan::open({.shared_bytes = 16 << 10})->device_count() > 0);
  for (const bool is_packed : {false, true})
    CHECK(shared_bytes_in(detail::gpu::vulkan::spirv_of("matmul", is_packed)) == 16 << 10);
}

TEST_CASE("auto takes a GPU, and never a software device") {
  skip_without_vulkan();
  for (const bool is_software : {true, false}) {
    const auto vulkan = watched_vulkan::open({.is_software = is_software});
    const backend_choice choice{{vulkan.get()}, false};
    std::ostringstream warnings;
    CHECK(choice.find("auto", {}, warnings).name() ==
          (is_software ? best_backend().name() : "vulkan"));
    CHECK((is_software ? choice.usable().back() : choice.usable().front()) == "vulkan");
    CHECK(choice.find("vulkan", 0, warnings).name() == "vulkan");
    CHECK(warnings.str().empty());
  }
}

TEST_CASE("auto says when a card's driver is too old") {
  skip_without_vulkan();
  const auto vulkan = watched_vulkan::open({.is_software = false, .version = VK_API_VERSION_1_1});
  std::ostringstream warnings;
  CHECK(backend_choice{{vulkan.get()}, false}.find("auto", {}, warnings).name() ==
        best_backend().name());
  CHECK(mentions(warnings.str(), "driver is too old"));
}

TEST_CASE("a software device does not hide a card whose driver is too old") {
  skip_without_vulkan();
  const auto vulkan = watched_vulkan::open({.has_old_card_too = true});
  for (const std::string name : {"auto", "vulkan"}) {
    std::ostringstream warnings;
    CHECK(backend_choice{{vulkan.get()}, false}.find(name, {}, warnings).name() ==
          (name == "auto" ? best_backend().name() : name));
    CHECK(mentions(warnings.str(), "driver is too old"));
  }
}

TEST_CASE("a lost device ends a run with its cause, and before one auto goes on") {
  skip_without_vulkan();
  const auto vulkan = watched_vulkan::open({.is_software = false});
  trainer run(brief_run(model_kind::gru, 4), corpus::from_bytes(word_salad(300)),
              make_backend(*vulkan, 0, atom_kind::dot));
  run.step();
  now.is_lost = true;
  CHECK(mentions(error_from([&] { run.step(); }), ") was lost"));
  std::ostringstream warnings;
  CHECK(backend_choice{{vulkan.get()}, false}.find("auto", {}, warnings).name() ==
        best_backend().name());
  CHECK(mentions(warnings.str(), ") was lost"));
}

TEST_CASE("a step's dispatches do not grow with a block, and no weights cross") {
  skip_without_vulkan();
  const auto vulkan = watched_vulkan::open();
  for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
    std::vector<std::size_t> dispatches;
    for (const std::size_t population : {4U, 130U, 1024U}) {
      counted_platform counted(*vulkan);
      trainer run(brief_run(kind, population), corpus::from_bytes(word_salad(300)),
                  make_backend(counted, 0, atom_kind::dot));
      // The first step grows buffers, and the second is the one that is kept.
      run.step();
      now.dispatches = 0;
      run.step();
      dispatches.push_back(now.dispatches);
      now = {};
      counted.moved = {};
      run.step();
      // One upload, the recording, and one download. Only the transfers are recorded anew.
      CHECK(now.submissions == 3);
      CHECK(now.dispatches == 2);
      CHECK(now.allocations == 0);
      CHECK(counted.moved.downloaded <= 128);
      CHECK(counted.moved.uploaded < run.model().parameter_count() / 4);
    }
    CHECK(dispatches.front() > 20);
    CHECK(dispatches == std::vector(3, dispatches.front()));
  }
}

TEST_CASE("blocks, text and dispatches keep within a device's limits") {
  skip_without_vulkan();
  const auto vulkan = watched_vulkan::open({.largest_allocation = 4 << 20, .most_groups = 50});
  const auto check_step = [&](const train_options& options, const std::string& bytes) {
    const corpus text = corpus::from_bytes(bytes);
    trainer tested(options, text, make_backend(*vulkan, 0, atom_kind::dot));
    trainer expected(options, text, best_backend());
    tested.step();
    expected.step();
    CHECK(tested.weights_hash() == expected.weights_hash());
  };
  // In one block, the logits alone would take 6 MiB.
  check_step(brief_run(model_kind::gru, 4096), word_salad(300));
  check_step(brief_run(model_kind::gru, 4), std::string(4 << 20, 'e') + word_salad(1 << 20));
}

TEST_CASE("an array that cannot shrink to the largest allocation is refused before any step") {
  skip_without_vulkan();
  const auto vulkan = watched_vulkan::open({.largest_buffer = 4 << 20});
  const backend where = make_backend(*vulkan, 0, atom_kind::dot);
  optimizer search({}, where);
  CHECK(mentions(error_from([&] { search.add({.rows = 4096, .cols = 2048}); }),
                 "allows arrays of 4.0 MiB, and one of 8.0 MiB is needed"));

  const corpus text = corpus::from_bytes(word_salad(300));
  train_options wide = brief_run(model_kind::gru, 4);
  wide.model.width = 512;
  // The gradient of the MLP.
  CHECK(mentions(error_from([&] { const trainer run(wide, text, where); }), "one of 8.0 MiB"));

  train_options lengthy = brief_run(model_kind::transformer, 4);
  lengthy.model.width = 32;
  lengthy.tokens = 1024;
  // The cache of the smallest block.
  CHECK(mentions(error_from([&] { trainer(lengthy, text, where).step(); }),
                 "one of 8.0 MiB is needed: lower width, tokens"));
}

TEST_CASE("a loop is whole, or the driver's cut is an error") {
  skip_without_vulkan();
  namespace gpu = detail::gpu;
  const auto vulkan = watched_vulkan::open();
  const auto stream = vulkan->open(0);
  constexpr std::size_t longest = 70'000;
  const std::vector<std::int8_t> ones(longest * gpu::unit, 1);
  auto* state = static_cast<std::int8_t*>(stream->allocate(ones.size()));
  auto* token = static_cast<gpu::u32*>(stream->allocate(sizeof(gpu::u32)));
  // One thread clears a unit in each round. The last case follows a refusal.
  for (const std::size_t rounds : {65'533UL, 65'534UL, 65'535UL, 65'536UL, longest, 65'000UL}) {
    CAPTURE(rounds);
    std::vector<std::int8_t> left(rounds * gpu::unit);
    stream->upload(state, ones.data(), left.size());
    const gpu::launch reset =
        gpu::launch_of(gpu::reset_task{gpu::shape_of(1, 1, left.size()), token, state}, 1);
    const std::string message = error_from([&] { stream->run({&reset, 1}); });
    stream->download(left.data(), state, left.size());
    if (message.empty()) {
      CHECK(std::ranges::count(left, 1) == 0);
    } else {
      CHECK(rounds > 65'000);
      CHECK(mentions(message, "cut a long loop short in the shader reset"));
    }
  }
}

TEST_CASE("many positions of a high rank are projected within a software driver's loops") {
  skip_without_vulkan();
  const auto vulkan = watched_vulkan::open();
  detail::checked_device checked(detail::gpu::make_device(vulkan->open(0), atom_kind::dot));
  constexpr std::size_t cols = 144;
  constexpr std::size_t positions = 30;
  const parameter_id matrix = checked.add(
      {"matrix", 16, cols, false, update_rule::sgd, false, detail::gradient_source::inputs});
  const detail::parameter_update update{{1, noise_kind::sign, 64, 16, cols, 3, 0},
                                        {update_rule::sgd, 0, 0, 1 << 24, 1 << 24}};
  const auto members = checked.make_block({});
  members->begin({&update.noise, 1}, 0);
  const detail::activations x = members->make_activations(cols, positions);
  for (std::size_t t = 0; t < positions; ++t) {
    const auto rows = detail::scrambled_bytes(t, members->members() * cols);
    members->write(x, t, {rows.data(), members->members(), cols});
  }
  members->observe(detail::matrix_part{{matrix.index, 16}}, x, {0, positions});
  members->accumulate(detail::scrambled_bytes(0, 5));
  CHECK_NOTHROW(checked.update({&update, 1}, {}, {}));
}

TEST_CASE("the pipeline cache is kept, and a damaged or unwritable one costs only time") {
  skip_without_vulkan();
  const temporary_folder folder;
  const char* const usual = std::getenv("XDG_CACHE_HOME");
  const std::string before = usual != nullptr ? usual : "";
  const auto bytes_read_at_start = [&](const char* name) {
    ::setenv("XDG_CACHE_HOME", (folder / name).c_str(), 1);
    CHECK(watched_vulkan::open()->open(0)->free_bytes() > 0);
    ::setenv("XDG_CACHE_HOME", before.c_str(), 1);
    return now.cache_bytes_read;
  };
  CHECK(bytes_read_at_start("cache") == 0);
  CHECK(bytes_read_at_start("cache") > 0);
  const std::filesystem::path file = *std::filesystem::directory_iterator(folder / "cache/egg");
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  CHECK(bytes_read_at_start("cache") == 0);
  CHECK(bytes_read_at_start("cache") > 0);
  std::ofstream(folder / "file") << "not a folder";
  CHECK(bytes_read_at_start("file") == 0);
}

TEST_SUITE_END();

}  // namespace
}  // namespace egg::test::vulkan_tests

#endif
