// The block kernels around the products. With a member to a lane, each is a vertical loop.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/tables.hpp"
#include "egg/core/tasks.hpp"
#include "egg/ops/noise.hpp"
#include "egg/ops/rules.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Where a member's first feature is. Each further one is `lanes` on.
template <class Arch>
EGG_INLINE std::size_t member_offset(std::size_t member, std::size_t features) {
  return plane_offset<Arch>(member % 2, features) + member / 2;
}

template <class Arch>
void write_block(std::int16_t* block, std::size_t features, strided<const std::int8_t> rows,
                 std::size_t members) {
  for (std::size_t member = 0; member < members; ++member) {
    std::int16_t* lane = block + member_offset<Arch>(member, features);
    const std::int8_t* row = rows.row(member);
    for (std::size_t k = 0; k < features; k += feature_unit) {
      for_each_row<feature_unit>(
          [&](std::size_t i) EGG_INLINE_LAMBDA { lane[(k + i) * Arch::lanes] = row[k + i]; });
    }
  }
}

template <class Arch, class T>
void read_block(const std::int16_t* block, std::size_t features, strided<T> rows,
                std::size_t members) {
  for (std::size_t member = 0; member < members; ++member) {
    const std::int16_t* lane = block + member_offset<Arch>(member, features);
    T* row = rows.row(member);
    for (std::size_t k = 0; k < features; k += feature_unit) {
      for_each_row<feature_unit>([&](std::size_t i) EGG_INLINE_LAMBDA {
        row[k + i] = static_cast<T>(lane[(k + i) * Arch::lanes]);
      });
    }
  }
}

/// Sets `out` to `value(k)` perturbed for the members on `side`, where `a(r, k)` is factor aᵣ.
template <class Arch, class Value, class FactorA>
EGG_INLINE void perturb_plane(std::int16_t* out, const block_weights& weights, std::size_t sign,
                              Value value, FactorA a) {
  const noise_spec spec = weights.spec;
  const std::size_t features = weights.cols;
  if (weights.noise == nullptr) {
    for (std::size_t k = 0; k < features; ++k) {
      store<Arch>(out + k * Arch::lanes, clip_lanes<Arch>(value(k)));
    }
    return;
  }
  const noise_planes<Arch> noise(weights);
  const std::int32_t multiplier = sign == 0 ? spec.multiplier : -spec.multiplier;
  const auto product = [&](std::size_t r, std::size_t k)
                           EGG_INLINE_LAMBDA { return a(r, k) * noise.b(r, k); };
  // One term of ±1 noise times at most 1,024 needs no 32-bit lanes.
  if (spec.kind == noise_kind::sign && spec.rank == 1 && spec.shift == 0) {
    for (std::size_t k = 0; k < features; ++k) {
      store<Arch>(out + k * Arch::lanes,
                  clip_lanes<Arch>(value(k) + product(0, k) * splat<Arch>(multiplier)));
    }
    return;
  }
  for (std::size_t k = 0; k < features; ++k) {
    const wide<Arch> products = sum_over_rank<Arch>(
        spec.rank, [&](std::size_t r) EGG_INLINE_LAMBDA { return product(r, k); });
    store<Arch>(out + k * Arch::lanes,
                perturbed_lanes<Arch>(value(k), products, multiplier, spec.shift));
  }
}

template <class Arch>
EGG_KERNEL void block_vector(std::int16_t* out, const block_weights& vector) {
  const std::int8_t* values = vector.values;
  const noise_planes<Arch> noise(vector);
  for (std::size_t sign = 0; sign < pair_signs; ++sign) {
    perturb_plane<Arch>(
        out + plane_offset<Arch>(sign, vector.cols), vector, sign,
        [=](std::size_t k) EGG_INLINE_LAMBDA { return splat<Arch>(values[k]); },
        [=](std::size_t r, std::size_t k)
            EGG_INLINE_LAMBDA { return Arch::narrow(noise.a(r, k)); });
  }
}

/// Fills a plane with the rows of one side's tokens, moving two bytes at a time.
template <class Arch>
EGG_INLINE void gather_rows(std::int16_t* plane, const block_weights& table,
                            const std::uint32_t* tokens) {
  const std::size_t features = table.cols;
  const std::int8_t* values = table.values;
  for (std::size_t k = 0; k < features; k += feature_unit) {
    std::int16_t* features_here = plane + k * Arch::lanes;
    for (std::size_t lane = 0; lane < Arch::lanes; ++lane) {
      const std::int8_t* row = values + tokens[2 * lane] * features + k;
      for_each_row<feature_unit / 2>([&](std::size_t i) EGG_INLINE_LAMBDA {
        __builtin_memcpy(features_here + 2 * i * Arch::lanes + lane, row + 2 * i, 2);
      });
    }
    for_each_row<feature_unit / 2>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const i16<Arch> both = load<Arch>(features_here + 2 * i * Arch::lanes);
      store<Arch>(features_here + 2 * i * Arch::lanes, (both << 8) >> 8);
      store<Arch>(features_here + (2 * i + 1) * Arch::lanes, both >> 8);
    });
  }
}

template <class Arch>
EGG_KERNEL void block_embed(std::int16_t* out, const block_weights& table,
                            const std::uint32_t* tokens) {
  const std::size_t features = table.cols;
  const std::size_t rank = table.noise != nullptr ? table.spec.rank : 0;
  const noise_planes<Arch> noise(table);
  std::int16_t a[max_rank * Arch::lanes];
  // In training both members of a pair read the same token, and one gather serves both planes.
  bool shared = true;
  for (std::size_t lane = 0; lane < Arch::lanes; ++lane) {
    shared &= tokens[2 * lane] == tokens[2 * lane + 1];
  }
  for (std::size_t sign = 0; sign < pair_signs; ++sign) {
    std::int16_t* rows = out + plane_offset<Arch>(shared ? 1 : sign, features);
    if (sign == 0 || !shared) {
      gather_rows<Arch>(rows, table, tokens + sign);
      for (std::size_t i = 0; i < rank * Arch::lanes; ++i) {
        const std::size_t lane = i % Arch::lanes;
        a[i] = noise.a(i / Arch::lanes, tokens[2 * lane + sign], lane);
      }
    }
    perturb_plane<Arch>(
        out + plane_offset<Arch>(sign, features), table, sign,
        [=](std::size_t k) EGG_INLINE_LAMBDA { return load<Arch>(rows + k * Arch::lanes); },
        [&](std::size_t r, std::size_t /*k*/)
            EGG_INLINE_LAMBDA { return load<Arch>(a + r * Arch::lanes); });
  }
}

/// `reciprocal_mean` for every member. Where the totals fit 15 bits, long division in all lanes at
/// once is faster than a divide instruction for each.
template <class Arch>
EGG_INLINE void reciprocal_means(const wide<Arch> (&totals)[pair_signs], std::size_t features,
                                 i16<Arch> (&out)[pair_signs]) {
  for (std::size_t sign = 0; sign < pair_signs; ++sign) {
    if (features * 128 > INT16_MAX) {
      std::int32_t lane_totals[Arch::lanes];
      std::int16_t reciprocals[Arch::lanes];
      store<Arch>(lane_totals, Arch::to_memory_order(totals[sign]));
      for (std::size_t i = 0; i < Arch::lanes; ++i) {
        reciprocals[i] = reciprocal_mean(static_cast<std::uint32_t>(lane_totals[i]), features);
      }
      out[sign] = load<Arch>(reciprocals);
      continue;
    }
    // A total no larger than the features gives fifteen ones, which is the rule's 32,767.
    u16<Arch> remainder(static_cast<std::uint16_t>(features));
    const u16<Arch> total =
        xsimd::max(reinterpret_lanes<u16<Arch>>(Arch::narrow(totals[sign])), remainder);
    i16<Arch> zeros = splat<Arch>(0);  // minus the quotient's complement
    for_each_row<15>([&](std::size_t /*bit*/) EGG_INLINE_LAMBDA {
      const u16<Arch> reduced = remainder + (remainder - total);
      remainder = xsimd::min(remainder + remainder, reduced);
      zeros += zeros + (reinterpret_lanes<i16<Arch>>(reduced) >> 15);
    });
    out[sign] = splat<Arch>(INT16_MAX) + zeros;
  }
}

template <class Arch>
EGG_KERNEL void block_normalize(std::int16_t* out, const std::int16_t* in, const std::int16_t* gain,
                                std::size_t features) {
  wide<Arch> totals[pair_signs];
  widening_sums<Arch, magnitude_run>(
      totals, features, [=](std::size_t sign, std::size_t k) EGG_INLINE_LAMBDA {
        return xsimd::abs(load<Arch>(in + plane_offset<Arch>(sign, features, k)));
      });
  i16<Arch> reciprocals[pair_signs];
  reciprocal_means<Arch>(totals, features, reciprocals);
  for (std::size_t sign = 0; sign < pair_signs; ++sign) {
    const i16<Arch> reciprocal = reciprocals[sign];
#pragma GCC unroll 4
    for (std::size_t k = 0; k < features; ++k) {
      const std::size_t at = plane_offset<Arch>(sign, features, k);
      store<Arch>(out + at,
                  normalized_lanes<Arch>(load<Arch>(in + at), load<Arch>(gain + at), reciprocal));
    }
  }
}

template <class Arch>
EGG_KERNEL void block_add(std::int16_t* out, const std::int16_t* in, std::size_t features) {
  for (std::size_t at = 0; at < plane_offset<Arch>(pair_signs, features); at += Arch::lanes) {
    store<Arch>(out + at, clip_lanes<Arch>(load<Arch>(out + at) + load<Arch>(in + at)));
  }
}

/// reference::rescale_to_peak on each run of `size` features.
template <class Arch>
EGG_KERNEL void block_rescale(std::int16_t* values, std::size_t features, std::size_t size,
                              int peak) {
  constexpr std::size_t lanes = Arch::lanes;
  for (std::size_t first = 0; first < pair_signs * features; first += size) {
    std::int16_t* const run = values + first * lanes;
    u16<Arch> largest(std::uint16_t{0});
    for (std::size_t k = 0; k < size; ++k) {
      largest = xsimd::max(largest, magnitude_lanes<Arch>(load<Arch>(run + k * lanes)));
    }
    std::int32_t each[lanes];
    store<Arch>(each, Arch::zip(reinterpret_lanes<i16<Arch>>(largest), splat<Arch>(0)));
    for (std::int32_t& value : each) value = peak_factor(value, peak);
    const wide<Arch> factors = load<Arch>(each);
    for (std::size_t k = 0; k < size; ++k) {
      store<Arch>(run + k * lanes,
                  from_q23_lanes<Arch>(Arch::widen(load<Arch>(run + k * lanes)) * factors));
    }
  }
}

/// Zeroes the state of each member whose token is zero.
template <class Arch>
EGG_KERNEL void block_reset(std::int16_t* state, const std::uint32_t* tokens,
                            std::size_t features) {
  std::uint32_t least = UINT32_MAX;
  for (std::size_t member = 0; member < pair_signs * Arch::lanes; ++member) {
    least = min(least, tokens[member]);
  }
  for (std::size_t member = 0; least == 0 && member < pair_signs * Arch::lanes; ++member) {
    std::int16_t* lane = state + member_offset<Arch>(member, features);
    for (std::size_t k = 0; tokens[member] == 0 && k < features; ++k) lane[k * Arch::lanes] = 0;
  }
}

template <class Arch>
EGG_KERNEL void block_gate(std::int16_t* out, const std::int16_t* forget, const std::int16_t* state,
                           std::size_t features) {
  const std::size_t size = plane_offset<Arch>(pair_signs, features);
#pragma GCC unroll 4
  for (std::size_t at = 0; at < size; at += Arch::lanes) {
    store<Arch>(out + at, gated_lanes<Arch>(load<Arch>(forget + at), load<Arch>(state + at)));
  }
}

template <class Arch>
EGG_KERNEL void block_blend(std::int16_t* state, std::int16_t* residual, const std::int16_t* forget,
                            const std::int16_t* candidate, std::size_t features) {
  const std::size_t size = plane_offset<Arch>(pair_signs, features);
#pragma GCC unroll 2
  for (std::size_t at = 0; at < size; at += Arch::lanes) {
    const i16<Arch> next = blended_lanes<Arch>(load<Arch>(forget + at), load<Arch>(candidate + at),
                                               load<Arch>(state + at));
    store<Arch>(state + at, next);
    store<Arch>(residual + at, clip_lanes<Arch>(load<Arch>(residual + at) + next));
  }
}

/// reference::sum_terms for each member.
template <class Arch>
EGG_KERNEL void block_softmax_terms(const std::int16_t* logits, std::size_t features,
                                    const class_range& range, const std::uint32_t* targets,
                                    slice_terms* sums_of) {
  const std::size_t classes = range.count;
  const std::size_t first_class = range.first;
  constexpr std::size_t lanes = Arch::lanes;
  for (std::size_t sign = 0; sign < pair_signs; ++sign) {
    const std::int16_t* plane = logits + plane_offset<Arch>(sign, features);
    i16<Arch> top = load<Arch>(plane);
    for (std::size_t c = 0; c < classes % 4; ++c)
      top = xsimd::max(top, load<Arch>(plane + c * lanes));
    for (std::size_t c = classes % 4; c < classes; c += 4) {
      const std::int16_t* at = plane + c * lanes;
      top = xsimd::max(
          top, xsimd::max(xsimd::max(load<Arch>(at), load<Arch>(at + lanes)),
                          xsimd::max(load<Arch>(at + 2 * lanes), load<Arch>(at + 3 * lanes))));
    }

    std::uint64_t totals[lanes] = {};  // the even lanes', then the odd lanes'
    for (std::size_t first = 0; first < classes; first += softmax_run) {
      const std::size_t end = min(first + softmax_run, classes);
      softmax_sums<Arch> sums;
      for (std::size_t c = first; c < end; ++c) sums.add(top - load<Arch>(plane + c * lanes));
      std::uint32_t partial[lanes];
      sums.even.store_unaligned(partial);
      sums.odd.store_unaligned(partial + lanes / 2);
      for (std::size_t i = 0; i < lanes; ++i) totals[i] += partial[i];
    }

    std::int16_t tops[lanes];
    store<Arch>(tops, top);
#pragma GCC unroll 2
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const std::size_t member = 2 * lane + sign;
      const std::size_t target = min(targets[member] - first_class, classes - 1);
      sums_of[member] = {totals[lane % 2 * (lanes / 2) + lane / 2], tops[lane],
                         plane[target * lanes + lane]};
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET
