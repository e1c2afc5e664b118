// The GRU language model, written once against the block operations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "egg/models/layers.hpp"
#include "egg/models/network.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

class gru_model final : public network {
 public:
  gru_model(const model_plan& plan, const parameter_sink& add)
      : options_(plan.options), resets_(plan.zero_starts_document) {
    const std::size_t width = options_.width;
    const layer_maker make(options_, add, false);
    const auto gate = [&](const std::string& name) {
      return make.matrix(name, width, width, options_.forget_deviation, options_.forget_scale);
    };
    embedding_ = make.table("embedding", plan.rows(), q4_one);
    for (std::size_t i = 0; i < options_.layers; ++i) {
      const std::string prefix = "layers." + std::to_string(i) + ".";
      const std::string gru = prefix + "gru.";
      layer& made = layers_.emplace_back();
      made.norm = make.norm(gru);
      made.forget_input = gate(gru + "forget_input");
      made.forget_state = gate(gru + "forget_state");
      const parameter_id forget_bias =
          make.vector(gru + "forget_bias", width, options_.forget_bias);
      made.forget_state.bias = forget_bias;
      made.candidate_input =
          make.matrix(gru + "candidate_input", width, width, options_.input_deviation);
      made.candidate_state =
          make.matrix(gru + "candidate_state", width, width, options_.state_deviation);
      const parameter_id candidate_bias = make.vector(gru + "candidate_bias", width, 0);
      made.candidate_state.bias = candidate_bias;
      made.fused = {made.norm.gain, made.forget_input.weights,    made.forget_state.weights,
                    forget_bias,    made.candidate_input.weights, made.candidate_state.weights,
                    candidate_bias};
      made.mlp = make.mlp(prefix + "mlp.");
    }
    head_ = {plan, make, {}};
  }

  [[nodiscard]] std::unique_ptr<reader> make_reader(block& members) const override {
    return std::make_unique<recurrence>(*this, members);
  }

  [[nodiscard]] const output_head& head() const override { return head_; }
  [[nodiscard]] std::size_t memory_bytes() const override {
    return layers_.size() * options_.width;
  }
  [[nodiscard]] std::size_t fused_width() const override { return options_.width; }

 private:
  struct layer {
    norm_layer norm;
    linear_layer forget_input;
    linear_layer forget_state;
    linear_layer candidate_input;
    linear_layer candidate_state;
    mlp_layer mlp;
    gru_weights fused;
  };

  class recurrence final : public reader {
   public:
    recurrence(const gru_model& model, block& members)
        : model_(&model),
          members_(&members),
          together_(members.positions_together()),
          stream_(members.allocate_run(model.options_.width,
                                       max(run_length(model.options_), members.positions_fused()))),
          normed_(members.allocate_run(model.options_.width, together_)),
          forget_(members.allocate_run(model.options_.width, together_)),
          candidate_(members.allocate_run(model.options_.width, together_)),
          hidden_(members.allocate_run(mlp_ratio * model.options_.width, together_)),
          document_starts_(members.allocate_tokens(1)),
          states_(model.layers_.size()) {
      for (activations& state : states_) state = members.allocate(model.options_.width);
    }

    activations read(token_rows tokens, const layer_watcher& watch) override {
      const std::size_t width = model_->options_.width;
      const activations run = stream_.part(0, tokens.positions);
      members_->embed(run, model_->embedding_, tokens.part(0, run.positions));
      for (std::size_t i = 0; i < states_.size(); ++i) {
        const layer& weights = model_->layers_[i];
        const auto resets = model_->resets_ ? std::optional(tokens) : std::nullopt;
        if (!members_->fused_gru(run, states_[i], weights.fused, resets)) {
          in_pieces(run, together_, [&](activations x, std::size_t start) {
            add_recurrence(x, weights, states_[i], tokens.part(start));
          });
        }
        // A fused MLP has no hidden layer to show.
        if (watch || !weights.mlp.run_fused(*members_, run, model_->options_.mlp_activation)) {
          in_pieces(run, together_,
                    [&](activations x, std::size_t /*start*/) { add_mlp(x, weights.mlp); });
        }

        if (!watch) continue;
        watch(i, "gru.state", states_[i], width);
        watch(i, "mlp.hidden", hidden_, mlp_ratio * width);
        watch(i, "output", run, width);
      }
      return run;
    }

    void forget() override {
      for (const activations state : states_) members_->reset(state, document_starts_);
    }

    [[nodiscard]] std::span<const activations> states() const override { return states_; }

   private:
    void add_recurrence(activations x, const layer& weights, activations h, token_rows tokens) {
      block& members = *members_;
      const activations normed = normed_.part(0, x.positions);
      weights.norm(members, normed, x);
      weights.forget_input(members, forget_.part(0, x.positions), normed);
      weights.candidate_input(members, candidate_.part(0, x.positions), normed);

      for (std::size_t t = 0; t < x.positions; ++t) {
        const activations f = forget_.at(t);
        const activations c = candidate_.at(t);
        const activations gated = normed.at(t);
        if (model_->resets_) members.reset(h, tokens.at(t));
        // f = Wf·x + Uf·h + bf
        weights.forget_state(members, f, h, {.addend = f, .gate = {{gated, h}}});
        // c = Wh·x + Uh·(gate·h) + bh; h += gate·(c − h); x += h
        weights.candidate_state(members, c, gated, {.addend = c, .blend = {{h, x.at(t), f}}});
      }
    }

    /// x += down·activation(up·x)
    void add_mlp(activations x, const mlp_layer& mlp) {
      const activations normed = normed_.part(0, x.positions);
      const activations hidden = hidden_.part(0, x.positions);
      mlp.norm(*members_, normed, x);
      mlp.up(*members_, hidden, normed, {.function = model_->options_.mlp_activation});
      mlp.down(*members_, x, hidden, {.addend = x});
    }

    const gru_model* model_;
    block* members_;
    std::size_t together_;
    activations stream_;  // the residual stream at each position of a run
    activations normed_;
    activations forget_;
    activations candidate_;
    activations hidden_;
    token_rows document_starts_;
    std::vector<activations> states_;
  };

  model_options options_;
  bool resets_;
  parameter_id embedding_;
  std::vector<layer> layers_;
  output_head head_;
};

}  // namespace egg::detail::inline EGG_TARGET
