// Pairs whose episodes differ in length, so that each slice makes its own number of `inputs` calls.

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/es/optimizer.hpp"
#include "es/helpers.hpp"
#include "support/backends.hpp"
#include "support/gpus.hpp"

namespace egg::test::recorded {
namespace {

constexpr std::size_t pairs = 90;
constexpr std::size_t cols = 7;
constexpr std::size_t turns = 5;
constexpr std::size_t matrices = 3;  // the last is tied

/// The first two matrices are used together, and the third at other times.
bool takes_part(std::size_t matrix, std::size_t pair, std::size_t turn) {
  return pair % 11 != 3 && detail::mix(matrix / 2, pair * turns + turn) % 3 != 0;
}

void tell_pairs(optimizer& search, std::size_t first, std::size_t count) {
  observations seen = search.ask().observe(2 * first, 2 * count);
  std::vector<std::uint32_t> tokens(2 * count);
  for (std::size_t m = 0; m < 2 * count; ++m)
    tokens[m] = static_cast<std::uint32_t>((2 * first + m) % 5);
  seen.rows({matrices - 1}, tokens);
  for (std::size_t matrix = 0; matrix < matrices; ++matrix) {
    bool has_called = false;
    for (std::size_t turn = 0; turn < turns; ++turn) {
      int8s x(2 * count * cols);
      for (std::size_t i = 0; i < x.size(); ++i) {
        const std::size_t at = 2 * first * cols + i;
        if (!takes_part(matrix, at / cols / 2, turn)) continue;
        x[i] = static_cast<std::int8_t>(1 + detail::mix(matrix * turns + turn, at) % 90);
      }
      const bool is_needed = x != int8s(x.size()) || (turn == turns - 1 && !has_called);
      if (is_needed) seen.inputs({matrix}, {x.data(), 2 * count, cols});
      has_called = has_called || is_needed;
    }
  }
  const std::vector<std::int64_t> fitness = random_fitness(2 * pairs, search.steps());
  search.tell_slice(seen, std::span(fitness).subspan(2 * first, 2 * count));
}

std::vector<std::byte> after_slices_of(std::size_t size, const backend& where) {
  optimizer search({.population = 2 * pairs, .rank = 2, .estimator = estimator_kind::projected},
                   where);
  search.add({.rows = 3, .cols = cols});
  search.add({.rows = 2, .cols = cols});
  search.add({.kind = parameter_kind::tied, .rows = 5, .cols = cols});
  for (; search.steps() < 2; search.finish_step()) {
    for (std::size_t first = 0; first < pairs; first += size)
      tell_pairs(search, first, std::min(size, pairs - first));
  }
  return search.save();
}

TEST_CASE("slices may make different numbers of inputs calls, and give one result") {
  // A pair that is told alone makes just its own calls.
  const std::vector<std::byte> expected = after_slices_of(1, reference_backend());
  for (const backend& where : all_backends()) {
    for (const std::size_t size : {std::size_t{2}, std::size_t{25}, pairs}) {
      INFO(where.name(), ", slices of ", size);
      CHECK((after_slices_of(size, where) == expected));
    }
  }
  const std::vector<gpu_case> gpus = all_gpus();
  if (!gpus.empty()) CHECK((after_slices_of(pairs, gpus.back().open()) == expected));
}

}  // namespace
}  // namespace egg::test::recorded
