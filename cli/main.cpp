// The egg program's arguments and exit status.

#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <iostream>
#include <memory>
#include <new>
#include <string>
#include <type_traits>
#include <vector>

#include "cli/requests.hpp"
#include "egg/io/printable.hpp"

namespace egg::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;
constexpr const char* lost_output = "cannot write to standard output: check where it is redirected";

/// CLI11 alone would wrap -2 around, read 010 as octal, and saturate what is too large.
std::string require_decimal(std::string& text) {
  std::erase(text, '_');  // TOML's separator of digits
  std::uint64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  if (result.ec != std::errc{} || result.ptr != text.data() + text.size()) {
    return "'" + text + "' is not a whole number from 0 to 2^64 - 1";
  }
  text = std::to_string(value);
  return "";
}

template <class Value>
CLI::Option* add_count(CLI::App& app, const std::string& flag, Value& value,
                       const std::string& help) {
  return app.add_option(flag, value, help)
      ->transform(CLI::Validator(require_decimal, ""))
      ->type_name("N");
}

/// CLI11 alone would read an empty value, such as an unset shell variable, as zero.
template <class Value>
CLI::Option* add_real(CLI::App& app, const std::string& flag, Value& value,
                      const std::string& help) {
  const auto require_text = [](const std::string& text) {
    return std::string(text.empty() ? "the value is empty" : "");
  };
  return app.add_option(flag, value, help)->check(require_text)->type_name("X");
}

/// Windows editors start a UTF-8 file with a byte-order mark, which CLI11 would read as a name.
class config_format : public CLI::ConfigTOML {
 public:
  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override {
    if (input.peek() == 0xef) input.ignore(3);
    return CLI::ConfigTOML::from_config(input);
  }
};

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

void add_json(CLI::App& app, bool& json) {
  app.add_flag("--json", json, "Print the result as one JSON object");
}

template <class Value>
CLI::Option* add_train_option(CLI::App& app, const std::string& name, const char* help,
                              Value& field) {
  if constexpr (std::is_enum_v<Value>) {
    const auto set = [&field, name](const std::string& text) {
      field = detail::enum_named<Value>(name, text);
    };
    return app.add_option_function<std::string>("--" + name, set, help)
        ->type_name(CLI::detail::join(detail::names_of(field), "|"))
        ->default_str(detail::names_of(field).at(static_cast<std::size_t>(field)));
  } else if constexpr (std::is_same_v<Value, bool>) {
    return app.add_flag("--" + name + ",!--no-" + name, field, help);
  } else if constexpr (std::is_integral_v<Value>) {
    return add_count(app, "--" + name, field, help)->capture_default_str();
  } else {
    return add_real(app, "--" + name, field, help)->capture_default_str();
  }
}

void describe(CLI::App& app, train_request& request) {
  add_token_files(app, request,
                  app.add_option("PATH", request.paths,
                                 "Files, folders or -; else ./input.txt.zst or ./input.txt"));
  app.add_option("--valid", request.valid, "Held-out text or ids; else the last 5% of the corpus")
      ->allow_extra_args(false)
      ->type_name("PATH");
  app.add_option("--preset", request.preset, "Flags override it; small is the default")
      ->type_name("small|paper|d-eggs|tiny");
  add_count(app, "--steps", request.steps, "Stop at step N");
  add_real(app, "--seconds", request.seconds, "Stop after S seconds")->type_name("S");
  app.add_option("--out", request.out, "Else the resumed file, or a new one under ./checkpoints/")
      ->type_name("FILE");
  app.add_flag("--force", request.force, "Replace an existing --out or --log");
  add_count(app, "--save-every", request.save_every, "Steps between saves; else about a minute");
  app.add_option("--resume", request.resume, "Continue from a checkpoint")->type_name("FILE");
  app.add_option("--log", request.log, "Write a CSV row for each step")->type_name("FILE");
  app.add_flag("--stats", request.stats,
               "Describe each layer's weights and activations now and then");
  app.set_config("--config", "", "Read options from a TOML file; flags override it")
      ->type_name("FILE");
  app.config_formatter(std::make_shared<config_format>());
  app.allow_config_extras(CLI::config_extras_mode::error);
  add_backend(app, request.backend);
  add_real(app, "--rank-timeout", request.rank_timeout,
           "Under mpirun: go on without a rank that is silent for S seconds")
      ->type_name("S")
      ->capture_default_str();
  add_train_option(app, "exchange", "Under mpirun: what ranks send each other", request.exchange);
  add_json(app, request.json);
  detail::for_each_option(
      [&](const char* name, const char* help, auto& field) {
        add_train_option(app, name, help, field)
            ->group("Options that decide the weights (values are the small GRU's)")
            ->each([&request, name](const std::string& /*text*/) { request.given.insert(name); });
      },
      request.flags);
  app.callback([&] {
    const CLI::Option& config = *app.get_config_ptr();
    if (config.count() > 0) request.config = config.as<std::string>();
  });
}

void describe(CLI::App& app, eval_request& request) {
  app.add_option("CHECKPOINT", request.checkpoint, "A file that `egg train` wrote")->required();
  add_token_files(app, request, app.add_option("PATH", request.paths, "Files, folders or -"));
  add_count(app, "--max-tokens,--max-bytes", request.max_tokens,
            "Score evenly spaced stretches of a longer text");
  add_backend(app, request.backend);
  add_json(app, request.json);
}

void describe(CLI::App& app, sample_request& request) {
  sample_options& options = request.options;
  app.add_option("CHECKPOINT", request.checkpoint, "A file that `egg train` wrote")->required();
  app.add_option("--prompt", options.prompt, "Text to continue");
  app.option_defaults()->always_capture_default();
  add_count(app, "--length", options.length, "Tokens to add; without a vocabulary, bytes");
  add_real(app, "--temperature", options.temperature, "0 takes the likeliest token");
  add_real(app, "--min-p", options.min_p, "Drop tokens below this share of the likeliest");
  add_count(app, "--top-k", options.top_k, "Keep only this many of the likeliest; 0 keeps all");
  add_real(app, "--presence-penalty", options.presence_penalty,
           "Nats taken from each recent token");
  add_count(app, "--penalty-window", options.penalty_window, "The tokens that count as recent");
  add_count(app, "--seed", options.seed, "The same seed gives the same text");
  app.option_defaults()->always_capture_default(false);
  app.add_flag("--raw", request.raw, "Write the bytes as they are, control bytes too");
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
  app.add_flag("--force", request.force, "Replace files that are not earlier reports");
}

void complain(const std::string& message) {
  std::cerr << "egg: " +
                   detail::printable(std::ferror(stdout) == 0 ? message : lost_output, false) +
                   '\n';
}

/// Each command is an application of its own, because CLI11 before 2.3 reads a config file only
/// for the outermost one. False if it has shown its help.
bool parse(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success& help) {
    app.exit(help);
    return false;
  } catch (const CLI::FileError& cause) {
    throw error("--config: " + std::string(cause.what()) + ": check the path");
  } catch (const CLI::ConfigError& cause) {
    throw option_error("--config: " + std::string(cause.what()) +
                       ": write `name = value` lines with no [section], each name spelled as its "
                       "flag in `egg train --help`");
  } catch (const CLI::ParseError& cause) {
    throw option_error(std::string(cause.what()) + ": see `" + app.get_name() + " --help`");
  }
}

template <class Request>
int parse_and_run(CLI::App& app, int argc, char** argv) {
  Request request;
  describe(app, request);
  return parse(app, argc, argv) ? run(request) : 0;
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

struct command {
  const char* name;
  const char* summary;
  int (*run)(CLI::App&, int, char**);
};

constexpr command commands[] = {
    {"train", "Train a language model on text", parse_and_train},
    {"eval", "Score a checkpoint on text, in bits per byte", parse_and_run<eval_request>},
    {"sample", "Write text with a checkpoint", parse_and_run<sample_request>},
    {"info", "List the usable back ends, or a checkpoint's tensors", parse_and_run<info_request>},
    {"parity", "Compare a back end with the reference", parse_and_run<parity_request>},
    {"report", "Show benchmark runs and training logs", parse_and_run<report_request>},
};

int dispatch(int argc, char** argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  CLI::App overview("Integer-only training by low-rank evolution strategies", "egg");
  overview.set_version_flag("--version", "egg " EGG_VERSION);
  for (const command& each : commands) {
    if (name == each.name) {
      CLI::App app(each.summary, "egg " + name);
      return each.run(app, argc - 1, argv + 1);
    }
    overview.add_subcommand(each.name, each.summary);
  }
  if (name == "help") return overview.exit(CLI::CallForHelp());
  try {
    overview.allow_extras()->parse(argc, argv);
  } catch (const CLI::Success& help) {
    return overview.exit(help);
  }
  throw option_error((name.empty() ? "no command was given" : "'" + name + "' is not a command") +
                     ": choose train, eval, sample, info, parity or report, or see `egg --help`");
}

}  // namespace
}  // namespace egg::cli

int main(int argc, char** argv) {
  using namespace egg::cli;
  // A write past `ulimit -f` must fail like any other, not kill the program.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = dispatch(argc, argv);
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
