// The loops of reference/ as a kernel table. Its blocks are plain rows, one for each member.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "egg/arch/scalar.hpp"
#include "egg/reference/attention.hpp"
#include "egg/reference/gemm.hpp"
#include "egg/reference/gradient.hpp"
#include "egg/reference/gru.hpp"
#include "egg/reference/layernorm.hpp"
#include "egg/reference/loss.hpp"
#include "egg/reference/noise.hpp"
#include "egg/reference/perturb.hpp"
#include "egg/reference/projection.hpp"
#include "egg/reference/update.hpp"
#include "egg/runtime/kernel_table.hpp"

namespace egg::detail::inline EGG_TARGET {
namespace reference_block {

inline constexpr std::size_t pairs = 2;
inline constexpr std::size_t members = 2 * pairs;

inline void write(std::int16_t* block, std::size_t features, strided<const std::int8_t> rows,
                  std::size_t count) {
  for (std::size_t m = 0; m < count; ++m) std::copy_n(rows.row(m), features, block + m * features);
}

template <class T>
void read(const std::int16_t* block, std::size_t features, strided<T> rows, std::size_t count) {
  for (std::size_t i = 0; i < count * features; ++i) {
    rows.row(i / features)[i % features] = static_cast<T>(block[i]);
  }
}

inline void member_noise(const noise_spec& spec, factor side, std::uint64_t first_member,
                         std::size_t count, strided<std::int8_t> out) {
  const std::size_t size = side == factor::a ? spec.a_size : spec.b_size;
  reference::member_noise(spec, side, first_member,
                          {out.data, count, spec.rank * size, out.stride});
}

/// A byte for each member: all of a, then all of b.
inline void block_noise(const noise_spec& spec, noise_start start, std::uint64_t first_pair,
                        std::int8_t* a) {
  const std::size_t a_cols = spec.rank * spec.a_size;
  reference::member_noise(spec, factor::a, 2 * first_pair, {a, members, a_cols}, start.a);
  reference::member_noise(spec, factor::b, 2 * first_pair,
                          {a + members * a_cols, members, spec.rank * spec.b_size}, start.b);
}

/// Calls `use` with a pointer to the block's perturbation, or with null.
template <class Use>
void with_noise(const block_weights& weights, Use use) {
  if (weights.noise == nullptr) {
    use(nullptr);
    return;
  }
  const noise_spec& spec = weights.spec;
  const std::int8_t* a = weights.noise;
  const std::size_t a_cols = spec.rank * spec.a_size;
  const perturbation noise{{a, members, a_cols},
                           {a + members * a_cols, members, spec.rank * spec.b_size},
                           spec.rank,
                           spec.multiplier,
                           spec.shift};
  use(&noise);
}

inline void vector(std::int16_t* out, const block_weights& weights) {
  const matrix_view<std::int16_t> rows(out, members, weights.cols);
  with_noise(weights, [&](const perturbation* noise) {
    reference::perturb_vector(weights.values, noise, rows);
  });
}

inline void embed(std::int16_t* out, const block_weights& table, const std::uint32_t* tokens) {
  const matrix_view<std::int16_t> rows(out, members, table.cols);
  with_noise(table, [&](const perturbation* noise) {
    reference::embed({table.values, table.rows, table.cols}, tokens, noise, rows);
  });
}

inline void normalize(std::int16_t* out, const std::int16_t* in, const std::int16_t* gain,
                      std::size_t features) {
  for (std::size_t at = 0; at < members * features; at += features) {
    reference::layernorm<std::int16_t>(in + at, gain + at, nullptr, features, out + at);
  }
}

inline bool product(const matmul_task& task) {
  const block_weights& weights = *task.weights;
  const auto finish = [&](std::size_t member, std::size_t first, const std::int32_t* sums,
                          std::size_t count) {
    for (std::size_t n = 0; n < count; ++n) {
      const std::size_t at = member * weights.rows + first + n;
      int value = reference::rescale(sums[n], task.divisor);
      if (!task.keep_int16) value = clip8(value);
      if (task.addend != nullptr) value = saturate16(value + task.addend[at]);
      if (task.bias != nullptr) value = saturate16(value + task.bias[at]);
      task.out[at] = task.keep_int16 ? saturate16(value)
                                     : std::int16_t{reference::activated(value, task.function)};
    }
  };
  with_noise(weights, [&](const perturbation* noise) {
    reference::gemm<std::int16_t>({task.in, members, weights.cols},
                                  {weights.values, weights.rows, weights.cols}, noise, finish);
  });
  return false;
}

inline void reset(std::int16_t* state, const std::uint32_t* tokens, std::size_t features) {
  for (std::size_t m = 0; m < members; ++m) {
    if (tokens[m] == 0) std::fill_n(state + m * features, features, 0);
  }
}

inline void gate(std::int16_t* out, const std::int16_t* forget, const std::int16_t* state,
                 std::size_t features) {
  for (std::size_t i = 0; i < members * features; ++i) {
    out[i] = reference::gated_state(forget[i], state[i]);
  }
}

inline void blend(std::int16_t* state, std::int16_t* residual, const std::int16_t* forget,
                  const std::int16_t* candidate, std::size_t features) {
  for (std::size_t i = 0; i < members * features; ++i) {
    state[i] = reference::blended_state(forget[i], candidate[i], state[i]);
    residual[i] = clip8(residual[i] + state[i]);
  }
}

inline void add(std::int16_t* out, const std::int16_t* in, std::size_t features) {
  for (std::size_t i = 0; i < members * features; ++i) out[i] = clip8(out[i] + in[i]);
}

inline void rescale(std::int16_t* values, std::size_t features, std::size_t size, int peak) {
  for (std::size_t at = 0; at < members * features; at += size) {
    reference::rescale_to_peak(values + at, size, peak, values + at);
  }
}

inline void rope(std::int16_t* values, std::size_t features, std::size_t rotated_features,
                 const std::int16_t* angles, std::size_t head_size) {
  for (std::size_t m = 0; m < members; ++m) {
    reference::rope(values + m * features, rotated_features, angles, head_size);
  }
}

/// A member's cache is a row for each position: its key, then its value.
inline void attention(const block_attention_task& task) {
  const std::size_t width = task.heads * task.size;
  for (std::size_t row = 0; row < task.count * members; ++row) {
    const std::size_t position = task.position + row / members;
    const std::int16_t* qkv = task.qkv + 3 * row * width;
    std::int8_t* cache = task.cache + row % members * cache_bytes(task.window, width);
    for (std::size_t k = 0; k < 2 * width; ++k) {
      cache[2 * position * width + k] = static_cast<std::int8_t>(qkv[width + k]);
    }
    for (std::size_t k = 0; k < width; k += task.size) {
      reference::attend(qkv + k, {cache + k, 2 * width}, {cache + width + k, 2 * width},
                        position + 1, task.size, task.divisor, task.out + row * width + k);
    }
  }
}

inline void softmax_terms(const std::int16_t* logits, std::size_t features,
                          const class_range& range, const std::uint32_t* targets,
                          slice_terms* sums) {
  for (std::size_t m = 0; m < members; ++m) {
    sums[m] = reference::sum_terms(logits + m * features, range.count);
    const std::size_t target = targets[m] - range.first;
    if (target < range.count) sums[m].target = logits[m * features + target];
  }
}

inline void project(const projection_task& task) {
  const std::size_t depth = task.weights->cols;
  with_noise(*task.weights, [&](const perturbation* noise) {
    for (std::size_t i = 0; noise != nullptr && i < pairs * noise->rank; ++i) {
      const std::size_t pair = i % pairs;
      const std::size_t first = i / pairs * depth;
      const std::int16_t* plus = task.in + 2 * pair * task.features;
      const auto centred = [&](std::size_t k) {
        return reference::centred_input(plus[k], plus[task.features + k], task.centre[k]);
      };
      std::int32_t along = 0;
      std::int32_t quarter_norm = 0;
      for (std::size_t k = 0; k < depth; ++k) {
        along += noise->b(2 * pair, first + k) * centred(k);
        quarter_norm += 1 + ((centred(k) * centred(k)) >> 2);
      }
      const int factor = reference::projection_factor(along, quarter_norm, task.root);
      for (std::size_t k = 0; k < depth; ++k) {
        std::int16_t& sum = task.sums[(first + k) * pairs + pair];
        sum = reference::projected_sum(sum, factor, centred(k));
      }
    }
  });
}

inline void weighted_noise(const std::int16_t* sums, std::size_t count, const std::int16_t* factors,
                           std::int8_t* weighted) {
  for (std::size_t i = 0; i < count * pairs; ++i) {
    weighted[i / pairs * gradient_chunk_pairs + i % pairs] =
        reference::weighted_projection(factors[i % pairs], sums[i]);
  }
}

}  // namespace reference_block

inline constexpr kernel_table reference_table = {
    .name = arch::scalar::name,
    .block_pairs = reference_block::pairs,
    .noise_lanes = reference_block::members,
    .bounded_sums = false,
    .write = reference_block::write,
    .read_bytes = reference_block::read<std::int8_t>,
    .read = reference_block::read<std::int16_t>,
    .summarize = nullptr,
    .member_noise = reference_block::member_noise,
    .block_noise = reference_block::block_noise,
    .vector = reference_block::vector,
    .embed = reference_block::embed,
    .normalize = reference_block::normalize,
    .product = reference_block::product,
    .reset = reference_block::reset,
    .gate = reference_block::gate,
    .blend = reference_block::blend,
    .add = reference_block::add,
    .rescale = reference_block::rescale,
    .rope = reference_block::rope,
    .attention = reference_block::attention,
    .softmax_terms = reference_block::softmax_terms,
    .project = reference_block::project,
    .weighted_noise = reference_block::weighted_noise,
    .gradient = reference::gradient,
    .projected_gradient = reference::projected_gradient,
    .row_gradient = reference::row_gradient,
    .update = [](const update_task& task) { reference::update(task); },
};

}  // namespace egg::detail::inline EGG_TARGET
