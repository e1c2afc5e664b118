// Whole training steps, update included, and the same forward pass and loss with no noise and no
// update. Only the dense forward multiplies count toward the rates, and attention's do not.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "bench/kernel_rows.hpp"
#include "bench/letters.hpp"
#include "bench/matrix.hpp"
#include "bench/peers/peers.hpp"
#include "egg/train/trainer.hpp"

namespace egg::bench {
namespace {

/// The first `size` bytes of a text, which is repeated if it is shorter.
corpus first_bytes(const corpus& text, std::size_t size) {
  std::vector<std::uint32_t> inputs(size);
  std::vector<std::uint32_t> targets(size);
  text.read(0, inputs, targets);
  return corpus::from_bytes(std::string(targets.begin(), targets.end()));
}

struct model_case {
  std::string shape;
  train_options options;
  corpus text;
  std::string checkpoint{};  ///< of trained weights, if not fresh ones
  std::string inputs = "fresh";

  /// The products of one token.
  std::vector<bench::shape> products() const {
    const std::size_t members = options.optimizer.population;
    const std::size_t width = options.model.width;
    std::vector<bench::shape> shapes = {{members, detail::byte_values, width}};
    for (std::size_t i = 0; i < options.model.layers; ++i) {
      if (options.model.kind == model_kind::gru) {
        shapes.insert(shapes.end(), 4, {members, width, width});
      } else {
        shapes.insert(shapes.end(), {{members, 3 * width, width}, {members, width, width}});
      }
      shapes.insert(shapes.end(), {{members, 4 * width, width}, {members, width, 4 * width}});
    }
    return shapes;
  }

  std::map<std::string, double> counters(std::size_t member_tokens) const {
    std::size_t weights = 0;
    for (const bench::shape& size : products()) weights += size.n * size.k;
    return {{"macs", static_cast<double>(member_tokens * weights)},
            {"items", static_cast<double>(member_tokens)}};
  }

  std::shared_ptr<trainer> start(const backend& where) const {
    auto run = std::make_shared<trainer>(options, text, where);
    // A checkpoint resumes only with its own population and text, so its weights are moved in.
    if (!checkpoint.empty()) {
      detail::checkpoint(checkpoint).restore(const_cast<optimizer&>(run->model().optimizer()));
    }
    return run;
  }

  /// The weights after a short step, and their score on a few bytes.
  std::string small_result(const backend& where) const {
    model_case few = *this;
    few.options = for_check(options);
    const std::shared_ptr<trainer> run = few.start(where);
    run->step();
    return run->weights_hash() + std::to_string(run->evaluate(first_bytes(text, 4)).bits_per_byte);
  }
};

/// The share of a step's dense multiplies that run in bounded 16-bit sums, over 128 members.
double bounded_share(model_case model, const detail::kernel_table& kernels) {
  static decltype(kernels.on_lanes<detail::linear_op>()) matmul = nullptr;
  static double multiplies[2];
  matmul = kernels.on_lanes<detail::linear_op>();
  multiplies[0] = multiplies[1] = 0;
  detail::kernel_table counting = kernels;
  static_cast<detail::lane_entry<detail::linear_op>&>(counting).kernel =
      [](detail::lane_values y, detail::lane_values x, const detail::block_weights& w,
         auto... rest) {
        const bool bounded = matmul(y, x, w, rest...);
        multiplies[bounded ? 1 : 0] += static_cast<double>(w.rows * w.cols);
        return bounded;
      };
  model.options.optimizer.population = 128;
  model.start(detail::backend_access::unchecked(counting).with_threads(1))->step();
  return multiplies[1] / (multiplies[0] + multiplies[1]);
}

ready_case step_case(const model_case& model, const backend& where) {
  return {[run = model.start(where)] { run->step(); },
          model.counters(model.options.optimizer.population * model.options.tokens)};
}

ready_case inference_case(const model_case& model, const backend& where) {
  // Evaluation gives each member a chunk, and 64 members fill the widest block.
  const std::size_t bytes =
      64 * detail::evaluation_chunks::full_length * static_cast<std::size_t>(where.threads());
  return {[run = model.start(where), text = first_bytes(model.text, bytes)] {
            static_cast<void>(run->evaluate(text));
          },
          model.counters(bytes)};
}

/// One token's products alone, with the caches as much on the peer's side as a bare product has
/// them: at most 1,024 members, and one set of operands for each shape.
ready_case bare_products(const model_case& model, const peer& library, int threads) {
  const std::size_t members = std::min<std::size_t>(model.options.optimizer.population, 1024);
  std::map<std::string, double> counters = model.counters(members);
  std::map<std::pair<std::size_t, std::size_t>, work> of_shape;
  std::vector<work> products;
  for (const shape& size : model.products()) {
    work& product = of_shape[{size.n, size.k}];
    if (!product) {
      const auto in = std::make_shared<operands>(shape{members, size.n, size.k}, typical);
      bind_plain_loop(*in, 1)();
      const detail::aligned_buffer<std::int32_t> exact = in->sums.values;
      in->reset_outputs();
      product = [in, run = library.bind(*in, threads)] { run(); };
      product();
      counters["outputs"] += static_cast<double>(exact.size());
      counters["wrong"] += std::inner_product(exact.begin(), exact.end(), in->sums.values.begin(),
                                              0, std::plus{}, std::not_equal_to{});
    }
    products.push_back(product);
  }
  return {[products] {
            for (const work& product : products) product();
          },
          counters};
}

group model_group(const settings& chosen, const model_case& model, bool trains, int threads) {
  const bool is_slow = model.options.model.width >= 256;
  group result{trains ? "step" : "inference", model.shape, model.inputs, threads, is_slow};
  result.family = model.shape;
  if (model.shape == "pairs-x10") result.family = "pairs";
  if (model.shape == "d-eggs") result.family = "paper";
  const shared_lazily<std::string> reference(
      [=] { return std::make_shared<std::string>(model.small_result(reference_backend())); });
  const auto checked = [=](const backend& where) {
    ready_case ready = trains ? step_case(model, where) : inference_case(model, where);
    const std::shared_ptr<std::string> expected = reference();
    ready.run = [expected, run = ready.run] { run(); };
    ready.counters["outputs"] = 1;
    ready.counters["wrong"] = model.small_result(where) == *expected ? 0 : 1;
    return ready;
  };
  for (const detail::kernel_table* each : chosen.variants) {
    const bool is_long = is_slow || model.options.optimizer.population > 8192;
    if (is_long && each->name == reference_backend().name()) continue;
    result.cases.push_back({each->name, [=] {
                              ready_case ready = checked(backend_of(*each, threads));
                              if (trains && threads == 1 && each->bounded_sums) {
                                ready.counters["bounded_share"] = bounded_share(model, *each);
                              }
                              return ready;
                            }});
  }
  if (chosen.with_native) {
    result.cases.push_back(
        {"native", [=] { return checked(directly_included_backend().with_threads(threads)); }});
  }
  for (const peer& each : peers()) {
    // Draws multiply more than a token's own products, and only parts of the head.
    if (!trains || !each.shares_threads ||
        model.options.optimizer.estimator == estimator_kind::nodes)
      continue;
    result.cases.push_back({each.name, [=] { return bare_products(model, each, threads); }, true});
  }
  return result;
}

std::vector<model_case> model_cases(const settings& chosen) {
  const corpus text = step_text(chosen);
  const auto resized = [](train_options options, std::size_t width, std::size_t population) {
    options.model.width = width;
    options.model.layers = 1;
    options.optimizer.population = population;
    options.tokens = 8;
    return options;
  };
  train_options pairs = preset("pairs");
  train_options paper = preset("paper");
  train_options transformer = preset("pairs", model_kind::transformer);
  if (chosen.quick) {
    transformer.optimizer.population = 256;
    pairs.optimizer.population = 1024;
    paper.optimizer.population = 64;
  }
  std::vector<model_case> models = {{"pairs", pairs, text},
                                    {"pairs-x10", pairs, text},
                                    {"sgd-16x1", resized({}, 16, 2048), text},
                                    {"sgd-64x1", resized({}, 64, 2048), text},
                                    {"paper-16x1", resized(preset("paper"), 16, 1024), text},
                                    {"paper-64x1", resized(preset("paper"), 64, 1024), text},
                                    {chosen.quick ? "paper-64-members" : "paper", paper, text},
                                    {"transformer", transformer, text},
                                    {"small", preset("small"), text},
                                    {"layers", preset("layers"), text}};
  if (!chosen.quick) models.push_back({"d-eggs", preset("d-eggs"), text});
  models[1].options.optimizer.population *= 10;
  for (const std::string& path : chosen.trained) {
    const detail::checkpoint file(path);
    const train_options& saved = file.options();
    const auto match = std::ranges::find_if(models, [&](const model_case& model) {
      const train_options& options = model.options;
      // A table's size depends on the text that trained it.
      return saved.model.ngrams == 0 && options.model.kind == saved.model.kind &&
             file.vocab().is_bytes() && options.model.width == saved.model.width &&
             options.model.layers == saved.model.layers &&
             options.optimizer.rule == saved.optimizer.rule &&
             options.optimizer.estimator == saved.optimizer.estimator &&
             (options.optimizer.average > 0) == (saved.optimizer.average > 0);
    });
    if (match == models.end()) {
      detail::throw_file_error(
          path, "no step of the matrix has its model: train one with a preset that has no tables");
    }
    const model_case added{match->shape, match->options, text, path,
                           "step-" + std::to_string(file.steps())};
    if (std::ranges::any_of(models, [&](const model_case& model) {
          return model.shape == added.shape && model.inputs == added.inputs;
        })) {
      detail::throw_file_error(path, "another checkpoint has its model and step: leave one out");
    }
    models.push_back(added);
  }
  return models;
}

}  // namespace

train_options for_check(train_options options) {
  options.optimizer.population = 130;
  options.tokens = 2;
  return options;
}

corpus step_text(const settings& chosen) {
  corpus text = chosen.text.empty() ? letters() : corpus::load({chosen.text});
  if (text.size() < 1024) detail::throw_file_error(chosen.text, "--text needs at least 1 KiB");
  return text;
}

std::map<std::string, double> step_counters(const train_options& options,
                                            std::size_t member_tokens) {
  return model_case{"", options, {}}.counters(member_tokens);
}

void add_step_groups(const settings& chosen, std::vector<group>& groups) {
  const std::vector<model_case> models = model_cases(chosen);
  for (const int threads : chosen.threads) {
    for (const model_case& model : models) {
      const bool is_large = model.options.model.width >= 256;
      if (chosen.quick && is_large && threads > 1) continue;
      groups.push_back(model_group(chosen, model, true, threads));
      if (model.shape == "pairs" || model.shape == "paper") {
        groups.push_back(model_group(chosen, model, false, threads));
      }
    }
  }
}

}  // namespace egg::bench
