// Writes what the egg program does not print to standard output, as raw numbers:
//
//   egg-probe logits CHECKPOINT TEXT   int16, tokens × classes: the unperturbed model on a document
//   egg-probe members CHECKPOINT TEXT  for each member of a GRU in the next step of training on
//                                      TEXT: int16 logits, tokens × 256; then all int64 losses
//   egg-probe gpt2 FOLDER PRECISION ID...  float logits, tokens × classes

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "egg/gpt2.hpp"
#include "egg/portable.hpp"
#include "egg/train.hpp"

namespace {

namespace detail = egg::detail;

template <class T>
void print(const std::vector<T>& values) {
  std::cout.write(reinterpret_cast<const char*>(values.data()),
                  static_cast<std::streamsize>(values.size() * sizeof(T)));
}

void print_logits(const std::string& checkpoint, const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw egg::error("cannot open " + path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  print(egg::language_model::load(checkpoint, egg::portable_backend()).logits(text));
}

void print_members(const std::string& checkpoint, const std::string& path) {
  const detail::checkpoint file(checkpoint);
  const egg::train_options& options = file.options();
  const egg::corpus text = egg::corpus::load({path});
  egg::optimizer weights(options.optimizer, egg::portable_backend());
  const detail::compiled_model model = detail::model_for(options);
  for (const egg::parameter& spec : model.parameters) weights.add(spec);
  file.restore(weights);

  const egg::population members = weights.ask();
  const detail::data_order order(options.optimizer.seed, options.tokens, weights.steps(),
                                 text.size());
  const auto block = weights.make_block();
  detail::program forward(model.steps, *detail::optimizer_access::of(weights).store, *block, 1);
  const std::size_t width = options.model.width;
  const detail::state_buffer stored_states =
      file.states_of({0, members.size()}, model.state_size());
  const egg::matrix_view<const std::int8_t> states(stored_states.data(), members.size(),
                                                   options.model.layers * width);
  const std::size_t classes = detail::byte_values;
  std::vector<std::int16_t> logits(members.size() * options.tokens * classes);
  const egg::matrix_view<std::int16_t> rows(logits.data(), members.size(),
                                            options.tokens * classes);
  std::vector<std::int64_t> losses;
  std::vector<std::uint32_t> inputs(block->members());
  std::vector<std::uint32_t> targets(block->members());

  for (std::size_t first = 0; first < members.size(); first += block->members()) {
    const std::size_t count = std::min(block->members(), members.size() - first);
    members.load(*block, first);
    for (std::size_t layer = 0; layer < options.model.layers; ++layer) {
      block->write(forward.states()[layer], 0, states.block(first, layer * width, count, width));
    }
    for (std::size_t t = 0; t < options.tokens; ++t) {
      for (std::size_t m = 0; m < count; ++m) {
        text.read(order.position((first + m) / options.group) + t, {&inputs[m], 1},
                  {&targets[m], 1});
      }
      block->write(forward.inputs(), {}, inputs);
      block->write(forward.targets(), {}, targets);
      forward.score({});
      forward.predict(0, rows.block(first, t * classes, count, classes));
    }
    std::ranges::copy(block->losses().first(count), std::back_inserter(losses));
  }
  print(logits);
  print(losses);
}

void print_gpt2_logits(const std::vector<std::string>& words) {
  const auto precision =
      words[2] == "int8" ? egg::gpt2_precision::int8 : egg::gpt2_precision::float32;
  std::vector<std::uint32_t> ids;
  for (std::size_t i = 3; i < words.size(); ++i)
    ids.push_back(static_cast<std::uint32_t>(std::stoul(words[i])));
  egg::gpt2_model::load(words[1], {precision})
      .read(ids, [](std::size_t /*first*/, egg::matrix_view<const float> logits) {
        for (std::size_t row = 0; row < logits.rows(); ++row)
          print(std::vector(logits.row(row), logits.row(row) + logits.cols()));
      });
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() == 3 && words[0] == "logits") {
      print_logits(words[1], words[2]);
    } else if (words.size() == 3 && words[0] == "members") {
      print_members(words[1], words[2]);
    } else if (words.size() > 3 && words[0] == "gpt2") {
      print_gpt2_logits(words);
    } else {
      throw egg::error(
          "usage: egg-probe logits|members CHECKPOINT TEXT, or gpt2 FOLDER PRECISION ID...");
    }
    return std::cout.flush() ? 0 : 1;
  } catch (const std::exception& cause) {
    std::cerr << cause.what() << '\n';
    return 1;
  }
}
