// A language model of your own: gated MLPs, each of which also sees the token before. The trainer,
// checkpoints, sampling and every back end take it as they take the GRU.
//
//   egg-example-own_model [TEXT]

#include <egg/train.hpp>
#include <iostream>
#include <string>

namespace {

using namespace egg::experimental;

tensor gated_mlp(graph& g) {
  const std::size_t width = g.options().width;
  tensor x = embedding_layer(g, "embedding", g.context().rows())(g.tokens());
  for (std::size_t i = 0; i < g.options().layers; ++i) {
    const std::string name = "layers." + std::to_string(i) + ".";
    const norm_layer norm(g, name);
    const linear_layer recall(g, name + "recall", 2 * width, width);
    const linear_layer gate(g, name + "gate", 2 * width, width);
    const linear_layer up(g, name + "up", 2 * width, width);
    const linear_layer down(g, name + "down", width, 2 * width);

    const tensor now = norm(x);
    const tensor before = g.state();
    const tensor recalled = recall(before);
    g.update(before, now);
    const tensor opening = gate(now, {.plus = recalled, .function = egg::activation::gelu});
    x = down(opening * up(now), {.plus = x});
  }
  return head(x);
}

std::string rhyme() {
  std::string text;
  for (int i = 0; i < 200; ++i) text += "the cat sat on the mat, and the rat ran at the hat. ";
  return text;
}

}  // namespace

int main(int argc, char** argv) try {
  egg::train_options options = egg::preset("layers");
  options.model.kind = register_model("gated-mlp", gated_mlp);
  options.optimizer.population = 128;

  const egg::corpus text =
      argc > 1 ? egg::corpus::load({argv[1]}) : egg::corpus::from_bytes(rhyme());
  const egg::corpus training = text.slice(0, text.size() * 19 / 20);
  const egg::corpus held_out = text.slice(training.size(), text.size() - training.size());
  egg::trainer run(options, training);
  while (run.steps() < 150) run.step();

  const double score = run.evaluate(held_out).bits_per_byte;
  const double unigram = egg::score_baselines(training, held_out).unigram;
  std::cout << score << " bits per byte; counting bytes gives " << unigram << '\n'
            << run.model().sample({.length = 80}) << '\n';
  return score < unigram ? 0 : 1;
} catch (const std::exception& cause) {
  std::cerr << cause.what() << '\n';
  return 1;
}
