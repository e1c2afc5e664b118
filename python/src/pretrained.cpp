// Pretrained models and their tuner. egg/_tuning.py has the loop of steps.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "egg/tune.hpp"
#include "python/src/bindings.hpp"

namespace egg::python {
namespace {

using namespace nb::literals;
using pretrained_holder = guarded<pretrained_model>;

/// A reply may end within a character.
nb::str python_text(std::string_view bytes) {
  const std::span<const char> all(bytes);
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(all.data(), std::ssize(all), "replace"));
}

std::string nfc_by_python(std::string_view text) {
  const nb::gil_scoped_acquire gil;
  return nb::cast<std::string>(
      nb::module_::import_("unicodedata").attr("normalize")("NFC", python_text(text)));
}

std::shared_ptr<pretrained_holder> load_pretrained(const std::filesystem::path& folder,
                                                   bool is_int8, const std::string& backend_name,
                                                   int threads) {
  const nb::gil_scoped_release others_may_run;
  const backend where = find_backend(backend_name);
  return std::make_shared<pretrained_holder>(
      pretrained_model::load(folder, bpe_tokenizer::load(folder, nfc_by_python),
                             {is_int8 ? pretrained_precision::int8 : pretrained_precision::float32},
                             threads == 0 ? where : where.with_threads(threads)));
}

/// The Python objects of one call. They are never kept, since a reward may refer to its model.
struct python_hooks {
  nb::handle reward;  ///< or None
  nb::handle comm;    ///< or None

  [[nodiscard]] tune_hooks hooks() const {
    tune_hooks made{.poll = check_signals};
    if (!reward.is_none()) {
      made.reward = [this](std::size_t example, std::string_view reply) {
        const nb::gil_scoped_acquire gil;
        return nb::cast<double>(reward(example, python_text(reply)));
      };
    }
    if (comm.is_none()) return made;
    made.ranks = {nb::cast<std::size_t>(comm.attr("Get_rank")()),
                  nb::cast<std::size_t>(comm.attr("Get_size")()),
                  [this](std::span<const std::byte> own) { return all_gather(own); }};
    return made;
  }

  [[nodiscard]] std::vector<std::vector<std::byte>> all_gather(
      std::span<const std::byte> own) const {
    const nb::gil_scoped_acquire gil;
    std::vector<std::vector<std::byte>> all;
    for (const nb::handle each : comm.attr("allgather")(python_bytes(own))) {
      const std::span<const std::byte> bytes = bytes_of(nb::cast<nb::bytes>(each));
      all.emplace_back(bytes.begin(), bytes.end());
    }
    return all;
  }
};

/// A tuner takes turns with every other use of its model.
class tuning_run {
 public:
  tuning_run(std::shared_ptr<pretrained_holder> model,
             const std::vector<std::pair<std::string, std::string>>& given,
             const tune_options& options, const nb::bytes& saved)
      : model_(std::move(model)) {
    std::vector<tune_example> examples;
    examples.reserve(given.size());
    for (const auto& [prompt, answer] : given) examples.push_back({prompt, answer});
    const std::span<const std::byte> state = bytes_of(saved);
    model_->use([&](pretrained_model& own) {
      tuner_ = std::make_unique<tuner>(own, examples, options, state, check_signals);
    });
  }

  template <class Work>
  auto use(const Work& work) {
    return model_->use([&](pretrained_model& /*model*/) { return work(*tuner_); });
  }

 private:
  std::shared_ptr<pretrained_holder> model_;
  std::unique_ptr<tuner> tuner_;
};

nb::tuple python_check(const tune_check& check) {
  return nb::make_tuple(check.step, check.score, check.fitness, check.drift);
}

/// Its arguments are the index and the cause.
void bind_example_error(nb::module_& module) {
  PyObject* const type =
      PyErr_NewException("egg._core.ExampleError", module.attr("Error").ptr(), nullptr);
  module.attr("ExampleError") = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* own_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const example_error& refusal) {
          PyErr_SetObject(static_cast<PyObject*>(own_type),
                          nb::make_tuple(refusal.index, python_text(refusal.cause())).ptr());
        }
      },
      type);
}

void bind_model(nb::module_& module) {
  using texts = const std::vector<std::string>&;
  module.def("require_supported",
             [](const std::filesystem::path& folder) { detail::read_llm_config(folder); });
  module.attr("companion_files") = std::vector<std::string>(
      std::begin(detail::companion_files::names), std::end(detail::companion_files::names));
  module.def("require_replaceable_model", &detail::require_replaceable_model);
  nb::class_<pretrained_holder>(module, "Pretrained")
      .def_static("load", &load_pretrained)
      .def(
          "context",
          [](pretrained_holder& self) { return self.use([](auto& own) { return own.context(); }); })
      .def("file_text",
           [](pretrained_holder& self, const std::string& name) -> std::optional<nb::str> {
             const std::string* text = self.use([&](auto& own) { return own.file_text(name); });
             return text != nullptr ? std::optional(python_text(*text)) : std::nullopt;
           })
      .def("encode",
           [](pretrained_holder& self, const std::string& text) {
             return self.use([&](auto& own) { return own.tokenizer().encode(text); });
           })
      .def("reply",
           [](pretrained_holder& self, texts prompts, bool is_templated, std::size_t max_tokens,
              double temperature, double min_p, std::size_t top_k, std::uint64_t seed) {
             const reply_options options{max_tokens, temperature,  min_p,        top_k,
                                         seed,       is_templated, check_signals};
             nb::list replies;
             for (const std::string& reply :
                  self.use([&](auto& own) { return own.reply(prompts, options); }))
               replies.append(python_text(reply));
             return replies;
           })
      .def("choose",
           [](pretrained_holder& self, texts prompts, bool is_templated, texts choices) {
             const reply_options options{.is_templated = is_templated, .poll = check_signals};
             return self.use([&](auto& own) { return own.choose(prompts, choices, options); });
           })
      .def("perplexity",
           [](pretrained_holder& self, const std::string& text, std::size_t most) {
             return self.use([&](auto& own) {
               const auto poll = [](std::size_t /*done*/) { check_signals(); };
               return own.perplexity(own.tokenizer().encode(text, most), poll).perplexity;
             });
           })
      .def("save", [](pretrained_holder& self, const std::filesystem::path& folder) {
        self.use([&](auto& own) { own.save(folder); });
      });
}

void bind_tuner(nb::module_& module) {
  nb::enum_<tune_objective>(module, "Objective")
      .value("reward", tune_objective::reward)
      .value("choices", tune_objective::choices)
      .value("answers", tune_objective::answers);
  using count = std::optional<std::size_t>;
  nb::class_<tune_options>(module, "TuneOptions")
      .def(nb::init<tune_objective, std::vector<std::string>, bool, std::size_t, double,
                    std::uint64_t, count, std::optional<double>, count, count, count,
                    std::optional<double>, std::optional<double>>(),
           "objective"_a, "choices"_a, "is_templated"_a, "max_tokens"_a, "temperature"_a, "seed"_a,
           "held_out"_a.none(), "max_drift"_a.none(), "layers"_a.none(),
           "examples_per_step"_a.none(), "pairs_per_example"_a.none(), "sigma"_a.none(),
           "lr"_a.none());
  const auto reading = [](auto read) {
    return [read](tuning_run& self) { return self.use(read); };
  };
  nb::class_<tuning_run>(module, "Tuner")
      .def(nb::init<std::shared_ptr<pretrained_holder>,
                    const std::vector<std::pair<std::string, std::string>>&, const tune_options&,
                    const nb::bytes&>())
      .def(
          "step",
          [](tuning_run& self, nb::handle reward, nb::handle comm) {
            const python_hooks given{reward, comm};
            const tune_hooks hooks = given.hooks();
            const tune_step done = self.use([&](tuner& own) { return own.step(hooks); });
            return nb::make_tuple(done.score, done.preferences, python_text(done.reply),
                                  done.check ? nb::object(python_check(*done.check)) : nb::none());
          },
          "reward"_a.none(), "comm"_a.none())
      .def(
          "finish",
          [](tuning_run& self, nb::handle reward, nb::handle comm) {
            const python_hooks given{reward, comm};
            const tune_hooks hooks = given.hooks();
            return python_check(self.use([&](tuner& own) { return own.finish(hooks); }));
          },
          "reward"_a.none(), "comm"_a.none())
      .def("finish_unchecked", reading([](tuner& own) { own.finish_unchecked(); }))
      .def("holds_some_out", reading([](tuner& own) { return own.holds_some_out(); }))
      .def("steps", reading([](tuner& own) { return own.steps(); }))
      .def("tokens", reading([](tuner& own) { return own.tokens(); }))
      .def("weights_hash", reading([](tuner& own) { return own.weights_hash(); }))
      .def("first_check",
           [](tuning_run& self) {
             return python_check(self.use([](tuner& own) { return own.first_check(); }));
           })
      .def("save", [](tuning_run& self, const std::filesystem::path& file) {
        self.use([&](tuner& own) {
          detail::atomic_file out(file);
          out.write(own.save());
          out.commit();
        });
      });
}

}  // namespace

void bind_pretrained(nb::module_& module) {
  bind_example_error(module);
  const nb::exception<mismatch_error> mismatch(module, "MismatchError", module.attr("Error"));
  bind_model(module);
  bind_tuner(module);
}

}  // namespace egg::python
