// The inputs and outputs of the attention cases.
#pragma once

#include <cstddef>
#include <cstdint>

#include "bench/operands.hpp"

namespace egg::bench {

struct attention_shape {
  std::size_t sequences;
  std::size_t heads;
  std::size_t queries;  ///< of each sequence: all of its positions, or the last
  std::size_t keys;
  std::size_t head_size;

  [[nodiscard]] std::size_t width() const { return heads * head_size; }

  /// Of both products, for the keys that each query may see.
  [[nodiscard]] double macs() const {
    return static_cast<double>(sequences * width() * queries * (2 * keys - queries + 1));
  }
};

struct attention_operands {
  attention_shape size;
  matrix<std::int8_t> q = random_matrix(size.sequences * size.queries, size.width(), 1, 16);
  matrix<std::int8_t> k = random_matrix(size.sequences * size.keys, size.width(), 2, 16);
  matrix<std::int8_t> v = random_matrix(size.sequences * size.keys, size.width(), 3, 16);
  matrix<std::int8_t> out{q.rows, q.cols};
};

}  // namespace egg::bench
