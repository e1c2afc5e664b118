#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "egg/runtime/batch_store.hpp"
#include "egg/runtime/host_fallback.hpp"
#include "egg/train/host_draw_scorer.hpp"
#include "egg/train/node_plan.hpp"

namespace egg::detail::inline EGG_TARGET {

/// What decides one step's draws.
struct draw_options {
  std::uint64_t seed;
  std::uint64_t step;
  int sigma;
  std::int32_t discount;  ///< Q16
};

/// Node perturbation on one thread's block, whose members each read a text of their own.
class alignas(cache_line) node_runner {
 public:
  /// The plan and the store must outlive it.
  node_runner(const node_plan& passes, const parameter_store& store, const block_request& request)
      : plan_(&passes),
        store_(&store),
        block_(store.make_block(request)),
        scorer_(block_->make_scorer()),
        is_on_gpu_(store.blocks().fits_request),
        positions_(request.positions),
        clean_(passes.clean),
        sites_(passes.sites) {
    for (const buffer& each : passes.buffers) block_->allocate(each);
    if (!scorer_) scorer_ = std::make_unique<host_draw_scorer>(store, *block_);
  }

  [[nodiscard]] block& members() { return *block_; }

  [[nodiscard]] batch batch_of(member_range some) {
    return {block_.get(), some, plan_->inputs, plan_->targets, plan_->states, plan_->ngram_inputs};
  }

  /// The clean pass, which gives the members their losses and their states. Then the draws of each
  /// site, whose credits go to the gradients.
  void score(member_range some, const draw_options& options) {
    // The rivals have the first stream, and the sites those after it.
    const auto noise_of = [&](std::size_t stream) -> node_noise {
      return {random_stream(options.seed, purpose::draws, options.step, stream), 0, 0, some.first};
    };
    run(plan_->start, {});
    node_noise& dice = std::get<rivals_op>(clean_.back()).noise = noise_of(0);
    for (; dice.position < positions_; dice.position += plan_->tile)
      run(clean_, {dice.position, plan_->tile});
    scorer_->begin({plan_->head, plan_->rivals, some.count, positions_});
    for (std::size_t i = 0; i < sites_.size(); ++i) {
      node_site& site = sites_[i];
      auto& perturbation = std::get<perturb_output_op>(site.ops[site.perturbation]);
      perturbation.sigma = options.sigma;
      perturbation.noise = noise_of(i + 1);
      if (!scorer_->score_directly(site)) draw(site, perturbation.noise);
      scorer_->credit(site, noise_of(i + 1),
                      q15_one / (options.sigma * static_cast<std::int32_t>(site.draws)),
                      options.discount);
    }
  }

 private:
  void run(std::span<const operation> ops, position_range at) {
    if (!is_on_gpu_) {
      for (const operation& op : ops) block_->run(op, at);
      return;
    }
    while (!ops.empty()) {
      const bool is_supported = block_->supports(ops.front());
      ops = ops.subspan(run_leading(*store_, *block_, ops, at, is_supported));
    }
  }

  /// A draw that reaches later positions runs through them all. Other sites take all draws of a
  /// tile together, while its values are near. `noise` is that of the site's perturbation.
  void draw(const node_site& site, node_noise& noise) {
    const std::size_t together = site.reaches_later ? 1 : site.draws;
    for (std::size_t first = 0; first < site.draws; first += together) {
      run(site.start, {});
      for (noise.position = 0; noise.position < positions_; noise.position += plan_->tile) {
        const position_range at{noise.position, plan_->tile};
        for (noise.draw = first; noise.draw < first + together; ++noise.draw) {
          run(site.ops, at);
          scorer_->score(site, noise.draw, at);
        }
      }
    }
  }

  const node_plan* plan_;
  const parameter_store* store_;
  std::unique_ptr<block> block_;
  std::unique_ptr<draw_scorer> scorer_;
  bool is_on_gpu_;  // which fuses some operations, and lacks others
  std::size_t positions_;
  // Copies, in which each call's noise is set.
  std::vector<operation> clean_;
  std::vector<node_site> sites_;
};

}  // namespace egg::detail::inline EGG_TARGET
