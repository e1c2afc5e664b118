// The gradient estimate: each pair's noise, times its shaped fitness, summed over the pairs. The
// noise is remade from the seed, a chunk of pairs at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "egg/arch/noise_lanes.hpp"
#include "egg/gemm/blocking.hpp"
#include "egg/gemm/packing.hpp"
#include "egg/gemm/sign_matmul.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/reference/gradient.hpp"

namespace egg::detail::inline EGG_TARGET {

/// reference::weighted_noise for a vector of pairs. Those past the task's end have a weight of
/// zero.
template <class Arch>
class weighted_noise_lanes {
 public:
  EGG_INLINE weighted_noise_lanes(const gradient_task& task, std::size_t pair)
      : fitness_(load_first<Arch>(task.fitness + pair, task.pairs - pair)),
        shifted_(weighting_shift(task.spec.kind) != 0) {}

  EGG_INLINE i16<Arch> operator()(i16<Arch> a) const {
    constexpr int shift = weighting_shift(noise_kind::gaussian);
    return shifted_ ? (fitness_ * a + splat<Arch>(1 << (shift - 1))) >> shift : fitness_ * a;
  }

 private:
  i16<Arch> fitness_;
  bool shifted_;
};

/// The keys of a chunk of pairs, in two arrays so that a vector of them can be loaded.
struct chunk_keys {
  /// `pair(i)` numbers the chunk's pairs.
  template <class Pair>
  EGG_INLINE chunk_keys(std::uint64_t stream, std::size_t count, Pair pair) {
    for (std::size_t i = 0; i < count; ++i) {
      const noise_key key = pair_key(stream, pair(i));
      low[i] = key.low;
      high[i] = key.high;
    }
    for (std::size_t i = count; i % depth_unit != 0; ++i) low[i] = high[i] = 0;
  }

  std::uint32_t low[gradient_chunk_pairs];
  std::uint32_t high[gradient_chunk_pairs];
};

/// One factor of the noise of a chunk of pairs, from element `first` on, a multiple of 32.
struct chunk_noise {
  noise_kind kind;
  const chunk_keys* keys;
  std::size_t pairs;
  std::uint32_t counter;
  std::size_t first;
  std::size_t count;
};

template <class Arch>
EGG_INLINE void pack_sign_noise(const chunk_noise& noise, std::int8_t* panels) {
  const std::size_t depth = round_up(noise.pairs, depth_unit);
  for (std::size_t first = 0; first < noise.count; first += 32) {
    const u32<Arch> spread(
        spread_counter(noise.counter + static_cast<std::uint32_t>((noise.first + first) / 32)));
    std::uint32_t words[gradient_chunk_pairs];
    for (std::size_t pair = 0; pair < depth; pair += u32<Arch>::size) {
      noise_word(u32<Arch>::load_unaligned(noise.keys->low + pair),
                 u32<Arch>::load_unaligned(noise.keys->high + pair), spread)
          .store_unaligned(words + pair);
    }
    // The rows' padding is not zero, so the bits there must be.
    for (std::size_t pair = noise.pairs; pair < depth; ++pair) words[pair] = 0;
    for (std::size_t col = first; col < min(first + 32, noise.count); col += Arch::lanes) {
      pack_signs<Arch>(words, depth, col - first, panels + col * depth);
    }
  }
}

template <class Arch>
EGG_INLINE panel_norms<Arch> pack_any_noise(const chunk_noise& noise, std::int8_t* panels) {
  const std::size_t depth = round_up(noise.pairs, depth_unit);
  panel_norms<Arch> norms;
  for (std::size_t col = 0; col < noise.count; col += Arch::lanes) {
    i16<Arch> values[gradient_chunk_pairs];
    for (std::size_t pair = 0; pair < depth; ++pair) {
      values[pair] =
          pair < noise.pairs
              ? element_noise<Arch>(noise.kind, {noise.keys->low[pair], noise.keys->high[pair]},
                                    noise.counter, noise.first + col)
              : splat<Arch>(0);
    }
    pack_panel<Arch>(
        noise.pairs, [&](std::size_t pair) EGG_INLINE_LAMBDA { return values[pair]; },
        panels + col * depth, norms);
  }
  return norms;
}

template <class Arch>
EGG_KERNEL void add_sign_gradient(const strided<const std::int8_t> weighted, std::size_t rows,
                                  const chunk_noise noise, const std::int8_t* panels,
                                  const strided<std::int32_t> gradient) {
  const std::size_t depth = round_up(noise.pairs, depth_unit);
  const auto add_rows = [&]<std::size_t Rows>(std::size_t row) EGG_INLINE_LAMBDA {
    std::int32_t totals[Rows];
    for (std::size_t i = 0; i < Rows; ++i) {
      totals[i] = row_sum<Arch>(weighted.row(row + i), noise.pairs, 0);
    }
    for (std::size_t col = 0; col < noise.count; col += Arch::lanes) {
      add_sign_tile<Arch, Rows>({weighted.row(row), weighted.stride}, totals, panels + col * depth,
                                depth, {gradient.row(row) + col, gradient.stride});
    }
  };
  std::size_t row = 0;
  for (; row + group_rows <= rows; row += group_rows) add_rows.template operator()<group_rows>(row);
  for (; row < rows; ++row) add_rows.template operator()<1>(row);
}

/// Adds Σ weighted · noiseᵀ over a chunk of pairs. `weighted` has `rows` rows, with a byte for each
/// pair.
template <class Arch>
EGG_KERNEL void add_chunk_gradient(const std::int8_t* weighted, std::size_t rows,
                                   const chunk_noise noise, std::int8_t* panels,
                                   const strided<std::int32_t> gradient) {
  panel_norms<Arch> norms;
  if (!Arch::unsigned_panels || noise.kind != noise_kind::sign) {
    norms = pack_any_noise<Arch>(noise, panels);
  } else if constexpr (Arch::unsigned_panels) {
    pack_sign_noise<Arch>(noise, panels);
    if constexpr (has_bounded_atom<Arch>) {
      add_sign_gradient<Arch>({weighted, gradient_chunk_pairs}, rows, noise, panels, gradient);
      return;
    }
  }
  multiply<Arch>({{{weighted, gradient_chunk_pairs}}, rows, panels, noise.count, &norms},
                 extent<>(noise.pairs), [gradient](const patch part) {
                   for (std::size_t i = 0; i < part.rows; ++i) {
                     for (std::size_t j = 0; j < part.cols; j += Arch::lanes) {
                       std::int32_t* out = gradient.row(part.row + i) + part.col + j;
                       store<Arch>(out, load<Arch>(out) + Arch::to_memory_order(
                                                              load<Arch>(part.sums.row(i) + j)));
                     }
                   }
                 });
}

/// Adds the gradient of one rank-1 term of the pairs from `first` to the chunk's end.
template <class Arch>
EGG_KERNEL void add_matrix_gradient(const gradient_task& task, std::size_t first,
                                    std::size_t term) {
  const std::size_t pairs = min(gradient_chunk_pairs, task.pairs - first);
  std::int8_t* const weighted = task.scratch->weighted;
  for (std::size_t pair = 0; pair < pairs; pair += Arch::lanes) {
    const weighted_noise_lanes<Arch> weighted_noise(task, first + pair);
    pair_noise<Arch>(task.spec, task.first_pair + first + pair)
        .generate(factor::a, term, task.first_row, task.rows,
                  [=](std::size_t row, i16<Arch> a) EGG_INLINE_LAMBDA {
                    store<Arch>(weighted + row * gradient_chunk_pairs + pair, weighted_noise(a));
                  });
  }
  const chunk_keys keys(task.spec.stream, pairs, [&](std::size_t i) EGG_INLINE_LAMBDA {
    return task.first_pair + first + i;
  });
  add_chunk_gradient<Arch>(
      weighted, task.rows,
      {task.spec.kind, &keys, pairs, first_counter(factor::b, term), task.first_col, task.cols},
      task.scratch->panels, {task.gradient, gradient_stride(task.cols)});
}

/// Each lane sums its own pairs, and the lanes are added once at the end.
template <class Arch>
EGG_KERNEL void vector_gradient(const gradient_task& task) {
  wide<Arch> sums[gradient_tile_size];
  i16<Arch> weighted[gradient_tile_size];
  for (std::size_t i = 0; i < task.cols; ++i) sums[i] = Arch::zero();
  for (std::size_t pair = 0; pair < task.pairs; pair += Arch::lanes) {
    const weighted_noise_lanes<Arch> weighted_noise(task, pair);
    const pair_noise<Arch> noise(task.spec, task.first_pair + pair);
    for (std::size_t term = 0; term < task.spec.rank; ++term) {
      noise.generate(factor::a, term, task.first_col, task.cols,
                     [&](std::size_t i, i16<Arch> a)
                         EGG_INLINE_LAMBDA { weighted[i] = weighted_noise(a); });
      noise.generate(factor::b, term, task.first_col, task.cols,
                     [&](std::size_t i, i16<Arch> b)
                         EGG_INLINE_LAMBDA { sums[i] = sums[i] + Arch::widen(weighted[i] * b); });
    }
  }
  for (std::size_t i = 0; i < task.cols; ++i) task.gradient[i] = sum_of<Arch>(sums[i]);
}

/// The same for ±1 noise, where a · b is the sign of the two words' exclusive or.
template <class Arch>
EGG_KERNEL void sign_vector_gradient(const gradient_task& task) {
  // 256 weights of at most 127 fit 16 bits.
  const std::size_t run = 256 / task.spec.rank * Arch::lanes;
  std::fill_n(task.gradient, task.cols, 0);
  for (std::size_t first = 0; first < task.pairs; first += run) {
    i16<Arch> of_negatives[gradient_tile_size];
    for (std::size_t i = 0; i < round_up(task.cols, 32); ++i) of_negatives[i] = splat<Arch>(0);
    i16<Arch> of_all = splat<Arch>(0);
    for (std::size_t pair = first; pair < min(first + run, task.pairs); pair += Arch::lanes) {
      const i16<Arch> fitness = load_first<Arch>(task.fitness + pair, task.pairs - pair);
      const pair_noise<Arch> noise(task.spec, task.first_pair + pair);
      for (std::size_t term = 0; term < task.spec.rank; ++term) {
        of_all += fitness;
        for (std::size_t i = 0; i < task.cols; i += 32) {
          const auto word = static_cast<std::uint32_t>((task.first_col + i) / 32);
          const auto a = noise.halves(first_counter(factor::a, term) + word);
          const auto b = noise.halves(first_counter(factor::b, term) + word);
          i16<Arch> signs[2] = {a.low ^ b.low, a.high ^ b.high};
          for_each_row<16>([&](std::size_t bit) EGG_INLINE_LAMBDA {
            for_each_row<2>([&](std::size_t half) EGG_INLINE_LAMBDA {
              of_negatives[i + 16 * half + bit] += fitness & (signs[half] >> 15);
              signs[half] += signs[half];
            });
          });
        }
      }
    }
    const i32<Arch> total = Arch::dot_pairs(of_all, splat<Arch>(1));
    for (std::size_t i = 0; i < task.cols; ++i) {
      task.gradient[i] += sum_lanes(total + Arch::dot_pairs(of_negatives[i], splat<Arch>(-2)));
    }
  }
}

inline void scalar_gradient(const gradient_task& task) {
  const noise_spec& spec = task.spec;
  const std::size_t stride = gradient_stride(task.cols);
  std::fill_n(task.gradient, task.rows * stride, 0);
  for (std::size_t p = 0; p < task.pairs; ++p) {
    const std::uint64_t pair = task.first_pair + p;
    for (std::size_t r = 0; r < spec.rank; ++r) {
      const auto weighted_at = [&](std::size_t i) {
        return reference::weighted_noise(spec.kind, task.fitness[p],
                                         reference::noise_element(spec, pair, factor::a, r, i));
      };
      int b[gradient_tile_size];
      for (std::size_t k = 0; k < task.cols; ++k) {
        b[k] = reference::noise_element(spec, pair, factor::b, r, task.first_col + k);
      }
      for (std::size_t n = 0; n < task.rows; ++n) {
        const int of_row = weighted_at(task.first_row + n);
        for (std::size_t k = 0; k < task.cols; ++k) {
          task.gradient[n * stride + k] +=
              (task.is_vector ? weighted_at(task.first_col + k) : of_row) * b[k];
        }
      }
    }
  }
}

/// The `plain` estimator: Σ (fitness · a) bᵀ over the task's pairs and each of their rank-1 terms.
struct gradient_op {
  static constexpr const char* name = "gradient";

  template <class Arch>
  static void run(const gradient_task& task) {
    if constexpr (is_scalar<Arch>) {
      scalar_gradient(task);
    } else {
      if (task.is_vector) {
        (task.spec.kind == noise_kind::sign ? sign_vector_gradient<Arch>
                                            : vector_gradient<Arch>)(task);
        return;
      }
      __builtin_memset(task.gradient, 0,
                       task.rows * gradient_stride(task.cols) * sizeof(std::int32_t));
      for (std::size_t first = 0; first < task.pairs; first += gradient_chunk_pairs) {
        for (std::size_t term = 0; term < task.spec.rank; ++term) {
          add_matrix_gradient<Arch>(task, first, term);
        }
      }
    }
  }
};

/// The `projected` estimator: adds Σ (fitness · b̃) aᵀ to the transposed gradient.
struct projected_gradient_op {
  static constexpr const char* name = "projected gradient";

  template <class Arch>
  static void run(const projected_gradient_task& task) {
    if constexpr (is_scalar<Arch>) {
      const noise_spec& spec = task.spec;
      for (std::size_t p = 0; p < task.count; ++p) {
        for (std::size_t r = 0; r < spec.rank; ++r) {
          for (std::size_t n = 0; n < spec.a_size; ++n) {
            const int a = reference::noise_element(spec, task.pairs[p], factor::a, r, n);
            for (std::size_t k = 0; k < spec.b_size; ++k) {
              task.gradient[k * gradient_stride(spec.a_size) + n] +=
                  task.weighted[(r * spec.b_size + k) * gradient_chunk_pairs + p] * a;
            }
          }
        }
      }
    } else {
      const noise_spec& spec = task.spec;
      const chunk_keys keys(spec.stream, task.count,
                            [&](std::size_t i) EGG_INLINE_LAMBDA { return task.pairs[i]; });
      for (std::size_t term = 0; term < spec.rank; ++term) {
        for (std::size_t first = 0; first < spec.a_size; first += gradient_tile_size) {
          add_chunk_gradient<Arch>(
              task.weighted + term * spec.b_size * gradient_chunk_pairs, spec.b_size,
              {spec.kind, &keys, task.count, first_counter(factor::a, term), first,
               min(gradient_tile_size, spec.a_size - first)},
              task.panels, {task.gradient + first, gradient_stride(spec.a_size)});
        }
      }
    }
  }
};

/// The `rows` estimator, for ±1 noise: adds fitness · a[row] · bᵀ to each row that a pair read.
/// The gradient's rows are gradient_stride(b_size) apart.
struct row_gradient_op {
  static constexpr const char* name = "row gradient";

  template <class Arch>
  EGG_KERNEL static void run(const noise_spec& given, const row_read* rows, std::size_t count,
                             std::int32_t* gradient) {
    const noise_spec spec = given;
    if constexpr (is_scalar<Arch>) {
      for (const row_read* read = rows; read != rows + count; ++read) {
        for (std::size_t r = 0; r < spec.rank; ++r) {
          const int a = reference::noise_element(spec, read->pair, factor::a, r, read->row);
          for (std::size_t k = 0; k < spec.b_size; ++k) {
            gradient[read->row * gradient_stride(spec.b_size) + k] +=
                read->fitness * a * reference::noise_element(spec, read->pair, factor::b, r, k);
          }
        }
      }
    } else {
      for (const row_read* read = rows; read != rows + count; ++read) {
        const noise_key key = pair_key(spec.stream, read->pair);
        std::int32_t* const row = gradient + read->row * gradient_stride(spec.b_size);
        for (std::size_t term = 0; term < spec.rank; ++term) {
          const std::uint32_t signs =
              noise_word(key, first_counter(factor::a, term) + read->row / 32);
          const auto is_negative = static_cast<int>((signs >> ((read->row % 32) ^ 15)) & 1);
          const i16<Arch> weighted_noise = splat<Arch>(read->fitness * (1 - 2 * is_negative));
          for (std::size_t k = 0; k < spec.b_size; k += Arch::lanes) {
            const i16<Arch> b =
                element_noise<Arch>(noise_kind::sign, key, first_counter(factor::b, term), k);
            store<Arch>(row + k, load<Arch>(row + k) +
                                     Arch::to_memory_order(Arch::widen(weighted_noise * b)));
          }
        }
      }
    }
  }
};

}  // namespace egg::detail::inline EGG_TARGET
