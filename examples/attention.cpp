// Causal attention with rotary positions: a whole window at once, and then a token at a time
// against a key-value cache, with the same bits.

#include <cstddef>
#include <cstdint>
#include <egg/nn.hpp>
#include <exception>
#include <iostream>
#include <random>
#include <vector>

int main() try {
  constexpr std::size_t window = 24;
  constexpr std::size_t heads = 2;
  constexpr std::size_t head_size = 32;
  constexpr std::size_t width = heads * head_size;

  // Each row is one token's query, key and value, in Q4, as one product would leave them.
  std::vector<std::int8_t> values(window * 3 * width);
  std::minstd_rand random(std::random_device{}());
  for (std::int8_t& value : values) value = static_cast<std::int8_t>(random() % 61 - 30);
  const egg::matrix_view<std::int8_t> qkv(values.data(), window, 3 * width);
  const auto q = qkv.block(0, 0, window, width);
  const auto k = qkv.block(0, width, window, width);
  const auto v = qkv.block(0, 2 * width, window, width);

  const egg::rope_table angles(head_size, window);
  egg::rope(q, angles);
  egg::rope(k, angles);

  std::vector<std::int8_t> whole(window * width);
  egg::attention(q, k, v, {whole.data(), window, width}, {.heads = heads});

  // k and v serve as the cache, of which `length` rows are in use.
  std::vector<std::int8_t> decoded(window * width);
  for (std::size_t t = 0; t < window; ++t) {
    egg::attention(q.block(t, 0, 1, width), k, v, {&decoded[t * width], 1, width},
                   {.heads = heads, .length = t + 1});
  }

  std::cout << "cached decoding " << (decoded == whole ? "equals" : "differs from")
            << " the whole window\n";
  return decoded == whole ? 0 : 1;
} catch (const std::exception& cause) {
  std::cerr << cause.what() << '\n';
  return 1;
}
