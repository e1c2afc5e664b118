// Attention whose two products are in float32, straight from the caller's keys and values. With
// nothing to pack, it is the faster way for a few queries.
#pragma once

#include <cstddef>

#include "egg/ops/dot_product_attention/scores.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch, std::size_t Size, std::size_t ValueSize>
class float_attention {
 public:
  EGG_INLINE float_attention(const dot_product_task& task, const attention_layout& layout)
      : task_(&task),
        queries_{reinterpret_cast<float*>(task.workspace + layout.queries), layout.query_stride},
        scores_(reinterpret_cast<float*>(task.workspace + layout.scores)) {}

  /// Keeps query `index`, and returns its unit.
  EGG_INLINE float set_query(std::size_t index, const float* q) const {
    const float scale = task_->scale;
    fill_row<Arch, Size>(queries_.row(index), task_->size,
                         [&](auto at) EGG_INLINE_LAMBDA { return at.load(q) * scale; });
    return 1;
  }

  EGG_INLINE void pack(std::size_t /*first_key*/, std::size_t /*count*/) const {}

  /// Adds a block of keys to `count` queries from `first`.
  EGG_KERNEL void attend(query_state* states, const visible_keys* seen, std::size_t first,
                         std::size_t count, std::size_t first_key, key_range /*all*/) const {
    float* const scores = scores_;
    for (std::size_t i = 0; i < count; ++i) {
      if (seen[i].range.empty()) continue;
      query_state& query = states[i];
      const auto [begin, end] = seen[i].range;
      const std::size_t used = min(end, query.key_end - first_key);
      multiply_keys(queries_.row(first + i), first_key, begin, used);
      for (std::size_t key = used; key < end; ++key) scores[key] = 0;
      const float top = mask_scores<Arch>(scores, seen[i], query, first_key,
                                          [&](std::size_t key) EGG_INLINE_LAMBDA {
                                            return load_vector<floats<Arch>>(scores + key);
                                          });
      raise_top<Arch, ValueSize>(query, top, task_->value_size);
      partials<Arch> sums = {};
      for (std::size_t key = begin; key < end; key += partial_sums) {
        for_each_row<partial_vectors<Arch>>([&](std::size_t j) EGG_INLINE_LAMBDA {
          const whole_vector<Arch> at{key + j * lanes};
          const floats<Arch> terms =
              softmax_terms<Arch>(at.load(scores), top, lowest_attended_logit);
          at.store(scores, terms);
          sums[j] = unfused(sums[j] + terms);
        });
      }
      query.sum += total_of<Arch>(sums);
      add_values(query.out, first_key, begin, used);
    }
  }

 private:
  static constexpr std::size_t lanes = float_lanes<Arch>;

  /// Four keys at a time, which share the loads of q and the last steps of their sums.
  EGG_INLINE void multiply_keys(const float* q, std::size_t first_key, std::size_t begin,
                                std::size_t end) const {
    using four = typename vector_of<float, 4>::type;
    const strided<const float> k{task_->k.row(first_key), task_->k.stride};
    const std::size_t size = task_->size;
    for (std::size_t key = begin; key < end; key += 4) {
      const float* rows[4];
      partials<Arch> sums[4] = {};
      for_each_row<4>([&](std::size_t j)
                          EGG_INLINE_LAMBDA { rows[j] = k.row(min(key + j, end - 1)); });
      for_each_float_vector<Arch, Size, partial_vectors<Arch>>(
          size, [&](std::size_t i, auto at) EGG_INLINE_LAMBDA {
            const ordered factor{at.load(q)};
            for_each_row<4>([&](std::size_t j) EGG_INLINE_LAMBDA {
              sums[j][i] = (factor * at.load(rows[j]) + sums[j][i]).value;
            });
          });
      const auto add_neighbours = [](four a, four b) EGG_INLINE_LAMBDA {
        return unfused(four{a[0], a[2], b[0], b[2]} + four{a[1], a[3], b[1], b[3]});
      };
      store_vector(
          scores_ + key,
          add_neighbours(add_neighbours(four_totals<Arch>(sums[0]), four_totals<Arch>(sums[1])),
                         add_neighbours(four_totals<Arch>(sums[2]), four_totals<Arch>(sums[3]))));
    }
  }

  /// out += Σ term · value, in the order of the keys. A value with no weight is not read.
  EGG_INLINE void add_values(float* out, std::size_t first_key, std::size_t begin,
                             std::size_t end) const {
    const strided<const float> v{task_->v.row(first_key), task_->v.stride};
    const std::size_t size = extent<ValueSize>(task_->value_size).size();
    const auto add = [&]<std::size_t Count>(extent<Count> /*vectors*/, auto place)
                         EGG_INLINE_LAMBDA {
                           floats<Arch> sums[Count] = {};
                           for (std::size_t key = begin; key < end; ++key) {
                             if (magnitude_bits(scores_[key]) == 0) continue;
                             const ordered term{repeated<Arch>(scores_[key])};
                             for_each_row<Count>([&](std::size_t i) EGG_INLINE_LAMBDA {
                               sums[i] = (term * place(i).load(v.row(key)) + sums[i]).value;
                             });
                           }
                           for_each_row<Count>([&](std::size_t i) EGG_INLINE_LAMBDA {
                             place(i).store(out, place(i).load(out) + sums[i]);
                           });
                         };
    constexpr std::size_t most = lanes < 16 ? 8 : 4;
    std::size_t first = 0;
    for (; first + most * lanes <= size; first += most * lanes) {
      add(extent<most>(most),
          [&](std::size_t i) EGG_INLINE_LAMBDA { return whole_vector<Arch>{first + i * lanes}; });
    }
    for (; first < size; first += 2 * lanes) {
      add(extent<2>(2), [&](std::size_t i) EGG_INLINE_LAMBDA {
        return vector_within<Arch>(first + i * lanes, size);
      });
    }
  }

  const dot_product_task* task_;
  strided<float> queries_;
  float* scores_;
};

}  // namespace egg::detail::inline EGG_TARGET
