// The egg program's arguments and exit status.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <exception>
#include <iostream>
#include <memory>
#include <new>
#include <string>
#include <type_traits>
#include <vector>

#include "cli/arguments.hpp"
#include "cli/config_file.hpp"
#include "cli/requests.hpp"
#include "egg/io/printable.hpp"

namespace egg::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;
constexpr const char* lost_output = "cannot write to standard output: check where it is redirected";

void add_backend(CLI::App& app, backend_request& request) {
  app.add_option("--backend", request.name, "auto, or a name from `egg info`")
      ->envname("EGG_BACKEND")
      ->type_name("NAME");
  add_count(app, "--device", request.device, "Which GPU, from 0");
  add_count(app, "--threads", request.threads, "By default, as many as the CPU limits allow");
}

template <class Request>
void add_token_files(CLI::App& app, Request& request, CLI::Option* paths) {
  app.add_option("--tokens-file", request.token_files, "uint32 token ids, in place of text")
      ->excludes(paths)
      ->type_name("FILE");
  app.add_option("--vocab", request.vocab, "Their decoding.bin; a checkpoint holds its own")
      ->type_name("FILE");
}

template <class Value>
std::string spelled(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return detail::names_of(value).at(static_cast<std::size_t>(value));
  } else if constexpr (std::is_same_v<Value, bool>) {
    return value ? "on" : "off";
  } else {
    return fmt::format("{}", value);
  }
}

/// The help of an option, with its default under the preset `small` for each model that reads it.
template <class Value>
std::string with_defaults(const std::string& name, const std::string& help, const Value& gru,
                          const Value& transformer) {
  if (help.starts_with("Transformer")) return fmt::format("{} [{}]", help, spelled(transformer));
  if (help.starts_with("GRU") || name == "model" || gru == transformer) {
    return fmt::format("{} [{}]", help, spelled(gru));
  }
  return fmt::format("{} [gru {}, transformer {}]", help, spelled(gru), spelled(transformer));
}

template <class Value>
CLI::Option* add_train_option(CLI::App& app, const std::string& name, const std::string& help,
                              Value& field) {
  if constexpr (std::is_enum_v<Value>) {
    const auto set = [&field, name](const std::string& text) {
      field = detail::enum_named<Value>(name, text);
    };
    return app.add_option_function<std::string>("--" + name, set, help)
        ->type_name(CLI::detail::join(detail::names_of(field), "|"));
  } else if constexpr (std::is_same_v<Value, bool>) {
    return app.add_flag("--" + name + ",!--no-" + name, field, help);
  } else if constexpr (std::is_integral_v<Value>) {
    return add_count(app, "--" + name, field, help);
  } else {
    return add_real(app, "--" + name, field, help);
  }
}

/// In `egg train text --valid held/*`, all but the first held-out file would be trained on.
void refuse_paths_around(const CLI::App& app, const std::string& flag, const std::string& advice) {
  const CLI::Option* path = app.get_option("PATH");
  const std::array pattern = {app.get_option(flag), path};
  const auto& order = app.parse_order();
  if (std::ranges::search(std::ranges::find(order, path), order.end(), pattern.begin(),
                          pattern.end())
          .empty()) {
    return;
  }
  throw option_error(flag + " takes one value, and a path follows it: " + advice +
                     ", and name all training paths together");
}

void describe(CLI::App& app, train_request& request) {
  add_token_files(app, request,
                  app.add_option("PATH", request.paths,
                                 "Files, folders or -; else ./input.txt.zst or ./input.txt"));
  app.add_option("--valid", request.valid, "Held-out text or ids; else the last 5% of the corpus")
      ->allow_extra_args(false)
      ->type_name("PATH");
  app.add_option("--exclude", request.exclude, "Leave out training files and folders that match")
      ->allow_extra_args(false)
      ->type_name("GLOB");
  app.add_option("--preset", request.preset, "Flags override it; small is the default")
      ->type_name("small|layers|pairs|paper|d-eggs|tiny");
  add_count(app, "--steps", request.steps, "Stop at step N");
  add_real(app, "--seconds", request.seconds, "Stop after S seconds")->type_name("S");
  app.add_option("--out", request.out, "Else the resumed file, or a new one under ./checkpoints/")
      ->type_name("FILE");
  app.add_flag("--force", request.force, "Replace an existing --out or --log");
  add_count(app, "--save-every", request.save_every, "Steps between saves; else about a minute");
  CLI::Option* resume =
      app.add_option("--resume", request.resume, "Continue from a checkpoint")->type_name("FILE");
  app.add_option("--init", request.init, "Start a new run from a checkpoint's weights")
      ->excludes(resume)
      ->type_name("FILE");
  app.add_option("--log", request.log, "Write a CSV row for each step")->type_name("FILE");
  app.add_flag("--stats", request.stats,
               "Describe each layer's weights and activations now and then");
  app.set_config("--config", "", "Read options from a TOML file; flags override it")
      ->type_name("FILE");
  app.config_formatter(std::make_shared<toml_config>());
  app.allow_config_extras(CLI::config_extras_mode::error);
  add_backend(app, request.backend);
  add_real(app, "--rank-timeout", request.rank_timeout,
           "Under mpirun: save and stop if a rank is silent for S seconds")
      ->type_name("S")
      ->capture_default_str();
  add_train_option(app, "exchange", "Under mpirun: what ranks send each other", request.exchange)
      ->default_str(spelled(request.exchange));
  add_json(app, request.json);
  const train_options of_gru = preset("small");
  const train_options of_transformer = preset("small", model_kind::transformer);
  detail::for_each_option(
      [&](const char* name, const char* help, auto& field, const auto& gru,
          const auto& transformer) {
        add_train_option(app, name, with_defaults(name, help, gru, transformer), field)
            ->group("Options that decide the weights [with their defaults]")
            ->each([&request, name](const std::string& /*text*/) { request.given.insert(name); });
      },
      request.flags, of_gru, of_transformer);
  app.callback([&] {
    refuse_paths_around(app, "--valid", "repeat --valid for each held-out path");
    refuse_paths_around(app, "--exclude", "quote the pattern so that the shell leaves it alone");
    const CLI::Option& config = *app.get_config_ptr();
    if (config.count() > 0) request.config = config.as<std::string>();
  });
}

void describe(CLI::App& app, eval_request& request) {
  app.add_option("CHECKPOINT", request.checkpoint, "A file that `egg train` wrote")->required();
  add_token_files(app, request, app.add_option("PATH", request.paths, "Files, folders or -"));
  add_count(app, "--max-tokens", request.max_tokens, "Score evenly spaced chunks of a longer text");
  add_backend(app, request.backend);
  add_json(app, request.json);
}

void describe(CLI::App& app, sample_request& request) {
  app.add_option("CHECKPOINT", request.checkpoint, "A file that `egg train` wrote")->required();
  add_sampling(app, request.options, request.raw, "Tokens to add; without a vocabulary, bytes",
               detail::usual_run_penalty);
  add_backend(app, request.backend);
}

void describe(CLI::App& app, info_request& request) {
  app.add_option("CHECKPOINT", request.checkpoint, "Without one, list the usable back ends");
  add_json(app, request.json);
}

void describe(CLI::App& app, parity_request& request) {
  app.add_flag("--trace", request.trace, "Name every operation as it is compared");
  add_backend(app, request.backend);
}

void describe(CLI::App& app, report_request& request) {
  app.add_option("RUN", request.runs, "A benchmark's JSON; or two, the older first, to compare");
  app.add_option("--log", request.logs, "A CSV from `egg train --log`; may be repeated")
      ->allow_extra_args(false)
      ->type_name("FILE");
  app.add_option("--markdown", request.markdown, "Write the tables as Markdown")->type_name("FILE");
  app.add_option("--html", request.html, "Write one page with charts")->type_name("FILE");
  app.add_option("--svg", request.svg, "Write the headline chart alone")->type_name("FILE");
  app.add_flag("--summary", request.summary, "Print only the verdict and the summaries");
  app.add_flag("--force", request.force, "Replace files that are not earlier reports");
}

void complain(const std::string& message) {
  std::cerr << "egg: " +
                   detail::printable(std::ferror(stdout) == 0 ? message : lost_output, false) +
                   '\n';
}

/// A rank with wrong arguments still joins the others, so that it ends them and one of them says
/// why.
int parse_and_train(CLI::App& app, int argc, char** argv) {
  train_request request;
  describe(app, request);
  team_options options = {.report = complain};
  std::exception_ptr refusal;
  try {
    if (!parse(app, argc, argv)) return 0;
    options.rank_timeout = detail::checked_timeout(request.rank_timeout).count();
  } catch (const error&) {
    refusal = std::current_exception();
  }
  return run_launched(
      [&](const team& ranks) {
        if (refusal) std::rethrow_exception(refusal);
        return run(request, ranks);
      },
      options);
}

constexpr command commands[] = {
    {"train", "Train a language model on text", parse_and_train,
     "book.txt --seconds 60 --out book.safetensors"},
    {"eval", "Score a checkpoint on text, in bits per byte", parse_and_run<eval_request, describe>,
     "book.safetensors other.txt"},
    {"sample", "Write text with a checkpoint", parse_and_run<sample_request, describe>,
     "book.safetensors --prompt \"Once upon\""},
    {"info", "List the usable back ends, or a checkpoint's tensors",
     parse_and_run<info_request, describe>, "book.safetensors"},
    {"parity", "Compare a back end with the reference", parse_and_run<parity_request, describe>,
     "--backend auto"},
    {"report", "Show benchmark runs and training logs", parse_and_run<report_request, describe>,
     "--log run.csv --html run.html"},
    {"llm", "Run a pretrained language model", run_llm, "generate --model DIR --prompt \"Once\""},
    {"gpt2", "The same, with GPT-2 as the default model", run_llm,
     "generate --prompt \"Once upon\""},
};

}  // namespace
}  // namespace egg::cli

int main(int argc, char** argv) {
  using namespace egg::cli;
  // A write past `ulimit -f` must fail like any other, not kill the program.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    CLI::App overview("Integer-only training by low-rank evolution strategies", "egg");
    overview.set_version_flag("--version", "egg " EGG_VERSION);
    const int status = dispatch(overview, commands, argc, argv);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    // A command that failed has said so itself.
    if (status != failure_status) complain(lost_output);
  } catch (const egg::option_error& cause) {
    complain(cause.what());
    return usage_status;
  } catch (const std::bad_alloc&) {
    complain(egg::detail::out_of_memory);
  } catch (const std::exception& cause) {
    complain(cause.what());
  }
  return failure_status;
}
