// Models that a user writes: how any graph is planned, and what a trainer does with one.

#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "egg/train/trainer.hpp"
#include "support/backends.hpp"
#include "support/brief_run.hpp"
#include "support/gpu_runs.hpp"
#include "support/gpus.hpp"
#include "support/random_data.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test {
namespace {

using detail::embedding_layer;
using detail::linear_layer;
using detail::norm_layer;

/// Any of the layers, each on any of the latest few values, so that values die in every order.
detail::tensor random_model(detail::graph& g, random_source& random) {
  const std::size_t width = g.options().width;
  std::vector<detail::tensor> values = {
      embedding_layer(g, "table", g.context().rows())(g.tokens())};
  std::vector<detail::tensor> states;
  const auto recent = [&] {
    return values[values.size() - 1 - random.below(std::min<std::size_t>(values.size(), 3))];
  };
  for (int i = 0; i < 14; ++i) {
    const std::string name = std::to_string(i);
    const detail::tensor a = recent();
    const detail::tensor b = recent();
    const std::size_t kind = random.below(7);
    if (kind == 0) values.push_back(a + b);
    if (kind == 1) values.push_back(a * b);
    if (kind == 2) values.push_back(norm_layer(g, name)(a));
    if (kind == 3) values.push_back(linear_layer(g, name, width, width)(a, {.plus = b}));
    if (kind == 4)
      values.push_back(rescaled(linear_layer(g, name, width, width)(a, {.keep_int16 = true}), 60));
    if (kind == 5) values.push_back(states.emplace_back(g.state()));
    if (kind == 6 && !states.empty()) {
      g.update(states.back(), a);
      states.pop_back();
    }
  }
  for (const detail::tensor& state : states) g.update(state, recent());
  return random.coin()
             ? head(recent())
             : linear_layer(g, "logits", g.context().rows(), width)(recent(), {.keep_int16 = true});
}

/// The last position's logits with no plan: a buffer for each value, and a position at a time.
std::vector<std::int16_t> logits_as_written(const detail::dataflow& flow,
                                            const detail::device& store,
                                            const std::vector<std::uint32_t>& tokens) {
  const auto members = store.make_block({.members = 1, .is_perturbed = false});
  members->begin({}, 0);
  std::vector<std::size_t> places(flow.values, SIZE_MAX);
  const auto place = [&](detail::buffer& value) {
    if (places[value.index] == SIZE_MAX) places[value.index] = members->allocate(value);
    value.index = places[value.index];
  };
  detail::token_rows inputs = flow.inputs;
  place(inputs);
  std::vector<detail::operation> ops = flow.ops;
  for (detail::operation& op : ops) detail::for_each_operand<detail::buffer>(op, place);
  for (const std::uint32_t token : tokens) {
    members->write(inputs, {}, {&token, 1});
    for (const detail::operation& op : ops) members->run(op, {});
  }
  std::vector<std::int16_t> logits(output_of(ops.back()).features);
  members->read({output_of(ops.back())}, 0, matrix_view(logits.data(), 1, logits.size()));
  logits.resize(flow.classes);
  return logits;
}

TEST_CASE("sharing buffers and tiling positions change no bit of any graph") {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    // The wider ones take several positions through a stage on lanes too.
    const std::size_t width = seed % 15 == 0 ? 512 : 16;
    detail::graph g(
        {.options = {.width = width}, .classes = seed % 7 == 0 ? 1100U : 40U, .window = 40});
    const detail::tensor output = random_model(g, random);
    const detail::dataflow as_written = g.flow();
    const detail::compiled_model model = g.compile(output);
    optimizer weights({.population = 2}, best_backend());
    for (const parameter& spec : model.parameters) weights.add(spec);
    const detail::device& store = *detail::optimizer_access::of(weights).store;
    const std::vector<std::uint32_t> tokens = random.indices(37, 40);
    const std::vector<std::int16_t> expected = logits_as_written(as_written, store, tokens);

    for (const bool on_lanes : {false, true}) {
      detail::model_runner runner(model, store, request_for(model, {1, 24, on_lanes}));
      runner.reset();
      std::vector<std::uint32_t> inputs;
      for (const std::uint32_t token : tokens)
        inputs.insert(inputs.end(), runner.members().members(), token);
      runner.read(inputs);
      std::vector<std::int16_t> logits(expected.size());
      runner.predict({logits.data(), 1, logits.size()});
      REQUIRE((logits == expected));
    }
  }
}

detail::tensor gated_unit(detail::graph& g) {
  const std::size_t width = g.options().width;
  const detail::tensor x = embedding_layer(g, "embedding", g.context().rows())(g.tokens());
  const detail::tensor before = g.state();
  const detail::tensor gate = linear_layer(g, "gate", width, width)(before);
  g.update(before, x);
  return head(x + gate * linear_layer(g, "up", width, width)(x));
}

train_options gated_run() {
  static const model_kind kind = experimental::register_model("gated-unit", gated_unit);
  train_options options = brief_run(model_kind::gru, 12);
  options.model.kind = kind;
  return options;
}

TEST_CASE("a registered model is saved under its name, and resumes exactly") {
  const temporary_folder folder;
  trainer whole(gated_run(), documents(), reference_backend());
  trainer first_half(gated_run(), documents(), best_backend());
  check_steps(first_half, whole, 2);
  first_half.save(folder / "model");
  trainer second_half = trainer::load(folder / "model", documents(), best_backend());
  check_steps(second_half, whole, 2);
  CHECK(language_model::load(folder / "model", best_backend()).options().model.kind ==
        gated_run().model.kind);
  CHECK(detail::options_to_json(gated_run())["model"] == "gated-unit");
  CHECK(mentions(error_from([] { experimental::register_model("gru", gated_unit); }),
                 "no other model"));
}

#ifndef EGG_TESTS_ARE_EMULATED
TEST_CASE("an operation that a GPU has no kernel for runs on the host") {
  const backend gpu = all_gpus().back().open();
  const auto store = detail::backend_access::open(gpu);
  REQUIRE(!store->make_block({})->supports(detail::multiply_op{}));
  check_run(gated_run(), documents(), gpu);
}
#endif

TEST_CASE("a model that is wired wrongly is refused, with the cause") {
  const auto refusal = [](const auto& forward) {
    return error_from([&] {
      detail::graph g({.options = {.width = 16}});
      static_cast<void>(g.compile(forward(g, embedding_layer(g, "embedding", 256)(g.tokens()))));
    });
  };
  using detail::graph;
  using detail::tensor;
  CHECK(refusal([](graph& /*g*/, const tensor& x) { return head(x); }).empty());
  CHECK(mentions(refusal([](graph& /*g*/, const tensor& x) { return x; }),
                 "must end with the linear layer"));
  CHECK(
      mentions(refusal([](graph& g, const tensor& x) { return linear_layer(g, "w", 256, 32)(x); }),
               "'w' takes an input of width 32, and was given 16"));
  CHECK(mentions(refusal([](graph& g, const tensor& x) { return linear_layer(g, "w", 20, 16)(x); }),
                 "multiples of 16"));
  CHECK(mentions(
      refusal([](graph& g, const tensor& x) { return x + linear_layer(g, "w", 32, 16)(x); }),
      "one width"));
  CHECK(mentions(refusal([](graph& g, const tensor& /*x*/) {
                   return embedding_layer(g, "few", 16)(g.tokens());
                 }),
                 "a row for every id"));
  CHECK(mentions(refusal([](graph& g, const tensor& x) { return g.update(x, x); }),
                 "that `state` returned"));
  CHECK(mentions(refusal([](graph& g, const tensor& x) {
                   return head(linear_layer(g, "w", 16, 16)(x, {.keep_int16 = true}));
                 }),
                 "only be rescaled"));
  CHECK(mentions(refusal([](graph& /*g*/, const tensor& /*x*/) { return head(tensor{}); }),
                 "before it was given a value"));
  CHECK(mentions(refusal([](graph& g, const tensor& x) { return head(x + g.state()); }),
                 "never updated"));
  CHECK(mentions(refusal([](graph& g, const tensor& x) {
                   return linear_layer(g, "w", 256, 16)(
                       x, {.function = activation::relu, .keep_int16 = true});
                 }),
                 "no function"));
  CHECK(mentions(refusal([](graph& g, const tensor& x) {
                   return linear_layer(g, "down", 256,
                                       65'536)(linear_layer(g, "up", 65'536, 16)(x));
                 }),
                 "65535 inputs"));
  graph earlier({.options = {.width = 16}});
  const linear_layer kept(earlier, "kept", 256, 16);
  CHECK(mentions(refusal([&](graph& /*g*/, const tensor& x) { return kept(x); }), "earlier call"));
}

TEST_CASE("a state that is copied into another keeps its own update") {
  detail::graph g({.options = {.width = 16}});
  const detail::tensor x = embedding_layer(g, "embedding", 256)(g.tokens());
  const detail::tensor first = g.state();
  const detail::tensor second = g.state();
  g.update(second, g.update(first, x));
  const std::vector<detail::operation>& ops = g.flow().ops;
  CHECK(output_of(ops[ops.size() - 2]) == first.values);
  CHECK(output_of(ops.back()) == second.values);
}

TEST_CASE("a layer that is called twice takes one position at a time, whatever the tiling") {
  detail::graph g({.options = {.width = 16}});
  detail::tensor x = embedding_layer(g, "embedding", 256)(g.tokens());
  const norm_layer norm(g, "shared.");
  const linear_layer shared(g, "shared", 16, 16);
  for (int i = 0; i < 2; ++i) x = shared(norm(x), {.plus = x});
  CHECK(g.compile(head(x)).steps.is_recurrent == std::vector<std::uint8_t>{0, 0, 1, 1, 1, 0, 0, 0});
}

/// Its table has that name, and it has a layer more if that is set.
struct {
  const char* table = "table";
  bool is_deeper = true;
} edited;

detail::tensor edited_model(detail::graph& g) {
  const detail::tensor x = embedding_layer(g, edited.table, g.context().rows())(g.tokens());
  return head(edited.is_deeper ? linear_layer(g, "extra", x.features(), x.features())(x) : x);
}

TEST_CASE("a checkpoint takes no name of its own, and no model but the one that was trained") {
  const temporary_folder folder;
  train_options options = brief_run(model_kind::gru, 4);
  options.model.kind = experimental::register_model("edited", edited_model);
  trainer(options, documents(), best_backend()).save(folder / "model");
  edited.is_deeper = false;
  CHECK(mentions(error_from([&] { language_model::load(folder / "model", best_backend()); }),
                 "that its model lacks"));
  for (const char* name : {"vocabulary", "recurrent_states", "optimizer.table"}) {
    edited.table = name;
    CHECK(mentions(error_from([&] { trainer(options, documents(), best_backend()); }),
                   "its own use for the name"));
  }
  nlohmann::json stored = detail::options_to_json(options);
  stored["model"] = "unheard-of";
  CHECK(mentions(error_from([&] { detail::options_from_json(stored); }), "calls `register_model`"));
}

}  // namespace
}  // namespace egg::test
