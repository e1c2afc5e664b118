// Continues a prompt with a pretrained GPT-2. Link egg::gpt2, and give it a model's folder.

#include <egg/gpt2.hpp>
#include <iostream>
#include <string_view>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "name a model's folder, such as models/gpt2\n";
    return 2;
  }
  egg::gpt2_model model = egg::gpt2_model::load(argv[1]);
  const egg::sample_options options{.prompt = "The best way to boil an egg is", .length = 30};
  std::cout << options.prompt;
  model.generate(options, [](std::string_view piece) { std::cout << piece << std::flush; });

  const auto tokens = model.tokenizer().encode(options.prompt);
  std::cout << "\nThe prompt's perplexity is " << model.perplexity(tokens).perplexity << '\n';
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
