// From a forward pass to the passes of node perturbation. The clean pass keeps its activations.
// Each *site*, the output of a layer with weights, then has a pass that runs only what lies
// downstream of it, and reads all else from the clean one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "egg/runtime/plan.hpp"

namespace egg::detail::inline EGG_TARGET {

class node_plan {
 public:
  /// `draws` is for a site at the head's input. One whose pass costs more gets fewer. A GPU `tiles`
  /// the positions, unless a state runs through them.
  node_plan(const dataflow& flow, std::size_t positions, std::size_t draws, bool tiles = false)
      : tile(tiles && flow.states.empty() ? tile_for(positions, flow.classes) : 1),
        head(std::get<linear_op>(flow.ops.back())),
        positions_(positions) {
    require(head.out.is_wide(),
            "estimator nodes needs int16 logits: give the last layer `keep_int16`");
    unroll(flow);
    const std::map<std::size_t, std::size_t> places = find_sites();
    for (std::size_t i = 0; i < steps_.size(); ++i) add_clean(i);
    head.out = {fresh(head.out, tile)};
    clean.emplace_back(head);
    rivals = {fresh({buffer_kind::tokens, 0, rival_record_size}, positions)};
    clean.emplace_back(rivals_op{rivals, head.out, targets, flow.classes});
    for (const auto& [step, place] : places) {
      add_pass(step, sites[place]);
      sites[place].draws = draws_for(sites[place], draws);
    }
    std::erase_if(sites, [](const node_site& site) { return !site.head_input; });
    drop_unread_positions();
  }

  /// For one member, as rows.
  [[nodiscard]] std::size_t bytes() const {
    std::size_t total = 0;
    for (const buffer& each : buffers) total += each.positions * each.row_bytes();
    return total;
  }

  std::size_t tile;  ///< the positions that an operation takes at once
  /// A buffer's index is its place here.
  std::vector<buffer> buffers;
  token_rows inputs;
  token_rows targets;
  std::vector<token_rows> ngram_inputs;
  std::vector<activations> states;

  std::vector<operation> start;  ///< keeps the states that the members start with
  std::vector<operation> clean;  ///< at one tile. The last is the `rivals_op`
  linear_op head;
  token_rows rivals;
  std::vector<node_site> sites;

 private:
  /// The largest divisor of the positions whose logits take a member at most 16 KiB, or else 1.
  static std::size_t tile_for(std::size_t positions, std::size_t classes) {
    std::size_t size = std::clamp<std::size_t>(8192 / classes, 1, positions);
    while (positions % size != 0) --size;
    return size;
  }

  buffer fresh(buffer shape, std::size_t positions) {
    shape.index = buffers.size();
    if (shape.kind != buffer_kind::cache) shape.positions = positions;
    return buffers.emplace_back(shape);
  }

  static bool is_in_place(const operation& op) {
    return std::holds_alternative<rope_op>(op) || std::holds_alternative<reset_op>(op);
  }

  static void set_output(operation& op, const buffer& out) {
    std::visit(
        [&](auto& each) {
          if constexpr (requires { each.out; }) each.out = {out};
        },
        op);
  }

  /// Fills `steps_` with all but the head, so that each value is written once at each position: a
  /// state is copied in and out, and an operation in place gets a copy.
  void unroll(const dataflow& flow) {
    std::vector<buffer> latest(flow.values);
    const auto kept = [&](const buffer& value) {
      return latest[value.index] = fresh(value, positions_);
    };
    inputs = {kept(flow.inputs)};
    targets = {fresh(flow.inputs, positions_)};
    for (const token_rows& each : flow.ngram_inputs) ngram_inputs.push_back({kept(each)});
    for (const activations& state : flow.states) {
      states.push_back({fresh(state, 1)});
      start.emplace_back(copy_op{{fresh(state, 1)}, {states.back()}});
      steps_.emplace_back(copy_op{{kept(state)}, {states.back()}});
    }
    for (operation op : std::span(flow.ops).first(flow.ops.size() - 1)) {
      const buffer out = output_of(op);
      for_each_operand<buffer>(op, [&](buffer& each) {
        if (each.kind == buffer_kind::cache && !latest[each.index]) kept(each);
        each = latest[each.index];
      });
      const buffer before = latest[out.index];
      set_output(op, kept(out));
      if (is_in_place(op)) steps_.emplace_back(copy_op{{output_of(op)}, {{before}}});
      steps_.push_back(op);
    }
    for (std::size_t i = 0; i < states.size(); ++i)
      steps_.emplace_back(copy_op{states[i], {{latest[flow.states[i].index]}}});
    head.in = {latest[head.in.index]};
  }

  /// The step whose output a value is only added to, so that one draw serves both; else none.
  [[nodiscard]] std::size_t sum_after(std::size_t step) const {
    const buffer value = output_of(steps_[step]);
    const auto* own = std::get_if<linear_op>(&steps_[step]);
    if (value == head.in || (own != nullptr && own->function != activation::clip)) return none;
    std::size_t uses = 0;
    std::size_t found = none;
    for (std::size_t i = step + 1; i < steps_.size(); ++i) {
      for_each_operand<activations>(steps_[i], [&](const buffer& each) {
        if (each != value) return;
        ++uses;
        const auto* linear = std::get_if<linear_op>(&steps_[i]);
        if (std::holds_alternative<add_op>(steps_[i]) ||
            (linear != nullptr && linear->addend == value))
          found = i;
      });
    }
    return uses == 1 ? found : none;
  }

  /// Fills in the sites' uses, and returns each one's place by its step.
  std::map<std::size_t, std::size_t> find_sites() {
    std::map<std::size_t, std::size_t> places;
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const auto* linear = std::get_if<linear_op>(&steps_[i]);
      const auto* embed = std::get_if<embed_op>(&steps_[i]);
      if (linear == nullptr && embed == nullptr) continue;
      std::size_t last = i;
      for (std::size_t next = i; next != none; next = sum_after(last)) last = next;
      const auto [found, is_new] = places.try_emplace(last, sites.size());
      if (is_new) sites.push_back({output_of(steps_[last]).features});
      node_site& site = sites[found->second];
      if (embed != nullptr) {
        site.tables.push_back(embed->table.parameter);
        site.table_rows.push_back(embed->tokens);
        continue;
      }
      site.matrices.push_back({linear->weights.parameter, linear->in});
      if (linear->bias) site.biases.push_back(linear->bias.parameter);
    }
    return places;
  }

  static activation function_of(const operation& op) {
    const auto* linear = std::get_if<linear_op>(&op);
    return linear != nullptr ? linear->function : activation::clip;
  }

  /// The same operation up to its function, with that output.
  static operation before_function(operation op, const buffer& out) {
    if (auto* linear = std::get_if<linear_op>(&op)) linear->function = activation::clip;
    set_output(op, out);
    return op;
  }

  /// Noise goes in ahead of a layer's function, so the clean pass keeps what that takes.
  void add_clean(std::size_t step) {
    const operation& op = steps_[step];
    const buffer out = output_of(op);
    if (function_of(op) == activation::clip) {
      unperturbed_.push_back(out);
      clean.push_back(op);
      return;
    }
    unperturbed_.push_back(fresh(out, positions_));
    clean.push_back(before_function(op, unperturbed_.back()));
    clean.emplace_back(perturb_output_op{{out}, {unperturbed_.back()}, function_of(op)});
  }

  /// For each buffer, whether a change in that step's output reaches it, now or at a later
  /// position.
  [[nodiscard]] std::vector<std::uint8_t> reach_of(std::size_t step) const {
    std::vector<std::uint8_t> reached(buffers.size());
    reached[output_of(steps_[step]).index] = 1;
    for (std::vector<std::uint8_t> before; before != reached;) {
      before = reached;
      for (const operation& op : steps_) {
        if (!reads_any(op, reached)) continue;
        reached[output_of(op).index] = 1;
        for_each_operand<kv_cache>(op, [&](const buffer& cache) { reached[cache.index] = 1; });
      }
    }
    return reached;
  }

  /// Whether an operation reads any of those buffers. Only one in place reads its output.
  static bool reads_any(const operation& op, const std::vector<std::uint8_t>& reached) {
    const buffer out = output_of(op);
    bool reads = false;
    for_each_operand<buffer>(op, [&](const buffer& each) {
      reads = reads || (reached[each.index] != 0 && (is_in_place(op) || each != out));
    });
    return reads;
  }

  /// Where draws keep their own version of a value. All passes share it.
  buffer shadow_of(const buffer& value) {
    const auto [found, is_new] = shadows_.try_emplace(value.index);
    if (is_new) found->second = fresh(value, tile);
    return found->second;
  }

  void add_pass(std::size_t step, node_site& site) {
    const std::vector<std::uint8_t> reached = reach_of(step);
    if (reached[head.in.index] == 0) return;
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const bool runs = reads_any(steps_[i], reached);
      if (!runs && i != step) continue;
      operation op = steps_[i];
      for_each_operand<buffer>(op, [&](buffer& each) {
        if (reached[each.index] == 0) return;
        site.reaches_later = site.reaches_later || each.kind == buffer_kind::cache;
        each = shadow_of(each);
      });
      const activations out{output_of(op)};
      if (runs) site.ops.push_back(i == step ? before_function(op, out) : op);
      if (i != step) continue;
      site.perturbation = site.ops.size();
      site.ops.emplace_back(
          perturb_output_op{out, runs ? out : activations{unperturbed_[i]}, function_of(op)});
    }
    for (std::size_t i = 0; i < states.size(); ++i) {
      if (reached[states[i].index] == 0) continue;
      site.reaches_later = true;
      site.start.emplace_back(copy_op{{shadow_of(states[i])}, {{output_of(start[i])}}});
    }
    site.head_input = {shadow_of(head.in)};
  }

  /// The variance of a site's credits goes as features / draws. For a given total cost, the sum of
  /// those is least where draws go as √(features / cost). Costs are in multiply-adds.
  [[nodiscard]] std::size_t draws_for(const node_site& site, std::size_t at_head) const {
    constexpr std::size_t to_score = 64;  // for each of the head's inputs
    std::uint64_t cost = to_score * head.in.features;
    for (const operation& op : site.ops) {
      std::size_t each = std::holds_alternative<perturb_output_op>(op) ? 0 : 8;
      if (const auto* linear = std::get_if<linear_op>(&op)) each += linear->in.features;
      if (std::holds_alternative<attend_op>(op)) each += 4 * positions_;
      cost += each * output_of(op).features;
    }
    const std::uint64_t square = at_head * at_head * to_score * site.features / cost;
    return std::clamp<std::size_t>(integer_sqrt(square), 1, max_draws);
  }

  /// A clean value that no pass and no gradient reads needs only one tile.
  void drop_unread_positions() {
    std::vector<std::uint8_t> is_read(buffers.size());
    is_read[head.in.index] = 1;
    for (const node_site& site : sites) {
      for (const node_site::matrix_use& use : site.matrices) is_read[use.input.index] = 1;
      for (const operation& op : site.ops)
        for_each_operand<buffer>(op, [&](const buffer& each) { is_read[each.index] = 1; });
    }
    for (operation& op : clean) {
      for_each_operand<activations>(op, [&](buffer& each) {
        if (is_read[each.index] == 0) buffers[each.index].positions = each.positions = tile;
      });
    }
  }

  static constexpr std::size_t none = SIZE_MAX;

  std::size_t positions_;
  std::vector<operation> steps_;
  std::vector<buffer> unperturbed_;  // each step's clean output, ahead of its function
  std::map<std::size_t, buffer> shadows_;
};

}  // namespace egg::detail::inline EGG_TARGET
