#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "egg/es/optimizer.hpp"
#include "support/random_data.hpp"

namespace egg::test {

using int8s = std::vector<std::int8_t>;

inline int8s copy_of(matrix_view<const std::int8_t> weights) {
  return {weights.data(), weights.data() + weights.rows() * weights.cols()};
}

inline std::vector<std::int64_t> random_fitness(std::size_t members, std::uint64_t seed = 3) {
  random_source random(seed);
  std::vector<std::int64_t> fitness(members);
  for (std::int64_t& each : fitness) each = random.between(-1000, 1000);
  return fitness;
}

}  // namespace egg::test
