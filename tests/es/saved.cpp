#include "egg/es/saved.hpp"

#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "egg/es/optimizer.hpp"
#include "es/helpers.hpp"
#include "support/backends.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test {
namespace {

optimizer with_history(update_rule rule) {
  optimizer search({.population = 10,
                    .seed = 7,
                    .rank = 2,
                    .fitness = fitness_shaping::dead_zone,
                    .fitness_bits = 9,
                    .rule = rule,
                    .lr = 3,
                    .warmup_steps = 5,
                    .weight_decay = 1,
                    .average = 0.5},
                   best_backend());
  search.add({.name = "w", .rows = 3, .cols = 5, .mean = -4, .lr_scale = 2, .decay_scale = 3});
  search.add({.kind = parameter_kind::vector, .cols = 4, .sigma_scale = 0.5});
  for (std::uint64_t step = 0; step < 3; ++step) search.tell(random_fitness(10, step));
  return search;
}

TEST_CASE("a restored optimiser continues as the saved one does") {
  for (int rule = 0; rule < 4; ++rule) {
    optimizer straight = with_history(static_cast<update_rule>(rule));
    optimizer resumed = optimizer::restore(straight.save(), reference_backend());
    CHECK(resumed.steps() == 3);
    CHECK(resumed.parameters()[0].name == "w");
    CHECK(resumed.options().fitness_bits == 9);
    straight.tell(random_fitness(10));
    resumed.tell(random_fitness(10));
    CHECK(resumed.weights_hash() == straight.weights_hash());
    CHECK((resumed.save() == straight.save()));
  }
}

TEST_CASE("bytes that are cut, altered, newer or foreign are refused") {
  const std::vector<std::byte> whole = with_history(update_rule::adamw).save();
  const auto refusal = [](std::span<const std::byte> given) {
    return error_from([&] { optimizer::restore(given, reference_backend()); });
  };
  for (std::size_t at = 0; at < whole.size(); at += 5) {
    std::vector<std::byte> altered = whole;
    altered[at] ^= std::byte{2};
    const char* cause = at < 8 ? "not the bytes" : "altered";
    CHECK(mentions(refusal(altered), at >= 8 && at < 16 ? "newer" : cause));
    CHECK(mentions(refusal(std::span(whole).first(at)), cause));
  }

  detail::saved_optimizer forged = detail::read_saved(whole);
  forged.parameters[0].rows = 4;
  CHECK(mentions(refusal(detail::write_saved(forged)), "'w' is missing, or has the wrong"));
  forged.parameters[0].rows = forged.parameters[0].cols = 1 << 24;
  CHECK(mentions(refusal(detail::write_saved(forged)), "altered"));
}

// The file was written by an x86 build, from `with_history(update_rule::adamw)`.
TEST_CASE("an optimiser of format 1 opens, and continues as it always has") {
  const std::string file = read_file(EGG_TEST_DATA "/optimizer-1.bin");
  optimizer search = optimizer::restore(std::as_bytes(std::span(file)), best_backend());
  CHECK(search.weights_hash() == "abe04da190c9f6ba");
  search.tell(std::vector{9, 1, 0, 4, 4, 4, -7, 2, 30, 8});
  CHECK(search.weights_hash() == "0315804770db3f85");
}

}  // namespace
}  // namespace egg::test
