// The GRU language model, written once against the block operations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "egg/backend/device.hpp"
#include "egg/models/layers.hpp"
#include "egg/models/network.hpp"

namespace egg::detail {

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
      made.forget_state.bias = make.vector(gru + "forget_bias", width, options_.forget_bias);
      made.candidate_input =
          make.matrix(gru + "candidate_input", width, width, options_.input_deviation);
      made.candidate_state =
          make.matrix(gru + "candidate_state", width, width, options_.state_deviation);
      made.candidate_state.bias = make.vector(gru + "candidate_bias", width, 0);
      made.mlp = make.mlp(prefix + "mlp.");
    }
    head_ = {plan, make, {}};
  }

  [[nodiscard]] std::unique_ptr<reader> make_reader(block& members) const override {
    return std::make_unique<recurrence>(*this, members);
  }

  [[nodiscard]] const output_head& head() const override { return head_; }

 private:
  struct layer {
    norm_layer norm;
    linear_layer forget_input;
    linear_layer forget_state;
    linear_layer candidate_input;
    linear_layer candidate_state;
    mlp_layer mlp;
  };

  class recurrence final : public reader {
   public:
    recurrence(const gru_model& model, block& members)
        : model_(&model),
          members_(&members),
          streams_(run_length(model.options_)),
          normed_(members.allocate(model.options_.width)),
          forget_(members.allocate(model.options_.width)),
          candidate_(members.allocate(model.options_.width)),
          hidden_(members.allocate(mlp_ratio * model.options_.width)),
          states_(model.layers_.size()) {
      for (activations& x : streams_) x = members.allocate(model.options_.width);
      for (activations& state : states_) state = members.allocate(model.options_.width);
    }

    std::span<const activations> read(std::span<const std::uint32_t> tokens,
                                      const layer_watcher& watch) override {
      const std::size_t width = model_->options_.width;
      const std::size_t count = members_->members();
      const auto run = std::span(streams_).first(smaller(tokens.size() / count, streams_.size()));
      for (std::size_t t = 0; t < run.size(); ++t) {
        members_->embed(run[t], model_->embedding_, tokens.subspan(t * count, count));
      }
      for (std::size_t i = 0; i < states_.size(); ++i) {
        const layer& weights = model_->layers_[i];
        for (std::size_t t = 0; t < run.size(); ++t) {
          if (model_->resets_) members_->reset(states_[i], tokens.subspan(t * count, count));
          add_recurrence(run[t], weights, states_[i]);
        }
        for (const activations x : run) add_mlp(x, weights.mlp);

        if (!watch) continue;
        watch(i, "gru.state", states_[i], width);
        watch(i, "mlp.hidden", hidden_, mlp_ratio * width);
        watch(i, "output", run.back(), width);
      }
      return run;
    }

    void forget() override {
      const std::vector<std::uint32_t> document_starts(members_->members(), 0);
      for (const activations state : states_) members_->reset(state, document_starts);
    }

    [[nodiscard]] std::span<const activations> states() const override { return states_; }

   private:
    void add_recurrence(activations x, const layer& weights, activations h) {
      block& members = *members_;

      // f = Wf·x + Uf·h + bf
      weights.norm(members, normed_, x);
      weights.forget_input(members, forget_, normed_);
      weights.forget_state(members, forget_, h, {.addend = forget_});

      // c = Wh·x + Uh·(gate·h) + bh
      weights.candidate_input(members, candidate_, normed_);
      const activations gated = normed_;
      members.gate(gated, forget_, h);
      weights.candidate_state(members, candidate_, gated, {.addend = candidate_});

      // h += gate·(c − h); x += h
      members.blend(h, x, forget_, candidate_);
    }

    /// x += down·activation(up·x)
    void add_mlp(activations x, const mlp_layer& mlp) {
      mlp.norm(*members_, normed_, x);
      mlp.up(*members_, hidden_, normed_, {.function = model_->options_.mlp_activation});
      mlp.down(*members_, x, hidden_, {.addend = x});
    }

    const gru_model* model_;
    block* members_;
    std::vector<activations> streams_;  // the residual stream at each position of a run
    activations normed_;
    activations forget_;
    activations candidate_;
    activations hidden_;
    std::vector<activations> states_;
  };

  model_options options_;
  bool resets_;
  parameter_id embedding_;
  std::vector<layer> layers_;
  output_head head_;
};

}  // namespace egg::detail
