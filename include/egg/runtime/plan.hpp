// From a forward pass, written for one position, to what an executor needs: stages to tile, and a
// few buffers that all the values share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "egg/runtime/executor.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A forward pass. Each buffer in it stands for one value, and its index only names that.
struct dataflow {
  std::vector<operation> ops;  ///< the last is the linear layer that gives the logits
  std::size_t values = 0;
  token_rows inputs;
  std::vector<token_rows>
      ngram_inputs;  ///< the rows of each n-gram table, which are loaded with the text
  std::vector<activations> states;  ///< what members carry from position to position
  std::size_t classes = 0;
  /// Names for the outputs of some operations, by their place in `ops`.
  std::map<std::size_t, std::string> labels;
};

/// The positions that a buffer must hold.
enum class lifetime : std::uint8_t {
  tile,
  attention_tile,
  run,      ///< for a value that passes from one stage to the next
  context,  ///< all that one call may read
  fixed     ///< as its shape says: a state or a KV cache
};

class plan {
 public:
  struct slot {
    buffer shape;
    lifetime lasts;
  };

  /// Operations that take a tile of positions from start to end, before the next tile. Only the
  /// residual stream passes between stages, so all else stays in a near cache.
  struct stage {
    std::size_t begin;
    std::size_t end;
    lifetime tile;
  };

  explicit plan(dataflow flow)
      : ops(std::move(flow.ops)), labels(std::move(flow.labels)), classes(flow.classes) {
    std::vector<value> values(flow.values);
    targets = {{buffer_kind::tokens, values.size(), 1}};
    values.emplace_back();
    slice_head(values);
    for (std::size_t i = 0; i < ops.size(); ++i) {
      for_each_operand<buffer>(ops[i], [&](const buffer& each) {
        values[each.index].first = min(values[each.index].first, i);
        values[each.index].last = i;
        if (each.kind == buffer_kind::cache && !values[each.index].is_pinned)
          pin(values, each, lifetime::fixed);
      });
    }
    inputs = {pin(values, flow.inputs, lifetime::context)};
    targets = {pin(values, targets, lifetime::context)};
    for (const token_rows& each : flow.ngram_inputs)
      ngram_inputs.push_back({pin(values, each, lifetime::context)});
    is_recurrent.resize(ops.size());
    for (const activations& state : flow.states) {
      states.push_back({pin(values, state, lifetime::fixed)});
      const value& carried = values[state.index];
      for (std::size_t i = carried.first; i <= carried.last; ++i) is_recurrent[i] = 1;
    }
    mark_shared_layers();
    // The logits of all slices must be for the same positions.
    std::fill(is_recurrent.begin() + static_cast<std::ptrdiff_t>(head), is_recurrent.end(),
              is_recurrent[head]);
    cut_stages(values);
    for (stage& each : stages) assign_slots(values, each);
  }

  /// Bytes for one member: at each position of the buffers that last that long, or in all of the
  /// fixed ones.
  [[nodiscard]] std::size_t bytes(lifetime lasts) const {
    std::size_t total = 0;
    for (const slot& each : buffers) {
      if (each.lasts == lasts)
        total += each.shape.row_bytes() * (lasts == lifetime::fixed ? each.shape.positions : 1);
    }
    return total;
  }

  /// Their buffers' indices are places in `buffers`. From `head` on they give each slice of the
  /// logits, and then its loss.
  std::vector<operation> ops;
  std::size_t head = 0;
  std::vector<std::uint8_t> is_recurrent;  ///< for each: whether it takes one position at a time
  std::vector<stage> stages;
  std::vector<slot> buffers;
  token_rows inputs;
  token_rows targets;
  std::vector<token_rows> ngram_inputs;
  std::vector<activations> states;
  std::map<std::size_t, std::string> labels;
  std::size_t classes;

 private:
  /// The first and the last operation that name it, and where it is kept.
  struct value {
    std::size_t first = SIZE_MAX;
    std::size_t last = 0;
    std::size_t place = 0;
    bool is_pinned = false;
  };

  buffer pin(std::vector<value>& values, buffer shape, lifetime lasts) {
    values[shape.index].is_pinned = true;
    shape.index = values[shape.index].place = buffers.size();
    buffers.push_back({shape, lasts});
    return shape;
  }

  void slice_head(std::vector<value>& values) {
    const auto whole = std::get<linear_op>(ops.back());
    ops.pop_back();
    head = ops.size();
    for (std::size_t first = 0; first < classes; first += class_slice) {
      const class_range range{first, min(class_slice, classes - first), classes};
      const std::size_t size = round_up(range.count, feature_unit);
      linear_op slice = whole;
      slice.out = {{whole.out.kind, values.size(), size}};
      values.emplace_back();
      slice.weights = {{whole.weights.parameter, size, first}};
      if (whole.bias) slice.bias = {{whole.bias.parameter, size, first}};
      ops.emplace_back(slice);
      ops.emplace_back(cross_entropy_op{slice.out, targets, range});
    }
  }

  /// The projected estimator's sum over a matrix's inputs saturates, so their order must not depend
  /// on the tiling. From a matrix's first use to its last, positions therefore go one at a time.
  void mark_shared_layers() {
    std::map<std::size_t, std::size_t> first_uses;
    for (std::size_t i = 0; i <= head; ++i) {
      const auto* linear = std::get_if<linear_op>(&ops[i]);
      if (linear == nullptr) continue;
      const std::size_t first = first_uses.try_emplace(linear->weights.parameter, i).first->second;
      for (std::size_t between = first; first < i && between <= i; ++between)
        is_recurrent[between] = 1;
    }
  }

  /// A stage starts at each norm whose input is the only value that later operations still need.
  void cut_stages(const std::vector<value>& values) {
    std::vector<int> births(ops.size() + 1);
    for (const value& each : values) {
      if (each.is_pinned || each.first >= each.last) continue;
      ++births[each.first + 1];
      --births[each.last + 1];
    }
    int alive = 0;
    for (std::size_t i = 0; i < ops.size(); ++i) {
      alive += births[i];
      if (i == 0 ||
          (alive == 1 && is_recurrent[i] == 0 && std::holds_alternative<layernorm_op>(ops[i]))) {
        stages.push_back({i, i, lifetime::tile});
      }
      stages.back().end = i + 1;
      if (std::holds_alternative<attend_op>(ops[i])) stages.back().tile = lifetime::attention_tile;
    }
  }

  /// A value takes the slot of an input that it may overwrite, or else the last like it to be
  /// freed.
  void assign_slots(std::vector<value>& values, stage& part) {
    bool has_own_values = false;
    for (std::size_t i = part.begin; i < part.end; ++i) {
      std::vector<std::size_t> ending;
      for_each_operand<buffer>(ops[i], [&](const buffer& each) {
        if (!values[each.index].is_pinned && values[each.index].last == i &&
            std::ranges::count(ending, each.index) == 0) {
          ending.push_back(each.index);
        }
      });
      if (const buffer out = output_of(ops[i]);
          out && !values[out.index].is_pinned && values[out.index].first == i) {
        if (const buffer input = overwritable(ops[i]);
            input && std::erase(ending, input.index) > 0) {
          free_.push_back(values[input.index].place);
        }
        const bool passes_on = values[out.index].last >= part.end;
        values[out.index].place = take_slot({out, passes_on ? lifetime::run : part.tile});
        has_own_values = has_own_values || !passes_on;
      }
      for (const std::size_t index : ending) free_.push_back(values[index].place);
      for_each_operand<buffer>(ops[i],
                               [&](buffer& each) { each.index = values[each.index].place; });
    }
    if (!has_own_values) part.tile = lifetime::run;
  }

  static buffer overwritable(const operation& op) {
    return std::visit(
        [](const auto& each) -> buffer {
          if constexpr (requires { each.overwritable(); }) return each.overwritable();
          return {};
        },
        op);
  }

  std::size_t take_slot(const slot& wanted) {
    for (auto each = free_.end(); each != free_.begin();) {
      const std::size_t place = *--each;
      const slot& found = buffers[place];
      if (found.lasts == wanted.lasts && found.shape.kind == wanted.shape.kind &&
          found.shape.features == wanted.shape.features) {
        free_.erase(each);
        return place;
      }
    }
    buffers.push_back(wanted);
    return buffers.size() - 1;
  }

  std::vector<std::size_t> free_;
};

}  // namespace egg::detail::inline EGG_TARGET
