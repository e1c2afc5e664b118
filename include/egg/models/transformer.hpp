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
          streams_(run_length(model.options_)),
          normed_(members.allocate(model.options_.width)),
          qkv_(members.allocate(3 * model.options_.width)),
          mixed_(members.allocate(model.options_.width)),
          hidden_(members.allocate(mlp_ratio * model.options_.width)),
          caches_(model.layers_.size()),
          rows_(members.members()) {
      for (activations& x : streams_) x = members.allocate(model.options_.width);
      for (kv_cache& cache : caches_) {
        cache = members.allocate_cache(model.window_, model.options_.width);
      }
    }

    /// A full window starts again with its later half, so that every position sees what it would
    /// in training, whichever way positions are told.
    std::span<const activations> read(std::span<const std::uint32_t> tokens,
                                      const layer_watcher& watch) override {
      const std::size_t count = rows_.size();
      if (seen_.size() == model_->window_ * count) {
        const std::size_t kept = model_->window_ / 2;
        seen_.erase(seen_.begin(), seen_.end() - static_cast<std::ptrdiff_t>(kept * count));
        for (std::size_t at = 0; at < kept;) at += forward(at, kept - at, {}).size();
      }
      const std::size_t first = seen_.size() / count;
      const std::size_t length =
          std::min({tokens.size() / count, model_->window_ - first, streams_.size()});
      seen_.insert(seen_.end(), tokens.data(), tokens.data() + length * count);
      return forward(first, length, watch);
    }

    void forget() override { seen_.clear(); }
    [[nodiscard]] std::span<const activations> states() const override { return {}; }

   private:
    /// One run, from position `first` and of `most` positions at most.
    std::span<const activations> forward(std::size_t first, std::size_t most,
                                         const layer_watcher& watch) {
      const std::size_t width = model_->options_.width;
      const auto run = std::span(streams_).first(smaller(most, streams_.size()));
      for (std::size_t t = 0; t < run.size(); ++t) embed(run[t], first + t);
      for (std::size_t i = 0; i < caches_.size(); ++i) {
        const layer& weights = model_->layers_[i];
        for (std::size_t t = 0; t < run.size(); ++t) {
          add_attention(run[t], weights, caches_[i], first + t);
        }
        for (const activations x : run) add_mlp(x, weights.mlp);

        if (!watch) continue;
        watch(i, "attention.mixed", mixed_, width);
        watch(i, "mlp.hidden", hidden_, mlp_ratio * width);
        watch(i, "output", run.back(), width);
      }
      return run;
    }

    void embed(activations x, std::size_t position) {
      const auto so_far = std::span(seen_).first((position + 1) * rows_.size());
      members_->embed(x, model_->embedding_, so_far.last(rows_.size()));
      if (const auto& table = model_->positions_) {
        std::ranges::fill(rows_, position);
        add_rows(x, *table);
      }
      for (std::size_t i = 0; i < model_->transform_tables_.size(); ++i) {
        model_->transform_.find_rows(i, so_far, rows_);
        add_rows(x, model_->transform_tables_[i]);
      }
      if (const auto& mlp = model_->embedding_mlp_) add_mlp(x, *mlp);
    }

    void add_rows(activations x, parameter_id table) {
      members_->embed(normed_, table, rows_);
      members_->add(x, normed_);
    }

    /// x += out·attention(q, k, v)
    void add_attention(activations x, const layer& weights, kv_cache cache, std::size_t position) {
      block& members = *members_;
      const model_options& options = model_->options_;
      weights.norm(members, normed_, x);
      weights.qkv(members, qkv_, normed_, {.keep_int16 = options.rescale_qkv});
      if (options.rescale_qkv) members.rescale(qkv_, options.width, qkv_peak);
      if (const auto& turns = model_->turns_) members.rope(qkv_, turns->at(position));
      members.attend(mixed_, qkv_, cache, position, options.heads);
      add_branch(x, weights.out, mixed_);
    }

    /// x += down·activation(up·x)
    void add_mlp(activations x, const mlp_layer& mlp) {
      mlp.norm(*members_, normed_, x);
      mlp.up(*members_, hidden_, normed_, {.function = model_->options_.mlp_activation});
      add_branch(x, mlp.down, hidden_);
    }

    void add_branch(activations x, const linear_layer& product, activations in) {
      const bool rescales = model_->options_.rescale_residual;
      product(*members_, x, in, {.keep_int16 = rescales, .addend = x});
      if (rescales) members_->rescale(x, model_->options_.width, residual_peak);
    }

    const transformer_model* model_;
    block* members_;
    std::vector<activations> streams_;  // the residual stream at each position of a run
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
