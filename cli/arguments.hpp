// What the commands' arguments have in common, and the choice among commands.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/train/sampling.hpp"

namespace egg::cli {

/// CLI11 alone would wrap -2 around, read 010 as octal, and saturate what is too large.
inline std::string require_decimal(std::string& text) {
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

inline void add_json(CLI::App& app, bool& json) {
  app.add_flag("--json", json, "Print the result as one JSON object");
}

inline void add_sampling(CLI::App& app, sample_options& options, bool& raw,
                         const std::string& length_help, double run_penalty) {
  app.add_option("--prompt", options.prompt, "Text to continue");
  app.option_defaults()->always_capture_default();
  add_count(app, "--length", options.length, length_help);
  add_real(app, "--temperature", options.temperature, "0 takes the likeliest token");
  add_real(app, "--min-p", options.min_p, "Drop tokens below this share of the likeliest");
  add_count(app, "--top-k", options.top_k, "Keep only this many of the likeliest; 0 keeps all");
  add_real(app, "--presence-penalty", options.presence_penalty,
           "Nats taken from each recent token");
  add_count(app, "--penalty-window", options.penalty_window, "The tokens that count as recent");
  add_count(app, "--seed", options.seed, "The same seed gives the same text");
  app.option_defaults()->always_capture_default(false);
  add_real(app, "--run-penalty", options.run_penalty,
           "Nats against one more repeat, for each past three in a row")
      ->default_str(CLI::detail::to_string(run_penalty));
  app.add_flag("--raw", raw, "Write the bytes as they are, control bytes too");
}

/// As CLI11 takes them. `--prompt=` becomes the flag and an empty value, since CLI11 would take the
/// next argument as the value.
inline std::vector<std::string> reversed_arguments(const CLI::App& app, std::span<char*> given) {
  const auto takes_value = [&](const std::string& word) {
    const CLI::Option* option = word.starts_with("--") ? app.get_option_no_throw(word) : nullptr;
    return option != nullptr && option->get_items_expected_min() > 0;
  };
  std::vector<std::string> words;
  bool is_value = false;
  bool flags_ended = false;
  for (const std::string word : given) {
    const std::string flag = word.substr(0, word.size() - 1);
    if (!is_value && !flags_ended && word.ends_with('=') && takes_value(flag)) {
      words.insert(words.end(), {flag, ""});
    } else {
      words.push_back(word);
    }
    flags_ended = flags_ended || (!is_value && word == "--");
    is_value = !is_value && takes_value(word);
  }
  return {words.rbegin(), words.rend()};
}

/// Each command is an application of its own, because CLI11 before 2.3 reads a config file only
/// for the outermost one. False if it has shown its help.
inline bool parse(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(reversed_arguments(app, {argv + 1, argv + argc}));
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

template <class Request, void (*Describe)(CLI::App&, Request&)>
int parse_and_run(CLI::App& app, int argc, char** argv) {
  Request request;
  Describe(app, request);
  return parse(app, argc, argv) ? run(request) : 0;
}

struct command {
  const char* name;
  const char* summary;
  int (*run)(CLI::App&, int, char**);
  const char* example;  ///< of its arguments
};

/// Runs the command that the first argument names.
inline int dispatch(CLI::App& overview, std::span<const command> commands, int argc, char** argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  std::string choices;
  for (const command& each : commands) {
    if (name == each.name) {
      CLI::App app(each.summary, overview.get_name() + " " + name);
      app.footer("Example: " + app.get_name() + " " + each.example);
      return each.run(app, argc - 1, argv + 1);
    }
    overview.add_subcommand(each.name, each.summary);
    if (!choices.empty()) choices += &each == &commands.back() ? " or " : ", ";
    choices += each.name;
  }
  if (name == "help") return overview.exit(CLI::CallForHelp());
  try {
    overview.allow_extras()->parse(argc, argv);
  } catch (const CLI::Success& help) {
    return overview.exit(help);
  }
  throw option_error((name.empty() ? "no command was given" : "'" + name + "' is not a command") +
                     ": choose " + choices + ", or see `" + overview.get_name() + " --help`");
}

int run_llm(CLI::App& overview, int argc, char** argv);

}  // namespace egg::cli
