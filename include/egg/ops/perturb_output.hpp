// A draw of node perturbation, and the credits that draws give. See reference/nodes.hpp.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/formulas.hpp"
#include "egg/arch/noise_lanes.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/reference/gemm.hpp"
#include "egg/reference/nodes.hpp"

namespace egg::detail::inline EGG_TARGET {

/// function(clip(in ± sigma)) for int8 values, and a saturating in ± sigma for int16 ones.
struct perturb_output_op {
  static constexpr const char* name = "perturb-output";

  activations out;
  activations in;
  activation function = activation::clip;
  int sigma = 0;
  node_noise noise{};

  static void operands(auto& op, auto&& visit) {
    visit(op.out, op.in, op.function, op.sigma, op.noise);
  }

  /// Each row is a member.
  template <class Arch>
  EGG_KERNEL static void run(const any_rows& y, const any_rows& x, activation then, int size,
                             const node_noise& signs) {
    for (std::size_t at = 0; at < x.rows * x.cols; ++at) {
      const int term = size * reference::node_sign(signs, at / x.cols, at % x.cols);
      if (x.is_wide) {
        static_cast<std::int16_t*>(y.data)[at] =
            saturate16(static_cast<const std::int16_t*>(x.data)[at] + term);
      } else {
        static_cast<std::int8_t*>(y.data)[at] =
            reference::activated(static_cast<const std::int8_t*>(x.data)[at] + term, then);
      }
    }
  }

  template <class Arch>
  EGG_KERNEL static void run_lanes(lane_values y, lane_values x, activation then, int size,
                                   const node_noise& signs) {
    const i16<Arch> lowest = splat<Arch>(x.is_wide ? INT16_MIN : activation_floor(then));
    const i16<Arch> highest = splat<Arch>(x.is_wide ? INT16_MAX : int8_limit);
    // The members of a plane's even lanes are four apart, and those of its odd lanes two further
    // on.
    const u32<Arch> members = u32<Arch>(static_cast<std::uint32_t>(signs.first_member)) +
                              (u32<Arch>::load_unaligned(lane_counter_offsets.at) << 2);
    u32<Arch> spread[4];
    for_each_row<4>([&](std::size_t i) EGG_INLINE_LAMBDA {
      spread[i] = spread_counter(members + u32<Arch>(static_cast<std::uint32_t>(i)));
    });
    const auto spend = [&](std::size_t at, i16<Arch> bits) EGG_INLINE_LAMBDA {
      for_each_row<16>([&](std::size_t i) EGG_INLINE_LAMBDA {
        const i16<Arch> term = splat<Arch>(size) ^ ((bits >> 15) & splat<Arch>(size ^ -size));
        const i16<Arch> sum = Arch::add_saturating(load<Arch>(x.data + at + i * Arch::lanes), term);
        store<Arch>(y.data + at + i * Arch::lanes, xsimd::min(xsimd::max(sum, lowest), highest));
        bits += bits;
      });
    };
    for (std::size_t k = 0; k < x.features; k += 32) {
      const noise_key key = signs.key(k / 32);
      for (std::size_t sign = 0; sign < pair_signs; ++sign) {
        const word_halves<Arch> word =
            halves_of<Arch>(noise_word(u32<Arch>(key.low), u32<Arch>(key.high), spread[sign]),
                            noise_word(u32<Arch>(key.low), u32<Arch>(key.high), spread[sign + 2]));
        spend(plane_offset<Arch>(sign, x.features, k), word.low);
        if (k + 16 < x.features) spend(plane_offset<Arch>(sign, x.features, k + 16), word.high);
      }
    }
    if (then == activation::gelu && !x.is_wide) block_gelu<Arch>(y.data, y.features);
  }

  static void self_test(auto& t) {
    t.run(perturb_output_op{
        t.output(t.broad, buffer_kind::words), t.wide_input(), activation::clip, 64, {1, 2, 3, 4}});
    t.run(perturb_output_op{t.output(t.narrow), t.input(t.narrow), activation::gelu, 1, {5, 6}});
    t.run(
        perturb_output_op{t.output(t.broad), t.input(t.broad), activation::relu, 3, {7, 0, 9, 70}});
  }
};

/// The credits of some members at one position.
struct credit_task {
  node_noise noise;  ///< its draw is not read
  std::size_t draws;
  const std::int32_t* gains;          ///< draws × members
  std::int32_t factor;                ///< Q15, at most one
  matrix_view<std::int16_t> credits;  ///< members × outputs
};

struct node_credit_op {
  static constexpr const char* name = "credit";

  template <class Arch>
  EGG_KERNEL static void run(const credit_task& task) {
    const matrix_view<std::int16_t> credits = task.credits;
    const auto limit = static_cast<std::int32_t>(INT16_MAX / task.draws);
    if constexpr (is_scalar<Arch>) {
      for (std::size_t at = 0; at < credits.rows() * credits.cols(); ++at) {
        const std::size_t member = at / credits.cols();
        int credit = 0;
        for (node_noise each = first_draw(task); each.draw < task.draws; ++each.draw) {
          credit += reference::draw_weight(task.gains[each.draw * credits.rows() + member],
                                           task.factor, limit) *
                    reference::node_sign(each, member, at % credits.cols());
        }
        credits(member, at % credits.cols()) = static_cast<std::int16_t>(credit);
      }
    } else {
      for (std::size_t first = 0; first < credits.rows(); first += batch) {
        credit_batch<Arch>(task, first, min(batch, credits.rows() - first), limit);
      }
    }
  }

  static void self_test(auto& t) {
    t.template call<node_credit_op>(
        credit_task{{1, 2, 0, 3}, 5, t.sums().data(), 1 << 14, t.words()});
  }

 private:
  /// Members whose words are made together.
  static constexpr std::size_t batch = 16;

  EGG_INLINE static node_noise first_draw(const credit_task& task) {
    return {task.noise.stream, task.noise.position, 0, task.noise.first_member};
  }

  /// A credit is the sum of all weights, less twice that of the draws in which its sign is −1.
  template <class Arch>
  EGG_INLINE static void credit_batch(const credit_task& task, std::size_t first, std::size_t count,
                                      std::int32_t limit) {
    const matrix_view<std::int16_t> credits = task.credits;
    const std::size_t draws = task.draws;
    std::int16_t weights[max_draws][batch];
    std::int16_t totals[batch] = {};
    for (std::size_t draw = 0; draw < draws; ++draw) {
      const std::int32_t* gains = task.gains + draw * credits.rows() + first;
      for (std::size_t m = 0; m < count; ++m) {
        weights[draw][m] = reference::draw_weight(gains[m], task.factor, limit);
        totals[m] = static_cast<std::int16_t>(totals[m] + weights[draw][m]);
      }
    }
    const u32<Arch> members =
        u32<Arch>(static_cast<std::uint32_t>(task.noise.first_member + first)) +
        u32<Arch>::load_unaligned(lane_counter_offsets.at);
    for (std::size_t k = 0; k < credits.cols(); k += 32) {
      std::uint32_t words[max_draws][batch];
      for (node_noise each = first_draw(task); each.draw < draws; ++each.draw) {
        const noise_key key = each.key(k / 32);
        for_each_row<batch / u32<Arch>::size>([&](std::size_t i) EGG_INLINE_LAMBDA {
          const auto offset = static_cast<std::uint32_t>(i * u32<Arch>::size);
          noise_word(u32<Arch>(key.low), u32<Arch>(key.high),
                     spread_counter(members + u32<Arch>(offset)))
              .store_unaligned(words[each.draw] + offset);
        });
      }
      for (std::size_t m = 0; m < count; ++m) {
        constexpr std::size_t parts = 32 / Arch::lanes;
        i16<Arch> negatives[parts];
        for_each_row<parts>([&](std::size_t i)
                                EGG_INLINE_LAMBDA { negatives[i] = splat<Arch>(0); });
        for (std::size_t draw = 0; draw < draws; ++draw) {
          for_each_row<parts>([&](std::size_t i) EGG_INLINE_LAMBDA {
            const i16<Arch> bits = half_of_each_lane<Arch>(words[draw][m], i * Arch::lanes) *
                                   load<Arch>(lane_bit_factors.at + i * Arch::lanes % 16);
            negatives[i] += (bits >> 15) & splat<Arch>(weights[draw][m]);
          });
        }
        for_each_row<parts>([&](std::size_t i) EGG_INLINE_LAMBDA {
          const std::size_t col = k + i * Arch::lanes;
          if (col >= credits.cols()) return;
          store_first<Arch>(credits.row(first + m) + col, credits.cols() - col,
                            splat<Arch>(totals[m]) - negatives[i] - negatives[i]);
        });
      }
    }
  }
};

}  // namespace egg::detail::inline EGG_TARGET
