// Attention whose two products are in int16, with exact int32 sums. Every query, key and value has
// a scale of its own, so a result depends on no key that its query does not see.
//
//   q and k   are scaled to a Euclidean norm of 32,700. By Cauchy–Schwarz no sum overflows, for any
//             head size. A score errs by about 1.3 · 10⁻⁵ |q| |k| · scale.
//   v         is scaled to a largest magnitude of 4,095.
//   weights   are a softmax's terms times their values' steps. Within a block they are scaled so
//             that none exceeds 32,767, and their sum is at most 524,000. Rounding adds at most
//             128, and 524,128 · 4,095 < 2³¹.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numbers>

#include "egg/core/nan.hpp"
#include "egg/ops/dot_product_attention/pair_matmul.hpp"
#include "egg/ops/dot_product_attention/scores.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch, std::size_t Size, std::size_t ValueSize>
class int16_attention {
 public:
  EGG_INLINE int16_attention(const dot_product_task& task, const attention_layout& layout)
      : task_(&task),
        queries_{reinterpret_cast<std::uint32_t*>(task.workspace + layout.queries),
                 layout.query_stride},
        scores_{reinterpret_cast<float*>(task.workspace + layout.scores), layout.score_stride},
        weights_{reinterpret_cast<std::uint32_t*>(task.workspace + layout.weights),
                 attention_layout::weight_stride},
        keys_{reinterpret_cast<std::uint32_t*>(task.workspace + layout.keys), depth() * width},
        values_{reinterpret_cast<std::uint32_t*>(task.workspace + layout.values),
                key_block / 2 * width},
        key_steps_(reinterpret_cast<float*>(task.workspace + layout.key_steps)),
        value_steps_(reinterpret_cast<float*>(task.workspace + layout.value_steps)) {
    // The rows that only fill a tile are multiplied too.
    const std::size_t spare = round_up(task.queries, query_group) - task.queries;
    __builtin_memset(queries_.row(task.queries), 0, 4 * spare * queries_.stride);
    __builtin_memset(weights_.data, 0, 4 * query_group * weights_.stride);
  }

  /// Keeps query `index`, and returns its unit. That is positive or NaN, so that it changes neither
  /// the order of the scores nor a score of −∞.
  EGG_INLINE float set_query(std::size_t index, const float* q) const {
    const steps found = steps_to(repeated<Arch>(norm_of(q)), largest_norm);
    const float unit = __builtin_fabsf(unfused(found.step[0] * task_->scale));
    const bool is_zero = magnitude_bits(unit) < magnitude_bits(0x1p-100F);
    const float magnitude = is_zero ? 0 : found.factor[0];
    const float factor = task_->scale < 0 ? -magnitude : magnitude;
    std::uint32_t* const words = queries_.row(index);
    for_each_panel(extent<Size>(task_->size).size(),
                   [&](std::size_t first, auto left, auto right) EGG_INLINE_LAMBDA {
                     store_vector(words + first / 2, round_panel(q, factor, left, right));
                   });
    return is_zero ? 1 : unit;
  }

  /// Quantises `count` keys and values, in whole runs.
  EGG_KERNEL void pack(std::size_t first_key, std::size_t count) const {
    const strided<const float> k{task_->k.row(first_key), task_->k.stride};
    const strided<const float> v{task_->v.row(first_key), task_->v.stride};
    const std::size_t size = extent<Size>(task_->size).size();
    const std::size_t value_size = extent<ValueSize>(task_->value_size).size();
    for (std::size_t run = 0; run < count; run += key_run) {
      // A key past the end is a copy of the last, which no query sees.
      const auto at_most_last = [&](std::size_t i)
                                    EGG_INLINE_LAMBDA { return min(run + i, count - 1); };
      float key_factors[key_run];
      float value_factors[key_run];
      for (std::size_t i = 0; i < key_run; ++i) {
        key_factors[i] = norm_of(k.row(at_most_last(i)));
        value_factors[i] = peak_of(v.row(at_most_last(i)));
      }
      for (std::size_t i = 0; i < key_run; i += lanes) {
        const whole_vector<Arch> at{i};
        const steps key = steps_to(at.load(key_factors), largest_norm);
        const steps value = steps_to(at.load(value_factors), largest_value);
        // A value that is not finite spoils its key instead, where a mask can hide it.
        const auto is_spoilt = __builtin_bit_cast(bits, value.step) == nan_bits;
        at.store(key_steps_ + run, is_spoilt ? value.step : key.step);
        at.store(value_steps_ + run, is_spoilt ? floats<Arch>{} : value.step);
        at.store(key_factors, key.factor);
        at.store(value_factors, value.factor);
      }
      for (std::size_t i = 0; i < key_run; i += 4) {
        std::uint32_t* const columns = keys_.row((run + i) / width) + i % width;
        for_each_panel(size, [&](std::size_t first, auto left, auto right) EGG_INLINE_LAMBDA {
          bits words[4];
          for_each_row<4>([&](std::size_t j) EGG_INLINE_LAMBDA {
            words[j] = round_panel(k.row(at_most_last(i + j)), key_factors[i + j], left, right);
          });
          store_transposed<Arch>(columns + first / 2 * width, width, words);
        });
      }
      for (std::size_t word = 0; word < key_run / 2; ++word) {
        const std::size_t i = word / lanes * width + word % lanes;
        const float* const low = v.row(at_most_last(i));
        const float* const high = v.row(at_most_last(i + lanes));
        for_each_panel(value_size, [&](std::size_t first, auto left, auto right) EGG_INLINE_LAMBDA {
          std::uint32_t* const to = values_.row(first / width) + (run / 2 + word) * width;
          const auto pairs = [&](auto at) EGG_INLINE_LAMBDA {
            return rounded_pairs<Arch>(ordered{at.load(low)} * value_factors[i],
                                       ordered{at.load(high)} * value_factors[i + lanes]);
          };
          store_vector(to, pairs(left));
          store_vector(to + lanes, pairs(right));
        });
      }
    }
  }

  /// Adds a block of keys to `count` queries from `first`. `all` holds every key that they see.
  EGG_KERNEL void attend(query_state* states, const visible_keys* seen, std::size_t first,
                         std::size_t count, std::size_t first_key, key_range all) const {
    const std::size_t value_size = extent<ValueSize>(task_->value_size).size();
    multiply_pairs<Arch>({{queries_.row(first), queries_.stride},
                          count,
                          {keys_.row(all.begin / width), keys_.stride},
                          (all.end - all.begin) / width,
                          depth(),
                          {scores_.data + all.begin, scores_.stride}});
    // Each pass ends in a sum or a maximum across lanes, which the next query's pass overlaps.
    float tops[query_group];
    float weight_steps[query_group];
    for (std::size_t i = 0; i < count; ++i) {
      float* const scores = scores_.row(i);
      const float* const key_steps = key_steps_;
      tops[i] = mask_scores<Arch>(
          scores, seen[i], states[i], first_key, [&](std::size_t key) EGG_INLINE_LAMBDA {
            return (sums_at(scores + key) * load_vector<floats<Arch>>(key_steps + key)).value;
          });
    }
    for (std::size_t i = 0; i < count; ++i) {
      raise_top<Arch, ValueSize>(states[i], tops[i], value_size);
      weight_steps[i] = weigh(scores_.row(i), seen[i].range, states[i]);
    }
    for (std::size_t i = 0; i < count; ++i)
      round_weights(weights_.row(i), scores_.row(i), seen[i].range, all, weight_steps[i]);
    multiply_pairs<Arch>({{weights_.data + all.begin / 2, weights_.stride},
                          count,
                          {values_.data + all.begin / 2 * width, values_.stride},
                          ceil_div(value_size, width),
                          (all.end - all.begin) / 2,
                          scores_});
    for (std::size_t i = 0; i < count; ++i) {
      if (seen[i].range.empty()) continue;
      float* const out = states[i].out;
      const float* const sums = scores_.row(i);
      const float step = weight_steps[i];
      fill_row<Arch, ValueSize>(out, value_size, [&](auto at) EGG_INLINE_LAMBDA {
        return (sums_at(sums + at.first) * step + at.load(out)).value;
      });
    }
  }

 private:
  using bits = float_bits<Arch>;
  static constexpr std::size_t lanes = float_lanes<Arch>;
  static constexpr std::size_t width = pair_panel_width<Arch>;
  static constexpr float largest_norm = 32'700;
  static constexpr float largest_value = 4'095;
  static constexpr float largest_weight = 32'767;
  static constexpr float largest_weight_sum = 524'000;
  static constexpr std::uint32_t nan_bits = 0x7fc00000U;

  /// The real size of one integer step, and its inverse.
  struct steps {
    floats<Arch> step;
    floats<Arch> factor;
  };

  /// Those that scale each of `sizes` to `target`. A size below 2⁻⁵⁰ counts as zero, and one that
  /// is not finite gets a step of NaN.
  EGG_INLINE static steps steps_to(floats<Arch> sizes, float target) {
    const bits magnitudes = __builtin_bit_cast(bits, unfused(sizes)) & 0x7fffffffU;
    const auto is_number = magnitudes < 0x7f800000U;
    const auto is_usual = is_number & (magnitudes >= __builtin_bit_cast(std::uint32_t, 0x1p-50F));
    const floats<Arch> step = unfused(sizes * (1 / target));
    const bits other = is_number ? bits{} : bits{} + nan_bits;
    return {unfused(__builtin_bit_cast(floats<Arch>,
                                       is_usual ? __builtin_bit_cast(bits, step) : other)),
            is_usual ? divide(repeated<Arch>(1), step) : floats<Arch>{}};
  }

  [[nodiscard]] EGG_INLINE std::size_t depth() const {
    return round_up(extent<Size>(task_->size).size(), width) / 2;
  }

  EGG_INLINE float norm_of(const float* row) const {
    return square_root(sum_of_terms<Arch, Size>(
        task_->size, [&](auto at) EGG_INLINE_LAMBDA { return at.load(row) * at.load(row); }));
  }

  /// The largest magnitude, or NaN.
  EGG_INLINE float peak_of(const float* row) const {
    whole_numbers<Arch> peaks = {};
    for_each_float_vector<Arch, ValueSize, 2>(task_->value_size, [&](std::size_t /*i*/,
                                                                     auto at) EGG_INLINE_LAMBDA {
      peaks = max_lanes(peaks, __builtin_bit_cast(whole_numbers<Arch>, at.load(row)) & INT32_MAX);
    });
    return __builtin_bit_cast(float, largest_whole_lane(peaks));
  }

  /// Calls `visit(first, left, right)` with the places of each two vectors of a row.
  template <class Visit>
  EGG_INLINE static void for_each_panel(std::size_t size, Visit visit) {
    std::size_t first = 0;
    for (; first + width <= size; first += width)
      visit(first, whole_vector<Arch>{first}, whole_vector<Arch>{first + lanes});
    if (first < size)
      visit(first, vector_within<Arch>(first, size), vector_within<Arch>(first + lanes, size));
  }

  /// Two vectors of a query or a key, as one of words.
  EGG_INLINE static bits round_panel(const float* row, float factor, auto left, auto right) {
    return rounded_pairs<Arch>(ordered{left.load(row)} * factor, ordered{right.load(row)} * factor);
  }

  EGG_INLINE static ordered<floats<Arch>> sums_at(const float* sums) {
    return {__builtin_convertvector(load_vector<whole_numbers<Arch>>(sums), floats<Arch>)};
  }

  /// Turns scores into weights, adds their terms to the query's sum, and returns the weights' step.
  ///
  /// A term is 2ᵗ = 2ⁿ 2ᶠ with |f| ≤ 1/2. A cubic gives 2ᶠ within 7.5 · 10⁻⁵, times a constant that
  /// makes it monic and that the softmax cancels. From t = −60 down the term is exactly zero.
  EGG_INLINE float weigh(float* scores, key_range range, query_state& query) const {
    static constexpr float constant = 18.1238744F;
    static constexpr float offset = rounding_offset + 127;
    const float top = query.top;
    const float unit = unfused(logit_unit(query) * std::numbers::log2e_v<float>);
    const float* const value_steps = value_steps_;
    partials<Arch> term_sums = {};
    partials<Arch> weight_sums = {};
    floats<Arch> peaks[1] = {};
    for (std::size_t key = range.begin; key < range.end; key += several_vectors<Arch>::size) {
      const several_vectors<Arch> at{key};
      const ordered t =
          ((in_order(at.load(scores)) - top) * unit).map([](floats<Arch> logits) EGG_INLINE_LAMBDA {
            return at_least(logits, -60);
          });
      const ordered rounded = t + offset;
      const ordered f = t - (rounded - offset);
      const ordered cubic = ((f + 4.39737932F) * f + 12.5654795F) * f + constant;
      const ordered terms = cubic * power_of_two<Arch, 127>(rounded) - constant * 0x1p-60F;
      const ordered weights = terms * at.load(value_steps);
      at.store(scores, weights.value);
      for_each_row<several_vectors<Arch>::count>([&](std::size_t i) EGG_INLINE_LAMBDA {
        const std::size_t partial = i % partial_vectors<Arch>;
        term_sums[partial] = unfused(term_sums[partial] + terms.value.each[i]);
        weight_sums[partial] = unfused(weight_sums[partial] + weights.value.each[i]);
        peaks[0] = max_lanes(weights.value.each[i], peaks[0]);
      });
    }
    query.sum += total_of<Arch>(term_sums);
    const float step = max(unfused(largest_float(peaks) * (1 / largest_weight)),
                           unfused(total_of<Arch>(weight_sums) * (1 / largest_weight_sum)));
    return max(step, 0x1p-110F);
  }

  /// Weights outside `range` are zero.
  EGG_INLINE static void round_weights(std::uint32_t* words, const float* weights, key_range range,
                                       key_range all, float step) {
    const float factor = divide(1.0F, step);
    for (std::size_t run = all.begin; run < all.end; run += key_run) {
      if (run < range.begin || run >= range.end) {
        __builtin_memset(words + run / 2, 0, key_run * sizeof(std::int16_t));
        continue;
      }
      for_each_row<key_run / width>([&](std::size_t i) EGG_INLINE_LAMBDA {
        const std::size_t key = run + i * width;
        store_vector(words + key / 2,
                     rounded_unsigned_pairs<Arch>(
                         ordered{whole_vector<Arch>{key}.load(weights)} * factor,
                         ordered{whole_vector<Arch>{key + lanes}.load(weights)} * factor));
      });
    }
  }

  const dot_product_task* task_;
  strided<std::uint32_t> queries_;
  strided<float> scores_;
  strided<std::uint32_t> weights_;
  strided<std::uint32_t> keys_;    ///< a panel to a row, with a key to a lane
  strided<std::uint32_t> values_;  ///< a panel to a row, with a feature to a lane
  float* key_steps_;
  float* value_steps_;
};

}  // namespace egg::detail::inline EGG_TARGET
