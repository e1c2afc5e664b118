// Pretrained GPT-2 models and their tokeniser: reading tokens, writing text and scoring it. Link
// the CMake target egg::gpt2.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <numbers>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "egg/io/bpe_tokenizer.hpp"
#include "egg/models/gpt2/network.hpp"
#include "egg/portable.hpp"
#include "egg/train/sampling.hpp"

namespace egg {

using gpt2_tokenizer = bpe_tokenizer;

enum class gpt2_precision : std::uint8_t { int8, float32 };

struct gpt2_options {
  gpt2_precision precision = gpt2_precision::int8;
  std::size_t batch = 192;  ///< the tokens that pass the weights together; it changes no result
};

struct gpt2_score {
  double perplexity = 0;
  std::size_t predicted = 0;  ///< all tokens but the first of each window
};

/// It holds one text's keys and values, so only one thread may use it at a time.
class gpt2_model {
 public:
  /// Takes each batch's logits, a row for each token from `first` on.
  using logit_taker = std::function<void(std::size_t first, matrix_view<const float> logits)>;

  /// `where` is a CPU back end of egg::portable.
  EGG_PER_TARGET static gpt2_model load(const std::filesystem::path& folder,
                                        const gpt2_options& options = {},
                                        const backend& where = portable_backend()) {
    detail::require_in_range<std::size_t>("batch", options.batch, 1, 4096);
    const detail::kernel_table& kernels = detail::find_kernels(where.name());
    detail::gpt2_checkpoint file(folder);
    gpt2_tokenizer tokenizer = gpt2_tokenizer::load(folder);
    if (tokenizer.vocab().size() > file.config().vocabulary) {
      detail::throw_file_error(
          folder /
              (detail::has_model_file(folder, "tokenizer.json") ? "tokenizer.json" : "vocab.json"),
          "it has " + std::to_string(tokenizer.vocab().size()) + " tokens, and the model only " +
              std::to_string(file.config().vocabulary) + ": use the model's own");
    }
    const detail::matmul_engine engine(kernels, options.precision == gpt2_precision::int8,
                                       where.threads());
    detail::gpt2_network network(std::move(file), engine, options.batch, probe_for(tokenizer));
    return {std::move(network), std::move(tokenizer), folder};
  }

  [[nodiscard]] EGG_PER_TARGET const gpt2_tokenizer& tokenizer() const { return tokenizer_; }
  /// The most tokens that it can hold.
  [[nodiscard]] EGG_PER_TARGET std::size_t context() const { return network_.config().context; }
  /// The tokens that it holds.
  [[nodiscard]] EGG_PER_TARGET std::size_t position() const { return position_; }
  /// The packed weights, all of which each decoded token reads.
  [[nodiscard]] EGG_PER_TARGET std::size_t weight_bytes() const { return network_.weight_bytes(); }

  /// Forgets all but the first `kept` tokens.
  EGG_PER_TARGET void rewind(std::size_t kept = 0) { position_ = std::min(position_, kept); }

  /// Reads further tokens, and gives the logits after the last. They last until the next call.
  EGG_PER_TARGET std::span<const float> read(std::span<const std::uint32_t> tokens) {
    detail::require(!tokens.empty(), "gpt2: there is no token to read");
    require_room(tokens);
    for (; tokens.size() > network_.batch(); tokens = tokens.subspan(network_.batch()))
      read_batch(tokens.first(network_.batch()), 0);
    read_batch(tokens, 1);
    const matrix_view<const float> logits = network_.logits({tokens.size() - 1, 1});
    return {logits.data(), logits.cols()};
  }

  /// The same, with the logits after every token.
  EGG_PER_TARGET void read(std::span<const std::uint32_t> tokens, const logit_taker& take) {
    require_room(tokens);
    constexpr std::size_t most_rows = detail::gpt2_network::logit_rows;
    for (std::size_t first = 0; first < tokens.size(); first += network_.batch()) {
      const std::size_t count = std::min(network_.batch(), tokens.size() - first);
      read_batch(tokens.subspan(first, count), count);
      for (std::size_t row = 0; row < count; row += most_rows)
        take(first + row, network_.logits({row, std::min(most_rows, count - row)}));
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
    // A model may have spare rows, which stand for no text.
    const std::size_t classes = tokenizer_.vocab().size();
    detail::sampler chooser(options, classes, /*run_penalty=*/0);
    for (const std::uint32_t token : text) chooser.see(token);
    std::vector<std::int16_t> scores(classes);
    rewind();
    for (std::size_t drawn = 0; drawn < options.length; ++drawn) {
      std::size_t unread = drawn == 0 ? prompt_size : 1;
      if (position_ == context()) {
        rewind();
        unread = detail::ceil_div(context(), 2);
      }
      to_scores(read(std::span(text).last(unread)).first(classes), scores);
      const std::uint32_t token = chooser.draw(scores, drawn);
      if (std::ranges::count(ends_, token) > 0) break;
      chooser.see(token);
      text.push_back(token);
      if (take) take(tokenizer_.vocab().text(token));
    }
    return {text.begin() + static_cast<std::ptrdiff_t>(prompt_size), text.end()};
  }

  /// Over consecutive windows of 1,024 tokens, or of the context if that is shorter. The last is as
  /// short as it comes, and no start token is added. `progress` gets the count of tokens done.
  EGG_PER_TARGET gpt2_score perplexity(std::span<const std::uint32_t> tokens,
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
          const auto [top, sum] = softmax({logits.row(row), logits.cols()});
          losses[first + row] = std::log(double{sum}) + top - logits(row, part[first + row + 1]);
        };
        detail::parallel_for(network_.engine().threads(), logits.rows(), score);
      });
      for (const double loss : losses) nats += loss;
      predicted += losses.size();
      if (progress) progress(start + part.size());
    }
    return {std::exp(nats / static_cast<double>(predicted)), predicted};
  }

  EGG_MOVABLE(gpt2_model);

 private:
  /// The commonest tokens, since the sizes of features hardly depend on the rest.
  static constexpr std::string_view probe =
      "The hen, it is said, laid 12 eggs in a day.\n\n\"Of those I sold two,\" she wrote to "
      "me:\nand that was all.";

  /// Without the bytes that the tokeniser lacks.
  EGG_PER_TARGET static std::vector<std::uint32_t> probe_for(const gpt2_tokenizer& tokenizer) {
    std::string known;
    for (std::uint32_t id = 0; id < tokenizer.vocab().size(); ++id) {
      if (tokenizer.vocab().text(id).size() == 1) known += tokenizer.vocab().text(id);
    }
    std::string text(probe);
    std::erase_if(text, [&](char byte) { return known.find(byte) == std::string::npos; });
    std::vector<std::uint32_t> ids = tokenizer.encode(text);
    if (ids.empty()) ids.push_back(0);
    return ids;
  }

  EGG_PER_TARGET gpt2_model(detail::gpt2_network network, gpt2_tokenizer tokenizer,
                            const std::filesystem::path& folder)
      : network_(std::move(network)),
        tokenizer_(std::move(tokenizer)),
        starts_(ids_or_end_of_text(folder, "bos_token_id")),
        ends_(ids_or_end_of_text(folder, "eos_token_id")) {}

  [[nodiscard]] EGG_PER_TARGET std::vector<std::uint32_t> ids_or_end_of_text(
      const std::filesystem::path& folder, const char* key) const {
    std::vector<std::uint32_t> ids = detail::generation_ids(folder, key, tokenizer_.vocab().size());
    if (ids.empty() && tokenizer_.has_end_of_text()) ids.push_back(tokenizer_.end_of_text());
    return ids;
  }

  EGG_PER_TARGET void require_known(std::span<const std::uint32_t> tokens) const {
    detail::require(tokens.empty() || std::ranges::max(tokens) < network_.config().vocabulary,
                    "gpt2: a token's id is outside the vocabulary");
  }

  EGG_PER_TARGET void require_room(std::span<const std::uint32_t> tokens) const {
    detail::require(tokens.size() <= context() - position_,
                    "gpt2: the tokens would pass the end of the context: rewind first");
    require_known(tokens);
  }

  EGG_PER_TARGET void read_batch(std::span<const std::uint32_t> tokens, std::size_t wanted) {
    network_.read(tokens, position_, wanted);
    position_ += tokens.size();
  }

  [[nodiscard]] EGG_PER_TARGET detail::softmax_total softmax(std::span<const float> logits) const {
    const auto total =
        network_.engine().kernel<detail::float_softmax_op>()(logits.data(), logits.size());
    if (!detail::is_finite(total.sum))
      network_.file().refuse("its weights give logits that are not finite");
    return total;
  }

  /// To the sampler's sixteenths of a bit. Only the very largest logit becomes zero, so that a
  /// temperature of zero takes it.
  EGG_PER_TARGET void to_scores(std::span<const float> logits,
                                std::span<std::int16_t> scores) const {
    constexpr float per_nat = 16 * std::numbers::log2e_v<float>;
    const float top = softmax(logits).top;
    for (std::size_t c = 0; c < logits.size(); ++c) {
      const float below = std::min((top - logits[c]) * (2 * per_nat), 65534.0F);
      const int rounded = (static_cast<int>(below) + 1) / 2;
      scores[c] = static_cast<std::int16_t>(-std::max(rounded, below > 0 ? 1 : 0));
    }
  }

  detail::gpt2_network network_;
  gpt2_tokenizer tokenizer_;
  std::vector<std::uint32_t> starts_;  // of a document that has no prompt
  std::vector<std::uint32_t> ends_;
  std::size_t position_ = 0;
};

}  // namespace egg
