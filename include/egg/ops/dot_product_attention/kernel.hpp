#pragma once

#include <cfloat>
#include <cstddef>

#include "egg/core/aligned_buffer.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/ops/dot_product_attention/float_products.hpp"
#include "egg/ops/dot_product_attention/int16_products.hpp"

namespace egg::detail::inline EGG_TARGET {

struct dot_product_attention_op : on_floats {
  static constexpr const char* name = "scaled dot-product attention";

  template <class Arch, std::size_t Size = dynamic, std::size_t ValueSize = dynamic>
  EGG_KERNEL static void run(const dot_product_task& task) {
    const attention_layout layout(task.queries, task.size, task.value_size, task.uses_int16);
    auto* const states = reinterpret_cast<query_state*>(task.workspace + layout.states);
    if (task.uses_int16) {
      attend<Arch, ValueSize>(task, states, int16_attention<Arch, Size, ValueSize>(task, layout));
    } else {
      attend<Arch, ValueSize>(task, states, float_attention<Arch, Size, ValueSize>(task, layout));
    }
    for (std::size_t i = 0; i < task.queries; ++i) {
      // A query that saw no key keeps its zeros.
      if (magnitude_bits(states[i].sum) == 0) continue;
      const float inverse = divide(1.0F, states[i].sum);
      float* const out = states[i].out;
      fill_row<Arch, ValueSize>(out, task.value_size, [&](auto at) EGG_INLINE_LAMBDA {
        return unfused(at.load(out)) * inverse;
      });
    }
  }

  static void self_test(auto& t) {
    constexpr std::size_t queries = 9;
    constexpr std::size_t keys = key_block + 5;
    constexpr std::size_t size = 19;
    for (const bool uses_int16 : {false, true}) {
      aligned_buffer<std::byte> workspace(attention_layout(queries, size, size, uses_int16).bytes);
      t.template call<dot_product_attention_op>(
          dot_product_task{.q = {t.floats(queries * size), 0, size},
                           .k = {t.floats(keys + size), 1},
                           .v = {t.floats(keys + size), 1},
                           .out = {t.floats(queries * size), 0, size},
                           .mask = {},
                           .bias = {t.floats(keys), 0, 0},
                           .heads = 1,
                           .first_query = 0,
                           .queries = queries,
                           .keys = keys,
                           .size = size,
                           .value_size = size,
                           .first_position = keys - queries,
                           .scale = 0.5F,
                           .uses_int16 = uses_int16,
                           .workspace = workspace.data()});
    }
  }

 private:
  template <class Arch, std::size_t ValueSize, class Products>
  EGG_INLINE static void attend(const dot_product_task& task, query_state* states,
                                const Products& products) {
    std::size_t head = task.first_query % task.heads;
    std::size_t position = task.first_query / task.heads;
    for (std::size_t i = 0; i < task.queries; ++i) {
      const std::ptrdiff_t end = task.first_position + static_cast<std::ptrdiff_t>(position) + 1;
      // `top` starts finite, so that a score of −∞ less `top` is never NaN.
      states[i] = {task.out.row(head, position),
                   task.mask.row(head, position),
                   task.bias.row(head, position),
                   end < 0 ? 0 : min(static_cast<std::size_t>(end), task.keys),
                   products.set_query(i, task.q.row(head, position)),
                   -FLT_MAX,
                   0};
      // Only now, since `out` may be q.
      __builtin_memset(states[i].out, 0, extent<ValueSize>(task.value_size).size() * sizeof(float));
      if (++head == task.heads) {
        head = 0;
        ++position;
      }
    }

    const std::size_t key_end = states[task.queries - 1].key_end;
    for (std::size_t first_key = 0; first_key < key_end; first_key += key_block) {
      bool is_packed = false;
      for (std::size_t first = 0; first < task.queries; first += query_group) {
        const std::size_t count = min(task.queries - first, query_group);
        visible_keys seen[query_group];
        key_range all{key_block, 0};
        for (std::size_t i = 0; i < count; ++i) {
          find_visible(seen[i], states[first + i], first_key);
          all = {min(all.begin, seen[i].range.begin), max(all.end, seen[i].range.end)};
        }
        if (all.empty()) continue;
        if (!is_packed) products.pack(first_key, min(key_end - first_key, key_block));
        is_packed = true;
        products.attend(states + first, seen, first, count, first_key, all);
      }
    }
  }
};

}  // namespace egg::detail::inline EGG_TARGET
