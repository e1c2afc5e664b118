// The transformer language model, written once against the block operations. It reads against a
// key-value cache, in training as in sampling.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "egg/core/rope_table.hpp"
#include "egg/models/layers.hpp"
#include "egg/models/network.hpp"
#include "egg/models/token_transform.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The largest magnitude after rescaling. Three deviations of a unit vector keep scores as they
/// would be without it, and the stream keeps room for its next branch.
inline constexpr int qkv_peak = 48;
inline constexpr int residual_peak = 64;

class transformer_model final : public network {
 public:
  transformer_model(const model_plan& plan, const parameter_sink& add)
      : options_(plan.options),
        window_(plan.window),
        transform_(options_.transform.kind, options_.transform.span) {
    const std::size_t width = options_.width;
    const layer_maker make(options_, add, options_.biases);
    embedding_ = make.table("embedding", plan.rows(), q4_one,
                            options_.tied_head ? parameter_kind::tied : parameter_kind::embedding);
    if (options_.positions == position_kind::rope) {
      rope_table_.emplace(width / options_.heads, window_, options_.rope_base);
    } else {
      // A credited row's step is sized for one reader in `rows`, and every pair reads these.
      const std::uint64_t slowdown =
          plan.uses_rows_estimator ? integer_sqrt(min<std::size_t>(window_, 256)) : 1;
      positions_ = make.table("positions", window_, q4_one, parameter_kind::embedding,
                              {.lr = static_cast<double>(slowdown)});
    }
    // Undamped, the noise and drift of so many tables would drown the token's own embedding. But
    // their sigma stays 1 or more: less is floored to a move of 0 or −1, a bias that they would add
    // up.
    const auto tables = static_cast<double>(transform_.tables());
    const double quieting = min(tables / 2, max(plan.sigma * options_.embedding_scale, 1.0));
    for (std::size_t i = 0; i < transform_.tables(); ++i) {
      transform_tables_.push_back(make.table("transform." + std::to_string(i), transform_rows, 0,
                                             parameter_kind::embedding, {quieting, tables}));
    }
    if (options_.embedding_mlp) embedding_mlp_ = make.mlp("embedding_mlp.");
    for (std::size_t i = 0; i < options_.layers; ++i) {
      const std::string prefix = "layers." + std::to_string(i) + ".";
      layers_.push_back({make.norm(prefix + "attention."),
                         make.linear(prefix + "attention.qkv", 3 * width, width),
                         make.linear(prefix + "attention.out", width, width),
                         make.mlp(prefix + "mlp.")});
    }
    head_ = {plan, make, options_.tied_head ? std::optional(embedding_) : std::nullopt};
  }

  [[nodiscard]] std::unique_ptr<reader> make_reader(block& members) const override {
    return std::make_unique<decoder>(*this, members);
  }

  [[nodiscard]] const output_head& head() const override { return head_; }

  [[nodiscard]] std::size_t memory_bytes() const override {
    return layers_.size() * cache_bytes(round_up(window_, 4), options_.width) +
           window_ * sizeof(std::uint32_t);
  }

 private:
  struct layer {
    norm_layer norm;
    linear_layer qkv;
    linear_layer out;
    mlp_layer mlp;
  };

  class decoder final : public reader {
   public:
    decoder(const transformer_model& model, block& members)
        : model_(&model),
          members_(&members),
          together_(members.positions_together()),
          attending_(max(min(run_length(model.options_), attending_positions), together_)),
          stream_(members.allocate_run(model.options_.width,
                                       max(run_length(model.options_), together_))),
          normed_(members.allocate_run(model.options_.width, attending_)),
          qkv_(members.allocate_run(3 * model.options_.width, attending_)),
          hidden_(members.allocate_run(mlp_ratio * model.options_.width, together_)),
          caches_(model.layers_.size()),
          window_(members.allocate_tokens(model.window_)),
          rows_(members.allocate_tokens(together_)) {
      for (kv_cache& cache : caches_) {
        cache = members.allocate_cache(model.window_, model.options_.width);
      }
    }

    /// A full window starts again with its later half, so that every position sees what it would
    /// in training, whichever way positions are told.
    activations read(token_rows tokens, const layer_watcher& watch) override {
      if (seen_ == window_.positions) {
        seen_ /= 2;
        members_->copy(window_.part(0, seen_), window_.part(window_.positions - seen_));
        for (std::size_t at = 0; at < seen_;)
          at += forward(window_.part(at, seen_ - at), {}).positions;
      }
      const token_rows next = window_.part(seen_, min(tokens.positions, stream_.positions));
      members_->copy(next, tokens.part(0, next.positions));
      seen_ += next.positions;
      return forward(next, watch);
    }

    void forget() override { seen_ = 0; }
    [[nodiscard]] std::span<const activations> states() const override { return {}; }

   private:
    /// One run, from the first of these positions of the window.
    activations forward(token_rows tokens, const layer_watcher& watch) {
      const std::size_t width = model_->options_.width;
      const activations run = stream_.part(0, tokens.positions);
      in_pieces(run, together_, [&](activations x, std::size_t start) {
        embed(x, tokens.part(start, x.positions));
      });
      for (std::size_t i = 0; i < caches_.size(); ++i) {
        const layer& weights = model_->layers_[i];
        in_pieces(run, attending_, [&](activations x, std::size_t start) {
          add_attention(x, weights, caches_[i], tokens.first + start);
        });
        if (watch) watch(i, "attention.mixed", normed_, width);
        in_pieces(run, together_,
                  [&](activations x, std::size_t /*start*/) { add_mlp(x, weights.mlp); });

        if (!watch) continue;
        watch(i, "mlp.hidden", hidden_, mlp_ratio * width);
        watch(i, "output", run, width);
      }
      return run;
    }

    void embed(activations x, token_rows tokens) {
      const token_rows rows = rows_.part(0, x.positions);
      members_->embed(x, model_->embedding_, tokens);
      if (const auto& table = model_->positions_) {
        members_->number(rows, tokens.first);
        add_rows(x, *table, rows);
      }
      for (std::size_t i = 0; i < model_->transform_tables_.size(); ++i) {
        members_->transform(rows, tokens, model_->transform_.rule(i));
        add_rows(x, model_->transform_tables_[i], rows);
      }
      if (const auto& mlp = model_->embedding_mlp_) add_mlp(x, *mlp);
    }

    void add_rows(activations x, parameter_id table, token_rows rows) {
      const activations found = normed_.part(0, x.positions);
      members_->embed(found, table, rows);
      members_->add(x, found);
    }

    /// x += out·attention(q, k, v)
    void add_attention(activations x, const layer& weights, kv_cache cache, std::size_t position) {
      block& members = *members_;
      const model_options& options = model_->options_;
      const activations normed = normed_.part(0, x.positions);
      const activations qkv = qkv_.part(0, x.positions);
      weights.norm(members, normed, x);
      weights.qkv(members, qkv, normed, {.keep_int16 = options.rescale_qkv});
      if (options.rescale_qkv) members.rescale(qkv, options.width, qkv_peak);
      if (const auto& angles = model_->rope_table_) members.rope(qkv, *angles, position);
      const activations mixed = normed;
      members.attend(mixed, qkv, cache, position, options.heads);
      add_branch(x, weights.out, mixed);
    }

    /// x += down·activation(up·x)
    void add_mlp(activations x, const mlp_layer& mlp) {
      const activations normed = normed_.part(0, x.positions);
      const activations hidden = hidden_.part(0, x.positions);
      mlp.norm(*members_, normed, x);
      mlp.up(*members_, hidden, normed, {.function = model_->options_.mlp_activation});
      add_branch(x, mlp.down, hidden);
    }

    void add_branch(activations x, const linear_layer& product, activations in) {
      const bool rescales = model_->options_.rescale_residual;
      product(*members_, x, in, {.keep_int16 = rescales, .addend = x});
      if (rescales) members_->rescale(x, model_->options_.width, residual_peak);
    }

    const transformer_model* model_;
    block* members_;
    std::size_t together_;
    std::size_t attending_;
    activations stream_;  // the residual stream at each position of a run
    activations normed_;
    activations qkv_;
    activations hidden_;
    std::vector<kv_cache> caches_;
    token_rows window_;
    token_rows rows_;
    std::size_t seen_ = 0;  // the window's positions so far
  };

  model_options options_;
  std::size_t window_;
  token_transform transform_;
  parameter_id embedding_;
  std::optional<parameter_id> positions_;
  std::optional<rope_table> rope_table_;
  std::vector<parameter_id> transform_tables_;
  std::optional<mlp_layer> embedding_mlp_;
  std::vector<layer> layers_;
  output_head head_;
};

}  // namespace egg::detail::inline EGG_TARGET
