// Pretrained language models of the GPT-2 and Llama families: reading tokens, writing text and
// scoring it. Link the CMake target egg::llm.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "egg/io/bpe_tokenizer.hpp"
#include "egg/llm/replies.hpp"
#include "egg/llm/saving.hpp"
#include "egg/llm/texts.hpp"
#include "egg/portable.hpp"

namespace egg {

enum class pretrained_precision : std::uint8_t { int8, float32 };

struct pretrained_options {
  pretrained_precision precision = pretrained_precision::int8;
  std::size_t batch = 192;  ///< the tokens that pass the weights together; it changes no result
};

struct perplexity_score {
  double perplexity = 0;
  std::size_t predicted = 0;  ///< all tokens but the first of each window
};

/// For many prompts at once. Prompt i is sampled with `seed` + i.
struct reply_options {
  std::size_t max_tokens = 32;
  double temperature = 0;
  double min_p = 0.02;
  std::size_t top_k = 0;
  std::uint64_t seed = 0;
  bool is_templated = false;     ///< a chat template wrote the prompts, with any start token
  std::function<void()> poll{};  ///< is called between batches, and may throw to stop
};

namespace detail::inline EGG_TARGET {
struct pretrained_access;
}

/// It holds one text's keys and values, so only one thread may use it at a time.
class pretrained_model {
 public:
  /// Takes each batch's logits, a row for each token from `first` on.
  using logit_taker = std::function<void(std::size_t first, matrix_view<const float> logits)>;

  /// `where` is a CPU back end of egg::portable.
  EGG_PER_TARGET static pretrained_model load(const std::filesystem::path& folder,
                                              const pretrained_options& options = {},
                                              const backend& where = portable_backend()) {
    // An architecture that egg does not run is a better cause to name than its tokeniser.
    detail::read_llm_config(folder);
    return load(folder, bpe_tokenizer::load(folder), options, where);
  }

  /// With a tokeniser that is loaded already.
  EGG_PER_TARGET static pretrained_model load(const std::filesystem::path& folder,
                                              bpe_tokenizer tokenizer,
                                              const pretrained_options& options,
                                              const backend& where) {
    detail::require_in_range<std::size_t>("batch", options.batch, 1, 4096);
    const detail::kernel_table& kernels = detail::find_kernels(where.name());
    detail::llm_checkpoint file(folder);
    if (tokenizer.vocab().size() > file.config().vocabulary) {
      detail::throw_file_error(
          folder /
              (detail::has_model_file(folder, "tokenizer.json") ? "tokenizer.json" : "vocab.json"),
          "it has " + std::to_string(tokenizer.vocab().size()) + " tokens, and the model only " +
              std::to_string(file.config().vocabulary) + ": use the model's own");
    }
    const detail::matmul_engine engine(kernels, options.precision == pretrained_precision::int8,
                                       where.threads());
    auto network = std::make_unique<detail::llm_network>(
        std::move(file), engine, options.batch, detail::tokens_of_known_bytes(tokenizer, probe));
    return {std::move(network), std::move(tokenizer), folder};
  }

  [[nodiscard]] EGG_PER_TARGET const bpe_tokenizer& tokenizer() const { return tokenizer_; }
  /// The most tokens that it can hold.
  [[nodiscard]] EGG_PER_TARGET std::size_t context() const { return network_->config().context; }
  /// The tokens that it holds.
  [[nodiscard]] EGG_PER_TARGET std::size_t position() const { return cache_.size(0); }
  /// The packed weights, all of which each decoded token reads.
  [[nodiscard]] EGG_PER_TARGET std::size_t weight_bytes() const {
    return network_->weights().bytes();
  }

  /// The text of one of the folder's files besides the weights, such as tokenizer_config.json.
  [[nodiscard]] EGG_PER_TARGET const std::string* file_text(const std::string& name) const {
    return companions_.find(name);
  }

  /// Forgets all but the first `kept` tokens.
  EGG_PER_TARGET void rewind(std::size_t kept = 0) { cache_.truncate(kept); }

  /// Reads further tokens, and gives the logits after the last. They last until the next call.
  EGG_PER_TARGET std::span<const float> read(std::span<const std::uint32_t> tokens) {
    detail::require(!tokens.empty(), "read: there is no token to read");
    require_room(tokens);
    const matrix_view<const float> logits = network_->logits(states_after(tokens, 1));
    return {logits.data(), logits.cols()};
  }

  /// The same, with the logits after every token.
  EGG_PER_TARGET void read(std::span<const std::uint32_t> tokens, const logit_taker& take) {
    require_room(tokens);
    constexpr std::size_t most_rows = detail::llm_network::logit_rows;
    for (std::size_t first = 0; first < tokens.size(); first += states_at_once) {
      const std::size_t count = std::min(states_at_once, tokens.size() - first);
      const auto states = states_after(tokens.subspan(first, count), count);
      for (std::size_t row = 0; row < count; row += most_rows) {
        take(first + row, network_->logits(states.block(row, 0, std::min(most_rows, count - row),
                                                        states.cols())));
      }
    }
  }

  /// Continues `options.prompt`, or a new document if that is empty, for `options.length` tokens or
  /// until it draws one of the folder's eos_token_id. `take` gets each token's bytes as it is
  /// drawn. When the context is full, its older half is dropped.
  EGG_PER_TARGET std::vector<std::uint32_t> generate(
      const sample_options& options, const std::function<void(std::string_view)>& take = {}) {
    detail::require_valid(options);
    std::vector<std::uint32_t> text = tokenizer_.encode(options.prompt);
    if (text.empty()) text.push_back(starts_.empty() ? tokenizer_.end_of_text() : starts_.front());
    const std::size_t prompt_size = text.size();
    if (prompt_size > context()) {
      throw error("the prompt has " + std::to_string(prompt_size) +
                  " tokens, and the model's context holds " + std::to_string(context()) +
                  ": shorten it");
    }
    detail::logit_sampler chooser(*network_, options, tokenizer_.vocab().size());
    for (const std::uint32_t token : text) chooser.see(token);
    rewind();
    for (std::size_t drawn = 0; drawn < options.length; ++drawn) {
      std::size_t unread = drawn == 0 ? prompt_size : 1;
      if (position() == context()) {
        rewind();
        unread = detail::ceil_div(context(), 2);
      }
      const std::uint32_t token = chooser.choose(read(std::span(text).last(unread)), drawn);
      if (std::ranges::count(ends_, token) > 0) break;
      chooser.see(token);
      text.push_back(token);
      if (take) take(tokenizer_.vocab().text(token));
    }
    return {text.begin() + static_cast<std::ptrdiff_t>(prompt_size), text.end()};
  }

  /// A reply to each prompt, without its special tokens. They are decoded together, which is many
  /// times as fast, and changes none. One ends as in `generate`, or when the context is full.
  EGG_PER_TARGET std::vector<std::string> reply(std::span<const std::string> prompts,
                                                const reply_options& options = {}) {
    const sample_options sampling{.length = options.max_tokens,
                                  .temperature = options.temperature,
                                  .min_p = options.min_p,
                                  .top_k = options.top_k};
    detail::require_valid(sampling);
    const auto tokens = tokens_of(prompts, options.is_templated, {});
    const detail::reply_rule rule{sampling, tokenizer_.vocab().size(), ends_};
    const std::vector<detail::token_list> replies = detail::write_replies(
        {.network = network_.get(), .poll = options.poll}, groups_of(tokens, options.seed), rule);
    std::vector<std::string> texts;
    texts.reserve(replies.size());
    for (const detail::token_list& each : replies)
      texts.push_back(tokenizer_.decode_reply(rule.without_end(each)));
    return texts;
  }

  /// The index of the likeliest choice after each prompt. Of the options, only `is_templated` and
  /// `poll` count.
  EGG_PER_TARGET std::vector<std::size_t> choose(std::span<const std::string> prompts,
                                                 std::span<const std::string> choices,
                                                 const reply_options& options = {}) {
    const detail::choice_tokens encoded(tokenizer_, choices);
    const auto tokens = tokens_of(prompts, options.is_templated, encoded);
    const std::vector<float> scores = detail::score_choices(
        {.network = network_.get(), .poll = options.poll}, groups_of(tokens, 0), encoded.rest);
    std::vector<std::size_t> chosen(prompts.size());
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      chosen[i] = detail::likeliest(*network_,
                                    std::span(scores).subspan(i * choices.size(), choices.size()));
    }
    return chosen;
  }

  /// Writes the model, as it has been tuned, in F32 and with its tokeniser. It replaces only a
  /// model that egg saved.
  EGG_PER_TARGET void save(const std::filesystem::path& folder) const {
    detail::save_model(*network_, companions_, folder);
  }

  /// Over consecutive windows of 1,024 tokens, or of the context if that is shorter. The last is as
  /// short as it comes, and no start token is added. `progress` gets the count of tokens done.
  EGG_PER_TARGET perplexity_score
  perplexity(std::span<const std::uint32_t> tokens,
             const std::function<void(std::size_t)>& progress = {}) {
    const std::size_t window = std::min<std::size_t>(context(), 1024);
    detail::require(tokens.size() >= 2 && window >= 2,
                    "a perplexity needs at least two tokens: give a longer text");
    require_known(tokens);
    double nats = 0;
    std::size_t predicted = 0;
    for (std::size_t start = 0; start < tokens.size(); start += window) {
      const auto part = tokens.subspan(start, std::min(window, tokens.size() - start));
      std::vector<double> losses(part.size() - 1);
      rewind();
      read(part.first(losses.size()), [&](std::size_t first, matrix_view<const float> logits) {
        const auto score = [&](std::size_t row, std::size_t /*worker*/) {
          const auto [top, sum] = detail::softmax_of(*network_, {logits.row(row), logits.cols()});
          losses[first + row] = std::log(double{sum}) + top - logits(row, part[first + row + 1]);
        };
        detail::parallel_for(network_->engine().threads(), logits.rows(), score);
      });
      for (const double loss : losses) nats += loss;
      predicted += losses.size();
      if (progress) progress(start + part.size());
    }
    return {std::exp(nats / static_cast<double>(predicted)), predicted};
  }

  EGG_MOVABLE(pretrained_model);

 private:
  friend detail::pretrained_access;

  static constexpr std::size_t states_at_once = 1024;

  /// The commonest tokens, since the sizes of features hardly depend on the rest.
  static constexpr std::string_view probe =
      "The hen, it is said, laid 12 eggs in a day.\n\n\"Of those I sold two,\" she wrote to "
      "me:\nand that was all.";

  EGG_PER_TARGET pretrained_model(std::unique_ptr<detail::llm_network> network,
                                  bpe_tokenizer tokenizer, const std::filesystem::path& folder)
      : network_(std::move(network)),
        tokenizer_(std::move(tokenizer)),
        companions_(folder),
        cache_(network_->empty_cache()),
        starts_(ids_or_end_of_text(folder, "bos_token_id")),
        ends_(ids_or_end_of_text(folder, "eos_token_id")) {}

  [[nodiscard]] EGG_PER_TARGET std::vector<std::uint32_t> ids_or_end_of_text(
      const std::filesystem::path& folder, const char* key) const {
    std::vector<std::uint32_t> ids = detail::generation_ids(folder, key, tokenizer_.vocab().size());
    if (ids.empty() && tokenizer_.has_end_of_text()) ids.push_back(tokenizer_.end_of_text());
    return ids;
  }

  EGG_PER_TARGET void require_known(std::span<const std::uint32_t> tokens) const {
    detail::require(tokens.empty() || std::ranges::max(tokens) < network_->config().vocabulary,
                    "read: a token's id is outside the vocabulary");
  }

  EGG_PER_TARGET void require_room(std::span<const std::uint32_t> tokens) const {
    detail::require(tokens.size() <= context() - position(),
                    "read: the tokens would pass the end of the context: rewind first");
    require_known(tokens);
  }

  /// Reads them, and gives the states of the last `wanted`.
  EGG_PER_TARGET matrix_view<const float> states_after(std::span<const std::uint32_t> tokens,
                                                       std::size_t wanted) {
    const std::size_t width = network_->config().width;
    const std::size_t before = position();
    states_.resize(wanted * width);
    const detail::sequence_input input{&cache_, tokens, nullptr, wanted, states_.data()};
    try {
      network_->forward({&input, 1});
    } catch (...) {
      rewind(before);
      throw;
    }
    return {states_.data(), wanted, width};
  }

  [[nodiscard]] EGG_PER_TARGET std::vector<detail::token_list> tokens_of(
      std::span<const std::string> prompts, bool is_templated,
      const detail::choice_tokens& choices) const {
    std::vector<detail::token_list> all;
    for (const std::string& prompt : prompts) {
      detail::token_list own = detail::prompt_tokens(tokenizer_, prompt, is_templated, all.size());
      if (own.empty() && !starts_.empty()) own.push_back(starts_.front());
      choices.complete(own, context(), all.size());
      all.push_back(std::move(own));
    }
    return all;
  }

  EGG_PER_TARGET static std::vector<detail::prompt_group> groups_of(
      std::span<const detail::token_list> prompts, std::uint64_t seed) {
    std::vector<detail::prompt_group> groups;
    for (const detail::token_list& prompt : prompts)
      groups.push_back({.tokens = prompt, .seed = seed + groups.size()});
    return groups;
  }

  std::unique_ptr<detail::llm_network> network_;
  bpe_tokenizer tokenizer_;
  detail::companion_files companions_;
  detail::sequence_cache cache_;
  std::vector<std::uint32_t> starts_;  // of a document that has no prompt
  std::vector<std::uint32_t> ends_;
  detail::aligned_buffer<float> states_;
};

namespace detail::inline EGG_TARGET {

struct pretrained_access {
  static llm_network& network(const pretrained_model& of) { return *of.network_; }
  static std::span<const std::uint32_t> ends(const pretrained_model& of) { return of.ends_; }
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
