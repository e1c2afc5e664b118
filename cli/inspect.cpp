// The commands that change no file: eval, sample, info and parity.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "cli/progress.hpp"
#include "cli/requests.hpp"
#include "cli/streamed_text.hpp"
#include "cli/token_files.hpp"
#include "egg/io/system.hpp"
#include "egg/train/language_model.hpp"
#include "egg/train/options_json.hpp"
#include "egg/train/parity.hpp"
#include "gpu/host/faster_backend.hpp"

namespace egg::cli {
namespace {

std::vector<std::size_t> stored_shape(const parameter& spec) {
  if (spec.kind == parameter_kind::vector) return {spec.cols};
  return {spec.rows, spec.cols};
}

nlohmann::json describe_model(const language_model& model) {
  nlohmann::json tensors = nlohmann::json::array();
  for (const parameter& spec : model.optimizer().parameters()) {
    tensors.push_back(
        {{"name", spec.name}, {"shape", stored_shape(spec)}, {"bytes", spec.rows * spec.cols}});
  }
  return {{"steps", model.optimizer().steps()},
          {"weights_hash", model.optimizer().weights_hash()},
          {"parameters", model.parameter_count()},
          {"vocabulary_size", model.vocab().size()},
          {"options", detail::options_to_json(model.options())},
          {"tensors", tensors}};
}

void print_model(const language_model& model) {
  fmt::print("steps         {}\nweights hash  {}\nparameters    {}\nvocabulary    {}\n\n",
             model.optimizer().steps(), model.optimizer().weights_hash(), model.parameter_count(),
             model.vocab().size());
  detail::for_each_option(
      [](const char* name, const char* /*description*/, const auto& field) {
        fmt::print("{} = {}\n", name, detail::option_to_json(field).dump());
      },
      model.options());
  fmt::print("\n");
  for (const parameter& spec : model.optimizer().parameters()) {
    fmt::print("{:<32} int8 {:>13} {:>11}\n", spec.name,
               fmt::format("{}", fmt::join(stored_shape(spec), " x ")),
               detail::format_bytes(spec.rows * spec.cols));
  }
}

backend traced(const backend& where) {
  return detail::is_switched_on("EGG_PARITY_TRACE")
             ? detail::backend_access::shadowed(where, {}).with_threads(where.threads())
             : where;
}

}  // namespace

backend backend_request::open(const detail::gpu::backend_timer& seconds_on, int local_rank,
                              std::optional<int> most_threads) const {
  const detail::gpu::backend_wish wish{name, device, threads, local_rank,
                                       most_threads.value_or(detail::max_threads)};
  return traced(detail::gpu::faster_backend({}, wish, seconds_on, std::cerr));
}

int run(const eval_request& request) {
  if (named_inputs(request).empty()) {
    throw option_error("PATH is required, or --tokens-file: see `egg eval --help`");
  }
  std::optional<detail::checkpoint> file(std::in_place, request.checkpoint);
  const vocabulary vocab = resolve_vocabulary(request, file->vocab());
  const auto files = std::make_shared<const detail::loaded_files>(
      named_inputs(request),
      detail::file_selection{.is_text = vocab.is_bytes(), .reserved = {vocab.stored()}},
      detail::loading_limits{.maps_in_place = request.max_tokens != whole_text});
  const corpus text = corpus::from_loaded(files, vocab);
  const std::uint64_t tokens = detail::evaluation_chunks(text.size(), request.max_tokens).tokens();
  const language_model model(detail::loaded_state(
      *file, request.backend.open(detail::gpu::evaluation_timer(*file, tokens))));
  file.reset();
  const evaluation score =
      model.evaluate(text, request.max_tokens, progress_display(team()).scoring());
  if (request.json) {
    const nlohmann::json result = {{"bits_per_byte", score.bits_per_byte},
                                   {"bytes", json_bytes(score)},
                                   {"bits_per_token", score.bits_per_token},
                                   {"tokens", score.tokens}};
    fmt::print("{}\n", result.dump());
    return 0;
  }
  if (score.bytes > 0) {
    fmt::print("{:.4f} bits per byte over {} bytes\n", score.bits_per_byte, score.bytes);
  } else {
    fmt::print("no bits per byte: {}\n", unknown_lengths);
  }
  if (!model.vocab().is_bytes()) {
    fmt::print("{:.4f} bits per token over {} tokens\n", score.bits_per_token, score.tokens);
  }
  return 0;
}

int run(const sample_request& request) {
  detail::require_valid(request.options);
  backend_request wanted = request.backend;
  // One member, a token at a time, is far too little work for a GPU.
  if (wanted.name == "auto" && !wanted.device) wanted.name = find_backend("auto").name();
  const language_model model(
      detail::loaded_state(detail::checkpoint(request.checkpoint), wanted.open()));
  streamed_text out(request.options.prompt, request.raw);
  model.sample(request.options, [&](std::string_view piece) { out.add(piece); });
  out.finish();
  return 0;
}

int run(const info_request& request) {
  const std::vector<std::string> backends = detail::gpu::backend_choice().usable();
  nlohmann::json result = {{"egg_version", EGG_VERSION},
                           {"backends", backends},
                           {"threads", reference_backend().threads()}};
  if (request.checkpoint) {
    const language_model model = language_model::load(*request.checkpoint, reference_backend());
    result.update(describe_model(model));
    if (!request.json) print_model(model);
  } else if (!request.json) {
    fmt::print("egg {}\nback ends  {}\nthreads    {}\n", EGG_VERSION, fmt::join(backends, ", "),
               reference_backend().threads());
  }
  if (request.json) fmt::print("{}\n", result.dump());
  return 0;
}

int run(const parity_request& request) {
  const backend tested = request.backend.open();
  std::uint64_t operations = 0;
  const std::string digest = detail::check_parity(tested, [&](const std::string& name) {
    ++operations;
    if (request.trace) fmt::print("{:>6} same  {}\n", operations, name);
  });
  fmt::print("{} matches the reference in all {} operations; the weights' digest is {}\n",
             tested.name(), operations, digest);
  return 0;
}

}  // namespace egg::cli
