// `egg llm compare`: one model's speed through each matrix product.

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "cli/llm_requests.hpp"
#include "cli/memory_speed.hpp"
#include "cli/output_files.hpp"
#include "cli/population_speed.hpp"
#include "egg/io/atomic_file.hpp"
#include "egg/io/stopwatch.hpp"
#include "egg/llm.hpp"
#include "report/benchmark_run.hpp"
#include "report/processor_name.hpp"

namespace egg::cli {
namespace {

struct variant_times {
  std::string precision;
  std::string backend;
  double token_bytes = 0;  ///< of the weights and the cache, for the mean decoded token
  std::vector<double> prompt_seconds{};
  std::vector<double> decoding_seconds{};
  std::vector<double> memory_speeds{};  ///< bytes a second, just after each run
  std::vector<float> last_logits{};
  std::size_t differing = 0;  ///< of those, from the first int8 variant's
};

std::vector<std::uint32_t> prompt_of(const compare_request& request) {
  const bpe_tokenizer tokenizer = bpe_tokenizer::load(request.folder());
  std::vector<std::uint32_t> once = tokenizer.encode(
      request.prompt.value_or("A hen lays an egg on most days, and hides it in the straw. "));
  if (once.empty()) once.push_back(tokenizer.end_of_text());
  const std::size_t context = detail::read_llm_config(request.folder()).context;
  const std::size_t room = context - std::min(request.length, context - 1);
  const std::size_t size = request.prompt_tokens.value_or(
      request.prompt ? once.size() : std::min<std::size_t>(128, room));
  if (size > context || request.length > context - size) {
    throw option_error(fmt::format(
        "the prompt's {} tokens and --length {} pass the model's context of {}: shorten one", size,
        request.length, context));
  }
  std::vector<std::uint32_t> prompt(size);
  for (std::size_t i = 0; i < size; ++i) prompt[i] = once[i % once.size()];
  return prompt;
}

/// Decoding is greedy, and does not stop at an end token.
variant_times time_variant(const compare_request& request, std::span<const std::uint32_t> prompt,
                           pretrained_precision precision, const backend& where) {
  pretrained_model model =
      pretrained_model::load(request.folder(), {precision, request.batch}, where);
  const bool is_int8 = precision == pretrained_precision::int8;
  const detail::llm_config config = detail::read_llm_config(request.folder());
  const std::size_t cache_bytes = (prompt.size() + request.length / 2) * config.layers * 2 *
                                  config.kv_heads * config.head_size * (is_int8 ? 2 : 4);
  variant_times times{is_int8 ? "int8" : "float32", where.name(),
                      static_cast<double>(model.weight_bytes() + cache_bytes)};
  const memory_reader memory(std::min(model.weight_bytes(), std::size_t{1} << 30), where.threads());
  std::fputs(fmt::format("timing {} on {}\n", times.precision, times.backend).c_str(), stderr);
  model.read(prompt.first(1));  // brings in the cache's pages, and the threads
  for (std::size_t round = 0; round < request.runs; ++round) {
    model.rewind();
    std::span<const float> logits;
    times.prompt_seconds.push_back(detail::seconds_taken([&] { logits = model.read(prompt); }));
    times.decoding_seconds.push_back(detail::seconds_taken([&] {
      for (std::size_t i = 0; i < request.length; ++i) {
        const std::uint32_t token =
            detail::likeliest(detail::pretrained_access::network(model), logits);
        logits = model.read({&token, 1});
      }
    }));
    times.memory_speeds.push_back(memory.bytes_per_second(request.length));
    times.last_logits.assign(logits.begin(), logits.end());
  }
  return times;
}

struct speed_comparison {
  std::string model;
  const char* family;
  std::size_t prompt_tokens;
  std::size_t tokens;
  int threads;
  std::vector<variant_times> variants{};  ///< the baseline, then int8's
  population_times population{};

  [[nodiscard]] double share_of_memory_speed(const variant_times& each) const {
    std::vector<double> shares = each.memory_speeds;
    for (std::size_t i = 0; i < shares.size(); ++i)
      shares[i] =
          static_cast<double>(tokens) * each.token_bytes / each.decoding_seconds[i] / shares[i];
    return report::quantile(shares, 0.5);
  }

  void print() const {
    const auto prompt_rate = [&](const variant_times& each) {
      return static_cast<double>(prompt_tokens) / report::quantile(each.prompt_seconds, 0.5);
    };
    const auto decoding_rate = [&](const variant_times& each) {
      return static_cast<double>(tokens) / report::quantile(each.decoding_seconds, 0.5);
    };
    fmt::print("{}: tokens a second, for a prompt of {} and {} decoded, on {} thread{}\n\n",
               detail::printable(model, false), prompt_tokens, tokens, threads,
               threads == 1 ? "" : "s");
    fmt::print(
        "precision  back end         prompt   ratio   decoding   ratio   of memory's speed\n");
    for (const variant_times& each : variants) {
      fmt::print("{:<10} {:<13} {:>9.1f} {:>7.2f} {:>10.1f} {:>7.2f} {:>18.0f}%\n", each.precision,
                 each.backend, prompt_rate(each), prompt_rate(each) / prompt_rate(variants[0]),
                 decoding_rate(each), decoding_rate(each) / decoding_rate(variants[0]),
                 100 * share_of_memory_speed(each));
    }
    if (population.sequences > 0) {
      const auto in_all = [&](const std::vector<double>& seconds) {
        return static_cast<double>(population.sequences * tokens) / report::quantile(seconds, 0.5);
      };
      fmt::print("\n{0} sequences decode {1:.1f} in all, and {0} perturbed members {2:.1f}.\n",
                 population.sequences, in_all(population.plain), in_all(population.perturbed));
    }
    fmt::print("\nRuns of each: {}, of which this is the median. Memory was read at {:.1f} GB/s.\n",
               variants[0].prompt_seconds.size(),
               report::quantile(variants[1].memory_speeds, 0.5) / 1e9);
  }

  /// As Google Benchmark would write it.
  [[nodiscard]] nlohmann::json as_json() const {
    nlohmann::json samples = nlohmann::json::array();
    const auto add = [&](const std::string& name, double seconds, std::size_t items) {
      samples.push_back({{"name", fmt::format("{}/dynamic/threads:{}", name, threads)},
                         {"run_type", "iteration"},
                         {"real_time", seconds},
                         {"time_unit", "s"},
                         {"items", items}});
    };
    const std::string label = detail::printable(model.substr(0, 40), false);
    for (const variant_times& each : variants) {
      const bool is_baseline = &each == variants.data();
      const std::string name = is_baseline ? "float32-" + each.backend : each.backend;
      for (const double seconds : each.prompt_seconds)
        add(fmt::format("{}-prompt/{}/{}/{}", family, prompt_tokens, label, name), seconds,
            prompt_tokens);
      for (const double seconds : each.decoding_seconds) {
        add(fmt::format("{}-decode/{}+{}/{}/{}", family, prompt_tokens, tokens, label, name),
            seconds, tokens);
        samples.back()["share_of_memory_speed"] = share_of_memory_speed(each);
        if (&each - variants.data() < 2) continue;
        samples.back().update({{"outputs", each.last_logits.size()}, {"wrong", each.differing}});
      }
    }
    for (std::size_t i = 0; i < population.plain.size(); ++i) {
      const std::string shape = fmt::format("{}+{}x{}/{}/{}", prompt_tokens, population.sequences,
                                            tokens, label, variants[1].backend);
      add(fmt::format("{}-sequences/{}", family, shape), population.plain[i],
          population.sequences * tokens);
      add(fmt::format("{}-members/{}", family, shape), population.perturbed[i],
          population.sequences * tokens);
    }
    return {{"context", {{"processor", report::processor_name()}, {"egg_version", EGG_VERSION}}},
            {"benchmarks", samples}};
  }
};

}  // namespace

int run(const compare_request& request) {
  detail::require_in_range<std::size_t>("length", request.length, 1, 1 << 17);
  detail::require_in_range<std::size_t>("prompt-tokens", request.prompt_tokens.value_or(1), 1,
                                        1 << 17);
  detail::require_in_range<std::size_t>("runs", request.runs, 1, 1000);
  detail::require_in_range<std::size_t>("sequences", request.sequences, 0, 4096);
  std::vector<backend> backends;
  for (const std::string& name : request.backends.empty() ? usable_backends() : request.backends)
    backends.push_back(request.open(name));
  if (request.out) {
    require_new_output(*request.out, request.force);
    detail::require_writable(*request.out, 0);
  }
  const std::vector<std::uint32_t> prompt = prompt_of(request);

  // One model at a time is in memory.
  speed_comparison found{std::filesystem::canonical(request.folder()).filename().string(),
                         detail::read_llm_config(request.folder()).is_gpt2() ? "gpt2" : "llama",
                         prompt.size(), request.length, backends[0].threads()};
  found.variants.push_back(
      time_variant(request, prompt, pretrained_precision::float32, backends[0]));
  for (const backend& where : backends) {
    variant_times& times = found.variants.emplace_back(
        time_variant(request, prompt, pretrained_precision::int8, where));
    for (std::size_t c = 0; c < times.last_logits.size(); ++c)
      times.differing += times.last_logits[c] != found.variants[1].last_logits[c] ? 1U : 0U;
  }
  if (request.sequences > 0) {
    found.population = time_population(
        pretrained_model::load(request.folder(), {.batch = request.batch}, backends[0]), request,
        prompt);
  }

  const std::string json =
      found.as_json().dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + "\n";
  if (request.json) {
    fmt::print("{}", json);
  } else {
    found.print();
  }
  if (request.out) {
    detail::atomic_file file(*request.out);
    file.write(json);
    file.commit();
  }
  for (const variant_times& each : found.variants) {
    if (each.differing == 0) continue;
    throw error(
        fmt::format("the logits of {} are not finite, or differ from those of {}: check the "
                    "model with `egg llm generate`, and if that runs, report this",
                    each.backend, found.variants[1].backend));
  }
  return 0;
}

}  // namespace egg::cli
