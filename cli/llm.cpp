// `egg llm generate`, `perplexity` and `tokenize`.

#include "egg/llm.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "cli/llm_requests.hpp"
#include "cli/model_folder.hpp"
#include "cli/output_files.hpp"
#include "cli/streamed_text.hpp"
#include "egg/io/atomic_file.hpp"
#include "egg/io/loaded_files.hpp"
#include "egg/io/stopwatch.hpp"
#include "gpu/host/choice.hpp"

namespace egg::cli {
namespace {

/// The first `most`, with the end-of-text token between files, unless the tokeniser itself marks
/// each.
std::vector<std::uint32_t> tokens_of(const std::vector<std::string>& paths,
                                     const bpe_tokenizer& tokenizer, std::size_t most = SIZE_MAX) {
  const detail::loaded_files files({paths.begin(), paths.end()}, {},
                                   {.maps_in_place = most != SIZE_MAX});
  const bool marks_texts = !tokenizer.encode("").empty();
  std::vector<std::uint32_t> ids;
  for (std::size_t index = 0; index < files.names().size() && ids.size() < most; ++index) {
    if (index > 0 && !marks_texts) ids.push_back(tokenizer.end_of_text());
    const std::span<const std::byte> bytes = files.contents(index);
    const std::vector<std::uint32_t> more = tokenizer.encode(
        {reinterpret_cast<const char*>(bytes.data()), bytes.size()}, most - ids.size());
    ids.insert(ids.end(), more.begin(), more.end());
  }
  return ids;
}

void write_token_files(const std::filesystem::path& folder, std::span<const std::uint32_t> ids,
                       const vocabulary& vocab) {
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure) detail::throw_system_error(folder, "make the folder", failure.value());
  detail::atomic_file input(folder / "input.bin");
  detail::atomic_file decoding(folder / "decoding.bin");
  input.write(std::as_bytes(ids));
  decoding.write(vocab.stored());
  input.commit();
  decoding.commit();
}

}  // namespace

std::size_t llm_request::default_batch() { return pretrained_options{}.batch; }

std::filesystem::path llm_request::folder() const { return model_folder(model); }

backend llm_request::open(const std::string& name) const {
  if (detail::gpu::names_a_gpu(name)) {
    throw option_error("a pretrained model runs on the CPU alone, and not on " + name +
                       ": give --backend auto");
  }
  if (!threads) return find_backend(name);
  detail::require_in_range("threads (--threads, or GPT2_MATMUL_THREADS)", *threads, 1,
                           detail::max_threads);
  return find_backend(name).with_threads(*threads);
}

pretrained_model llm_request::load() const {
  const pretrained_precision precision =
      is_float32 ? pretrained_precision::float32 : pretrained_precision::int8;
  return pretrained_model::load(folder(), {precision, batch}, open(backend_name));
}

int run(const generate_request& request) {
  detail::require_valid(request.sampling);
  pretrained_model model = request.load();
  if (request.json) {
    const std::vector<std::uint32_t> ids = model.generate(request.sampling);
    const nlohmann::json result = {{"ids", ids}, {"text", model.tokenizer().decode(ids)}};
    fmt::print("{}\n", result.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));
    return 0;
  }
  streamed_text out(request.sampling.prompt, request.raw);
  model.generate(request.sampling, [&](std::string_view piece) { out.add(piece); });
  out.finish();
  return 0;
}

int run(const perplexity_request& request) {
  const std::size_t limit = request.max_tokens.value_or(SIZE_MAX);
  detail::require_in_range<std::size_t>("max-tokens", limit, 2, SIZE_MAX);
  pretrained_model model = request.load();
  const std::vector<std::uint32_t> ids = tokens_of(request.paths, model.tokenizer(), limit);
  detail::stopwatch since_shown;
  const perplexity_score score = model.perplexity(ids, [&](std::size_t done) {
    if (since_shown.seconds() < 10) return;
    since_shown = {};
    std::fputs(fmt::format("{} of {} tokens\n", done, ids.size()).c_str(), stderr);
  });
  detail::require(std::isfinite(score.perplexity),
                  "the perplexity is too large for a number: check the model's weights");
  if (request.json) {
    const nlohmann::json result = {
        {"perplexity", score.perplexity}, {"tokens", ids.size()}, {"predicted", score.predicted}};
    fmt::print("{}\n", result.dump());
  } else {
    fmt::print("perplexity {:.4f} over {} tokens\n", score.perplexity, ids.size());
  }
  return 0;
}

int run(const tokenize_request& request) {
  if (request.out) {
    require_new_output(std::filesystem::path(*request.out) / "input.bin", request.force);
    require_new_output(std::filesystem::path(*request.out) / "decoding.bin", request.force);
  }
  const bpe_tokenizer tokenizer = bpe_tokenizer::load(request.folder());
  const std::vector<std::uint32_t> ids = tokens_of(request.paths, tokenizer);
  if (request.out) write_token_files(*request.out, ids, tokenizer.vocab());
  if (request.json) {
    // A JSON value for each id would take four times their memory.
    fmt::print("{{\"ids\":[{}],\"tokens\":{}}}\n", fmt::join(ids, ","), ids.size());
  } else if (request.out) {
    fmt::print("{} tokens in {}\n", ids.size(), detail::printable(*request.out, false));
  } else {
    fmt::print("{}\n", fmt::join(ids, " "));
  }
  return 0;
}

}  // namespace egg::cli
