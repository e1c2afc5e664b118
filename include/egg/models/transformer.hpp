// The transformer language model, written once against the block operations. It reads a token at a
// time against a key-value cache, in training as in sampling.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "egg/backend/device.hpp"
#include "egg/core/rope_table.hpp"
#include "egg/models/layers.hpp"
#include "egg/models/network.hpp"
#include "egg/models/token_transform.hpp"

namespace egg::detail {

/// The largest magnitude after rescaling. Three deviations of a unit vector keep scores as they
/// would be without it, and the stream keeps room for its next branch.
inline constexpr int qkv_peak = 48;
inline constexpr int residual_peak = 64;

class transformer_model final : public network {
 public:
  transformer_model(const model_plan& plan, const parameter_sink& add)
      : options_(plan.options),
        window_(plan.window),
        transform_(options_.transform, options_.transform_span) {
    const std::size_t width = options_.width;
    const layer_maker make(options_, add, options_.biases);
    embedding_ = make.table("embedding", plan.rows(), q4_one,
                            options_.tied_head ? parameter_kind::tied : parameter_kind::embedding);
    if (options_.positions == position_kind::rope) {
      turns_.emplace(width / options_.heads, window_, options_.rope_base);
    } else {
      // A credited row's step is sized for one reader in `rows`, and every pair reads these.
      const std::uint64_t slowdown =
          plan.credits_rows ? integer_sqrt(smaller<std::size_t>(window_, 256)) : 1;
      positions_ = make.table("positions", window_, q4_one, parameter_kind::embedding,
                              {.lr = static_cast<double>(slowdown)});
    }
    // Undamped, the noise and drift of so many tables would drown the token's own embedding.
    const auto tables = static_cast<double>(transform_.tables());
    for (std::size_t i = 0; i < transform_.tables(); ++i) {
      transform_tables_.push_back(make.table("transform." + std::to_string(i),
                                             token_transform::table_rows, 0,
                                             parameter_kind::embedding, {tables / 2, tables}));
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
          x_(members.allocate(model.options_.width)),
          normed_(members.allocate(model.options_.width)),
          qkv_(members.allocate(3 * model.options_.width)),
          mixed_(members.allocate(model.options_.width)),
          hidden_(members.allocate(mlp_ratio * model.options_.width)),
          caches_(model.layers_.size()),
          rows_(members.members()) {
      for (kv_cache& cache : caches_) {
        cache = members.allocate_cache(model.window_, model.options_.width);
      }
    }

    /// A full window starts again with its later half, so that every position sees what it would
    /// in training, whichever way positions are told.
    activations read(std::span<const std::uint32_t> tokens, const layer_watcher& watch) override {
      const std::size_t count = rows_.size();
      if (seen_.size() == model_->window_ * count) {
        const std::size_t kept = model_->window_ / 2;
        seen_.erase(seen_.begin(), seen_.end() - static_cast<std::ptrdiff_t>(kept * count));
        for (std::size_t position = 0; position < kept; ++position) forward(position, {});
      }
      seen_.insert(seen_.end(), tokens.data(), tokens.data() + count);
      forward(seen_.size() / count - 1, watch);
      return x_;
    }

    void forget() override { seen_.clear(); }
    [[nodiscard]] std::span<const activations> states() const override { return {}; }

   private:
    void forward(std::size_t position, const layer_watcher& watch) {
      block& members = *members_;
      const model_options& options = model_->options_;
      embed(position);
      for (std::size_t i = 0; i < caches_.size(); ++i) {
        const layer& weights = model_->layers_[i];

        // x += out·attention(q, k, v)
        weights.norm(members, normed_, x_);
        weights.qkv(members, qkv_, normed_, {.keep_int16 = options.rescale_qkv});
        if (options.rescale_qkv) members.rescale(qkv_, options.width, qkv_peak);
        if (const auto& turns = model_->turns_) members.rope(qkv_, turns->at(position));
        members.attend(mixed_, qkv_, caches_[i], position, options.heads);
        add_branch(weights.out, mixed_);

        add_mlp(weights.mlp);

        if (!watch) continue;
        watch(i, "attention.mixed", mixed_, options.width);
        watch(i, "mlp.hidden", hidden_, mlp_ratio * options.width);
        watch(i, "output", x_, options.width);
      }
    }

    void embed(std::size_t position) {
      const auto so_far = std::span(seen_).first((position + 1) * rows_.size());
      members_->embed(x_, model_->embedding_, so_far.last(rows_.size()));
      if (const auto& table = model_->positions_) {
        std::ranges::fill(rows_, position);
        add_rows(*table);
      }
      for (std::size_t i = 0; i < model_->transform_tables_.size(); ++i) {
        model_->transform_.find_rows(i, so_far, rows_);
        add_rows(model_->transform_tables_[i]);
      }
      if (const auto& mlp = model_->embedding_mlp_) add_mlp(*mlp);
    }

    void add_rows(parameter_id table) {
      members_->embed(normed_, table, rows_);
      members_->add(x_, normed_);
    }

    /// x += down·activation(up·x)
    void add_mlp(const mlp_layer& mlp) {
      mlp.norm(*members_, normed_, x_);
      mlp.up(*members_, hidden_, normed_, {.function = model_->options_.mlp_activation});
      add_branch(mlp.down, hidden_);
    }

    void add_branch(const linear_layer& product, activations in) {
      const bool rescales = model_->options_.rescale_residual;
      product(*members_, x_, in, {.keep_int16 = rescales, .addend = x_});
      if (rescales) members_->rescale(x_, model_->options_.width, residual_peak);
    }

    const transformer_model* model_;
    block* members_;
    activations x_;
    activations normed_;
    activations qkv_;
    activations mixed_;
    activations hidden_;
    std::vector<kv_cache> caches_;
    std::vector<std::uint32_t> seen_;  // the window so far: positions × members
    std::vector<std::uint32_t> rows_;
  };

  model_options options_;
  std::size_t window_;
  token_transform transform_;
  parameter_id embedding_;
  std::optional<parameter_id> positions_;
  std::optional<rope_table> turns_;
  std::vector<parameter_id> transform_tables_;
  std::optional<mlp_layer> embedding_mlp_;
  std::vector<layer> layers_;
  output_head head_;
};

}  // namespace egg::detail
