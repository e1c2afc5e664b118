// The transformer language model. It reads against a KV cache, in training as in sampling.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

#include "egg/core/rope_table.hpp"
#include "egg/models/layers.hpp"
#include "egg/models/ngrams.hpp"
#include "egg/models/token_transform.hpp"

namespace egg::detail::inline EGG_TARGET {

struct transformer_model {
  static constexpr const char* name = "transformer";

  template <class Visit, class... Options>
  static void for_each_option(Visit visit, Options&... all) {
    visit("heads", "Transformer: attention heads, each a multiple of 8 wide", all.heads...);
    visit("positions", "Transformer: a trained embedding, or rotary", all.positions...);
    visit("rope-base", "Transformer: base of the rotary frequencies", all.rope_base...);
    visit("biases", "Transformer: give every norm and product a bias", all.biases...);
    visit("embedding-mlp", "Transformer: add an MLP after the embedding", all.embedding_mlp...);
    visit("tied-head", "Transformer: use the embedding as the head", all.tied_head...);
    visit("rescale-qkv", "Transformer: rescale queries, keys and values", all.rescale_qkv...);
    visit("rescale-residual", "Transformer: rescale residual sums", all.rescale_residual...);
    visit("transform", "Transformer, experimental: embed a transform of recent ids",
          all.transform.kind...);
    visit("transform-span", "Transformer: the ids that it covers; 2, 4, 8 or 16",
          all.transform.span...);
  }

  static void require_valid(const model_options& options) {
    require_in_range<std::size_t>("heads", options.heads, 1, 1024);
    require_in_range<std::uint64_t>("rope-base", options.rope_base, 2, max_rope_base);
    if (options.transform.span < 2 || options.transform.span > 16 ||
        !std::has_single_bit(options.transform.span)) {
      throw option_error("transform-span is " + std::to_string(options.transform.span) +
                         ": choose 2, 4, 8 or 16");
    }
    if (options.kind != model_kind::transformer) return;
    const std::string heads = "heads is " + std::to_string(options.heads);
    const std::string advice = ": choose so that width / heads is a multiple of 8, at most 1024";
    if (options.width % options.heads != 0) {
      throw option_error(heads + ", which does not divide the width " +
                         std::to_string(options.width) + advice);
    }
    const std::size_t size = options.width / options.heads;
    if (size % head_unit != 0 || size > max_head_size) {
      throw option_error(heads + ", which divides the width " + std::to_string(options.width) +
                         " into heads of " + std::to_string(size) + advice);
    }
  }

  static tensor forward(graph& g) {
    const model_options& options = g.options();
    const embedding_layer embedding(g, "embedding", g.context().rows(),
                                    {.is_tied = options.tied_head});
    tensor x = embedding(g.tokens());
    const rope_table* angles = nullptr;
    if (options.positions == position_kind::rope) {
      angles = &g.constant(
          rope_table(options.width / options.heads, g.context().window, options.rope_base));
    } else {
      x = x + learned_position(g);
    }
    x = with_transforms(g, x);
    if (options.embedding_mlp) x = with_mlp(g, x, "embedding_mlp.", false);
    for (std::size_t i = 0; i < options.layers; ++i) {
      const std::string layer = "layers." + std::to_string(i) + ".";
      x = with_attention(g, x, layer + "attention.", angles);
      x = with_mlp(g, x, layer + "mlp.", true);
      g.label(layer + "output");
    }
    return head(with_ngrams(x), options.tied_head ? &embedding : nullptr, options.biases);
  }

 private:
  /// The largest magnitude after rescaling. Three standard deviations of a unit vector keep scores
  /// as they would be without it, and the residual stream keeps room for its next branch.
  static constexpr int qkv_peak = 48;
  static constexpr int residual_peak = 64;

  static tensor learned_position(graph& g) {
    const model_context& context = g.context();
    // The `rows` estimator sizes a row's step for one reader in `rows`, and every pair reads these.
    const std::uint64_t slowdown = context.optimizer.estimator == estimator_kind::plain ||
                                           context.optimizer.estimator == estimator_kind::nodes
                                       ? 1
                                       : integer_sqrt(min<std::size_t>(context.window, 256));
    const token_ids position = g.output_ids(context.window);
    g.record(position_op{position.ids});
    return embedding_layer(g, "positions", context.window,
                           {.lr_divisor = static_cast<double>(slowdown)})(position);
  }

  static tensor with_transforms(graph& g, tensor x) {
    const model_options& options = g.options();
    const auto& transform =
        g.constant(token_transform(options.transform.kind, options.transform.span));
    for (std::size_t i = 0; i < transform.tables(); ++i) {
      const token_ids rows = g.output_ids(transform_rows);
      g.record(transform_op{rows.ids, g.tokens().ids, transform.rule(i)});
      x = plus_table(x, rows, "transform." + std::to_string(i),
                     {.sigma_divisor = quieting_of(g, transform.tables()),
                      .lr_divisor = static_cast<double>(transform.tables())});
    }
    return x;
  }

  static tensor with_attention(graph& g, const tensor& x, const std::string& prefix,
                               const rope_table* angles) {
    const model_options& options = g.options();
    const std::size_t width = options.width;
    const norm_layer norm(g, prefix, options.biases);
    const linear_layer w_qkv(g, prefix + "qkv", 3 * width, width, {options.biases});
    const linear_layer w_out(g, prefix + "out", width, width, {options.biases});

    tensor qkv = w_qkv(norm(x), {.keep_int16 = options.rescale_qkv});
    if (options.rescale_qkv) qkv = rescaled(qkv, qkv_peak);
    if (angles != nullptr)
      g.record(rope_op{qkv.values, {angles->at(0).data(), angles->head_size(), 2 * width}});
    const tensor mixed = g.output(width);
    g.record(attend_op{mixed.values, qkv.values, g.cache(width), options.heads});
    g.label(prefix + "mixed");
    return with_branch(x, w_out, mixed);
  }

  static tensor with_mlp(graph& g, const tensor& x, const std::string& prefix, bool is_labelled) {
    const model_options& options = g.options();
    const std::size_t width = options.width;
    const norm_layer norm(g, prefix, options.biases);
    const linear_layer up(g, prefix + "up", mlp_ratio * width, width, {options.biases});
    const linear_layer down(g, prefix + "down", width, mlp_ratio * width, {options.biases});

    const tensor hidden = up(norm(x), {.function = options.mlp_activation});
    if (is_labelled) g.label(prefix + "hidden");
    return with_branch(x, down, hidden);
  }

  /// x + layer(in).
  static tensor with_branch(const tensor& x, const linear_layer& layer, const tensor& in) {
    const bool rescales = x.recorder().options().rescale_residual;
    const tensor sum = layer(in, {.plus = x, .keep_int16 = rescales});
    return rescales ? rescaled(sum, residual_peak) : sum;
  }
};

}  // namespace egg::detail::inline EGG_TARGET
