#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "egg/runtime/host_fallback.hpp"
#include "egg/runtime/plan.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Is shown each labelled value of a forward pass, as soon as it has been computed.
using value_watcher =
    std::function<void(const std::string& label, activations values, std::size_t position)>;

/// A plan on one block: its buffers, and the loops that tile its operations over positions.
class program {
 public:
  /// `context` is the most positions that it will be given. All three must outlive it.
  program(const plan& steps, const parameter_store& store, block& members, std::size_t context)
      : plan_(&steps),
        store_(&store),
        members_(&members),
        tiles_(members.tiles()),
        context_(context),
        ops_(steps.ops) {
    for (const plan::slot& each : steps.buffers) {
      buffer& made = buffers_.emplace_back(each.shape);
      if (each.lasts != lifetime::fixed) made.positions = positions_of(each.lasts);
      made.index = members.allocate(made);
    }
    for (operation& op : ops_) {
      for_each_operand<buffer>(op, [&](buffer& each) { each = buffers_[each.index]; });
      is_supported_.push_back(members.supports(op) ? 1 : 0);
    }
    for (const activations& state : steps.states) states_.push_back({buffers_[state.index]});
    for (const token_rows& each : steps.ngram_inputs)
      ngram_inputs_.push_back({buffers_[each.index]});
  }

  [[nodiscard]] token_rows inputs() const { return {buffers_[plan_->inputs.index]}; }
  [[nodiscard]] token_rows targets() const { return {buffers_[plan_->targets.index]}; }
  [[nodiscard]] std::span<const activations> states() const { return states_; }

  [[nodiscard]] std::span<const token_rows> ngram_inputs() const { return ngram_inputs_; }

  /// Reads those positions of `inputs`, and adds each member's loss on `targets` to its total.
  void score(position_range at) { run(at, ops_.size(), {}); }
  /// Only reads them.
  void read(position_range at, const value_watcher& watch = {}) { run(at, plan_->head, watch); }

  /// The first members' logits after the position that was last read, a row for each.
  void predict(std::size_t position, matrix_view<std::int16_t> logits) {
    padded_.resize(logits.rows() * class_slice);
    for (std::size_t i = plan_->head; i < ops_.size(); i += 2) {
      run_ops(i, i + 1, {position, 1}, {});
      const auto& slice = std::get<cross_entropy_op>(ops_[i + 1]);
      const matrix_view rows(padded_.data(), logits.rows(), slice.logits.features);
      members_->read(slice.logits, position, rows);
      for (std::size_t m = 0; m < rows.rows(); ++m) {
        std::copy_n(rows.row(m), slice.classes.count, logits.row(m) + slice.classes.first);
      }
    }
  }

 private:
  [[nodiscard]] std::size_t positions_of(lifetime lasts) const {
    if (lasts == lifetime::tile) return tiles_.tile;
    if (lasts == lifetime::attention_tile) return tiles_.attention;
    return lasts == lifetime::run ? tiles_.run : context_;
  }

  /// Cuts at the multiples of `size`, so that no piece wraps round a ring of that size.
  template <class Visit>
  static void in_pieces(position_range all, std::size_t size, const Visit& visit) {
    for (position_range piece{all.first, 0}; piece.end() < all.end();) {
      piece = {piece.end(),
               size == 1 ? 1 : min(all.end() - piece.end(), size - piece.end() % size)};
      visit(piece);
    }
  }

  void run(position_range all, std::size_t end, const value_watcher& watch) {
    in_pieces(all, tiles_.run, [&](position_range some) {
      for (const plan::stage& part : plan_->stages) {
        if (!watch && part.end <= end &&
            members_->run_stage(std::span(ops_).subspan(part.begin, part.end - part.begin), some)) {
          continue;
        }
        in_pieces(some, positions_of(part.tile), [&](position_range tile) {
          run_tile(part.begin, min(part.end, end), tile, watch);
        });
      }
    });
  }

  void run_tile(std::size_t begin, std::size_t end, position_range tile,
                const value_watcher& watch) {
    if (tile.count == 1) {
      run_ops(begin, end, tile, watch);
      return;
    }
    const std::span<const std::uint8_t> is_recurrent = plan_->is_recurrent;
    for (std::size_t next = begin; begin < end; begin = next) {
      while (next < end && is_recurrent[next] == is_recurrent[begin]) ++next;
      in_pieces(tile, is_recurrent[begin] != 0 ? 1 : SIZE_MAX,
                [&](position_range at) { run_ops(begin, next, at, watch); });
    }
  }

  void run_ops(std::size_t begin, std::size_t end, position_range at, const value_watcher& watch) {
    while (begin < end) {
      const std::size_t count =
          run_leading(*store_, *members_, std::span(ops_).subspan(begin, end - begin), at,
                      is_supported_[begin] != 0);
      for (std::size_t i = begin; watch && i < begin + count; ++i) {
        if (plan_->labels.contains(i)) watch(plan_->labels.at(i), {output_of(ops_[i])}, at.first);
      }
      begin += count;
    }
  }

  const plan* plan_;
  const parameter_store* store_;
  block* members_;
  tiling tiles_;
  std::size_t context_;
  std::vector<operation> ops_;
  std::vector<std::uint8_t> is_supported_;
  std::vector<buffer> buffers_;
  std::vector<activations> states_;
  std::vector<token_rows> ngram_inputs_;
  std::vector<std::int16_t> padded_;
};

}  // namespace egg::detail::inline EGG_TARGET
