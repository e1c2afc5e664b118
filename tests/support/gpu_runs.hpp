// Training runs on a GPU, beside the same on the CPU.
#pragma once

#include <doctest/doctest.h>

#include <cstddef>
#include <string>

#include "egg/train/trainer.hpp"
#include "support/backends.hpp"
#include "support/random_data.hpp"

namespace egg::test {

/// Short, so that streams wrap, and with documents that start inside them.
inline corpus documents() {
  std::string text = word_salad(300);
  for (std::size_t i = 7; i < text.size(); i += 23) text[i] = '\0';
  return corpus::from_bytes(text);
}

/// Every step's statistics and every array of the optimiser are the CPU's.
inline void check_steps(trainer& tested, trainer& expected, int steps) {
  for (int step = 0; step < steps; ++step) {
    CAPTURE(step);
    const step_statistics got = tested.step();
    const step_statistics wanted = expected.step();
    CHECK(got.bits_per_byte == wanted.bits_per_byte);
    CHECK(got.bits_per_token == wanted.bits_per_token);
    REQUIRE(tested.weights_hash() == expected.weights_hash());
  }
  CHECK((tested.model().optimizer().save() == expected.model().optimizer().save()));
}

inline void check_run(const train_options& options, const corpus& text, const backend& where) {
  trainer tested(options, text, where);
  trainer expected(options, text, best_backend());
  check_steps(tested, expected, 2);
  const corpus held_out = text.slice(0, options.tokens + 2);
  CHECK(tested.evaluate(held_out).bits_per_byte == expected.evaluate(held_out).bits_per_byte);
}

}  // namespace egg::test
