// Corpora, the trainer and its models. egg/_training.py has the loop of steps.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "egg/train/options_json.hpp"
#include "egg/train/trainer.hpp"
#include "gpu/host/faster_backend.hpp"
#include "python/src/bindings.hpp"

namespace egg::python {
namespace {

using namespace nb::literals;
using std::filesystem::path;

/// A model, alone or within its trainer.
using model_holder = guarded<std::variant<language_model, trainer>>;

template <class Work>
auto use_model(model_holder& self, const Work& work) {
  return self.use([&](const auto& held) {
    const trainer* run = std::get_if<trainer>(&held);
    return work(run != nullptr ? run->model() : std::get<language_model>(held));
  });
}

template <class Value>
Value option_from(const std::string& name, nb::handle given) {
  constexpr bool is_name = std::is_enum_v<Value>;
  std::conditional_t<is_name, std::string, Value> value{};
  if (!nb::try_cast(given, value)) {
    const char* number = std::is_integral_v<Value> ? "a whole number in its range" : "a number";
    const char* other = is_name ? "a str" : "a bool";
    const char* wanted = is_name || std::is_same_v<Value, bool> ? other : number;
    throw nb::type_error(
        (name + " is " + nb::repr(given).c_str() + ", but must be " + wanted).c_str());
  }
  if constexpr (is_name) {
    return detail::enum_named<Value>(name, value);
  } else {
    return value;
  }
}

/// The keys are the flags of `egg train`, with underscores for their hyphens.
detail::option_choices choices_from(std::optional<std::string> preset, const nb::dict& options) {
  detail::option_choices chosen;
  chosen.preset = std::move(preset);
  for (const auto& [key, given] : options) {
    const auto name = nb::cast<std::string>(key);
    std::string flag = name;
    std::ranges::replace(flag, '_', '-');
    const nb::handle value = given;
    detail::for_each_option(
        [&]<class Value>(const char* known, const char* /*description*/, Value& field) {
          if (flag != known) return;
          field = option_from<Value>(name, value);
          chosen.given.insert(flag);
        },
        chosen.flags);
    if (!chosen.given.contains(flag)) {
      throw nb::type_error(("there is no option '" + detail::printable(name, false) +
                            "': `Model.options` lists them")
                               .c_str());
    }
  }
  return chosen;
}

struct placement {
  std::string name;
  int threads;  ///< 0 for the default

  [[nodiscard]] backend open(const detail::gpu::backend_timer& seconds_on) const {
    const auto count = threads != 0 ? std::optional(threads) : std::nullopt;
    return detail::gpu::faster_backend({}, {name, {}, count}, seconds_on, std::cerr);
  }

  /// Throws unless a run fits in memory.
  [[nodiscard]] backend open_for(const train_options& options, const corpus& text) const {
    backend where = open(detail::gpu::training_timer(options, text.vocab()));
    const train_options sized = detail::sized_for(options, text.size());
    detail::require_memory(
        detail::training_bytes(sized, detail::model_for(sized, text.vocab()), where.threads()));
    return where;
  }
};

model_holder* start_run(const corpus& text, const std::optional<path>& init,
                        std::optional<std::string> preset, const nb::dict& options,
                        const placement& where) {
  const detail::option_choices chosen = choices_from(std::move(preset), options);
  const nb::gil_scoped_release others_may_run;
  const train_options all = init ? detail::options_for_weights(detail::checkpoint(*init), chosen)
                                 : detail::options_for_new_run(chosen);
  const backend opened = where.open_for(all, text);
  return new model_holder(init ? trainer::start_from(*init, all, text, opened)
                               : trainer(all, text, opened));
}

model_holder* resume_run(const path& file, const corpus& text, const placement& where) {
  const nb::gil_scoped_release others_may_run;
  const backend opened = where.open_for(detail::checkpoint(file).options(), text);
  return new model_holder(trainer::load(file, text, opened));
}

model_holder* load_model(const path& file, const placement& where) {
  const nb::gil_scoped_release others_may_run;
  const detail::checkpoint stored(file);
  // The text to score is not known yet, and this size is timed in one trial.
  const backend opened = where.open(detail::gpu::evaluation_timer(stored, 1 << 17));
  return new model_holder(language_model(detail::loaded_state(stored, opened)));
}

nb::bytes sample(model_holder& self, const nb::bytes& prompt, std::size_t length,
                 double temperature, double min_p, std::size_t top_k, std::uint64_t seed) {
  const sample_options options{
      {prompt.c_str(), prompt.size()}, length, temperature, min_p, seed, top_k};
  std::string text;
  std::size_t tokens = 0;
  use_model(self, [&](const language_model& model) {
    model.sample(options, [&](std::string_view piece) {
      text += piece;
      if (++tokens % 64 == 0) check_signals();
    });
  });
  return nb::bytes(text.data(), text.size());
}

std::pair<double, double> evaluate(model_holder& self, const corpus& text,
                                   std::optional<std::uint64_t> max_tokens) {
  const evaluation score = use_model(self, [&](const language_model& model) {
    return model.evaluate(text, max_tokens.value_or(whole_text),
                          [](double /*done*/) { check_signals(); });
  });
  return {score.bits_per_byte, score.bits_per_token};
}

}  // namespace

void bind_training(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  nb::class_<corpus>(module, "Text")
      .def_static(
          "load",
          [](const std::vector<path>& paths, const std::optional<path>& vocab) {
            return corpus::load(paths, vocab ? vocabulary::load(*vocab) : vocabulary());
          },
          "paths"_a, "vocabulary"_a.none(), without_gil)
      .def_static(
          "from_bytes",
          [](const nb::bytes& text) { return corpus::from_bytes({text.c_str(), text.size()}); })
      .def("__len__", &corpus::size)
      .def("slice", &corpus::slice);

  nb::class_<placement>(module, "Placement").def(nb::init<std::string, int>());

  const auto reading = [](auto read) {
    return [read](model_holder& self) { return use_model(self, read); };
  };
  using model = const language_model&;
  nb::class_<model_holder>(module, "Model")
      .def_static("start", &start_run, "text"_a, "init"_a.none(), "preset"_a.none(), "options"_a,
                  "where"_a)
      .def_static("resume", &resume_run)
      .def_static("load", &load_model)
      .def("sample", &sample)
      .def("evaluate", &evaluate, "text"_a, "max_tokens"_a.none())
      .def("steps", reading([](model own) { return own.optimizer().steps(); }))
      .def("weights_hash", reading([](model own) { return own.optimizer().weights_hash(); }))
      .def("parameter_count", reading([](model own) { return own.parameter_count(); }))
      .def("options",
           reading([](model own) { return detail::options_to_json(own.options()).dump(); }))
      .def("step",
           [](model_holder& self) {
             const step_statistics loss =
                 self.use([](auto& held) { return std::get<trainer>(held).step(); });
             return std::pair(loss.bits_per_byte, loss.bits_per_token);
           })
      .def("save", [](model_holder& self, const path& file) {
        self.use([&](const auto& held) { std::get<trainer>(held).save(file); });
      });
}

}  // namespace egg::python
