// Trains a language model from C++, saves it, and samples from the saved file. It needs egg::train.

#include <egg/train.hpp>
#include <iostream>
#include <string>

int main() try {
  // For files, folders and zstd: egg::corpus::load({"input.txt"}).
  std::string verse;
  for (int i = 0; i < 500; ++i) verse += std::to_string(i * 7 % 10) + " eggs in a basket\n";
  const egg::corpus text = egg::corpus::from_bytes(verse);
  const egg::corpus training = text.slice(0, text.size() - 500);
  const egg::corpus held_out = text.slice(training.size(), 500);

  egg::train_options options = egg::preset("small");
  options.optimizer.population = 256;
  egg::trainer run(options, training);

  const double before = run.evaluate(held_out).bits_per_byte;
  while (run.steps() < 200) run.step();
  const double after = run.evaluate(held_out).bits_per_byte;
  std::cout << "held-out bits per byte: " << before << " -> " << after << '\n';

  run.save("example.safetensors");
  const egg::language_model model = egg::language_model::load("example.safetensors");
  std::cout << model.sample({.length = 60}) << '\n';
  return after < before / 2 ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
