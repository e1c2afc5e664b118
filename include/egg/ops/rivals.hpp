// The sampled softmax that scores the draws of node perturbation. See reference/rivals.hpp.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/formulas.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/reference/loss.hpp"
#include "egg/reference/nodes.hpp"
#include "egg/reference/rivals.hpp"

namespace egg::detail::inline EGG_TARGET {

/// From all of a member's clean logits: its record of rivals. It also adds to the member's loss.
struct rivals_op {
  static constexpr const char* name = "rivals";

  token_rows out;      ///< `rival_record_size` ids for each member
  activations logits;  ///< int16
  token_rows targets;
  std::size_t classes;
  node_noise noise{};

  static void operands(auto& op, auto&& visit) {
    visit(op.out, op.logits, op.targets, op.classes, op.noise, member_losses{1},
          scratch_bytes{2 * round_up(op.classes, softmax_run) + 8});
  }

  /// Writes one member's record. `before(c)` sums the terms of the classes below c, and `find`
  /// gives the class in whose term a point of that running sum lies.
  EGG_INLINE static void record(strided<std::uint32_t> records, std::size_t member,
                                std::uint32_t random, std::uint32_t target, std::uint64_t total,
                                std::uint64_t term, std::uint64_t before, auto find) {
    const std::uint64_t others = total - term;
    for (std::size_t k = 0; k < rival_count; ++k) {
      records.row(k)[member] =
          others == 0 ? target : find(reference::rival_point(k, random, others, before, term));
    }
    records.row(rival_count)[member] = target;
    records.row(sampled_classes)[member] = reference::rival_share(random, others, total);
  }

  /// Each row is a member.
  template <class Arch>
  EGG_KERNEL static void run(strided<std::uint32_t> records, const word_rows& x,
                             strided<const std::uint32_t> ids, std::size_t count,
                             const node_noise& dice, loss_sums into, void* /*scratch*/) {
    for (std::size_t m = 0; m < x.rows(); ++m) {
      const auto logit = [&](std::size_t c) EGG_INLINE_LAMBDA -> int { return x(m, c); };
      int top = INT16_MIN;
      for (std::size_t c = 0; c < count; ++c) top = max(top, logit(c));
      const auto term = [&](std::size_t c)
                            EGG_INLINE_LAMBDA { return reference::softmax_term(top - logit(c)); };
      const std::uint32_t target = ids.data[m];
      std::uint64_t total = 0;
      std::uint64_t before = 0;
      for (std::size_t c = 0; c < count; ++c) {
        if (c == target) before = total;
        total += term(c);
      }
      into.losses[m] += loss_from_terms(total, top - logit(target));
      record(records, m, noise_word(dice.key(0), static_cast<std::uint32_t>(dice.first_member + m)),
             target, total, term(target), before, [&](std::uint64_t point) EGG_INLINE_LAMBDA {
               std::uint32_t c = 0;
               for (; point >= term(c); ++c) point -= term(c);
               return c;
             });
    }
  }

  /// The scratch holds each lane's running sums, which start again with each `softmax_run`. A rival
  /// is then a walk over the runs and a binary search within one.
  template <class Arch>
  EGG_KERNEL static void run_lanes(strided<std::uint32_t> records, lane_values x,
                                   strided<const std::uint32_t> ids, std::size_t count,
                                   const node_noise& dice, loss_sums into, void* scratch) {
    constexpr std::size_t lanes = Arch::lanes;
    constexpr std::size_t run_size = softmax_run * lanes;
    auto* const running = static_cast<std::uint32_t*>(scratch);
    const std::size_t runs = ceil_div(count, softmax_run);
    const noise_key key = dice.key(0);
    for (std::size_t sign = 0; sign < pair_signs; ++sign) {
      const std::int16_t* plane = x.data + plane_offset<Arch>(sign, x.features);
      std::int16_t tops[lanes];
      store<Arch>(tops, sum_runs<Arch>(plane, count, running));
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        const std::size_t member = 2 * lane + sign;
        const std::uint32_t* const own = running + lane % 2 * (lanes / 2) + lane / 2;
        const auto run_total = [&](std::size_t run)
                                   EGG_INLINE_LAMBDA { return own[(run + 1) * run_size - lanes]; };
        const std::uint32_t target = ids.data[member];
        const int distance = tops[lane] - plane[target * lanes + lane];
        const std::uint64_t term = reference::softmax_term(distance);
        std::uint64_t total = 0;
        std::uint64_t before = own[target * lanes] - term;
        for (std::size_t run = 0; run < runs; ++run) {
          total += run_total(run);
          before += run < target / softmax_run ? run_total(run) : 0;
        }
        into.losses[member] += loss_from_terms(total, distance);
        record(records, member,
               noise_word(key, static_cast<std::uint32_t>(dice.first_member + member)), target,
               total, term, before, [&](std::uint64_t point) EGG_INLINE_LAMBDA {
                 std::size_t c = 0;
                 std::uint64_t passed = 0;
                 std::uint64_t sum = 0;
                 for (std::size_t run = 0; run + 1 < runs; ++run) {
                   sum += run_total(run);
                   const std::uint64_t is_past = sum <= point ? UINT64_MAX : 0;
                   c += softmax_run & is_past;
                   passed += run_total(run) & is_past;
                 }
                 const auto rest = static_cast<std::uint32_t>(point - passed);
                 for_each_row<6>([&](std::size_t i) EGG_INLINE_LAMBDA {
                   const std::size_t jump = softmax_run / 2 >> i;
                   c += jump * static_cast<std::size_t>(own[(c + jump - 1) * lanes] <= rest);
                 });
                 return static_cast<std::uint32_t>(c);
               });
      }
    }
  }

  static void self_test(auto& t) {
    const std::size_t count = t.broad - 3;
    t.run(rivals_op{t.records(rival_record_size), t.wide_input(), t.tokens(5), 5, {1, 2}});
    t.run(rivals_op{
        t.records(rival_record_size), t.wide_input(), t.tokens(count), count, {3, 4, 0, 70}});
  }

 private:
  /// Fills whole runs, and returns each lane's largest logit.
  template <class Arch>
  EGG_INLINE static i16<Arch> sum_runs(const std::int16_t* plane, std::size_t count,
                                       std::uint32_t* running) {
    constexpr std::size_t lanes = Arch::lanes;
    const i16<Arch> top = largest_logits<Arch>(plane, count);
    for (std::size_t first = 0; first < count; first += softmax_run) {
      softmax_sums<Arch> sums;
      const auto keep = [&](std::size_t c) EGG_INLINE_LAMBDA {
        sums.even.store_unaligned(running + c * lanes);
        sums.odd.store_unaligned(running + c * lanes + lanes / 2);
      };
      std::size_t c = first;
      for (; c < min(first + softmax_run, count); ++c) {
        sums.add(top - load<Arch>(plane + c * lanes));
        keep(c);
      }
      for (; c < first + softmax_run; ++c) keep(c);
    }
    return top;
  }
};

/// The gains of some draws of a block's members, at one position.
struct rival_task {
  const_rows head;               ///< the weights
  std::uint32_t divisor;         ///< of the head's sums, which makes them sixteenths of a bit
  const std::uint32_t* records;  ///< `rival_record_size` × members
  const_rows clean;              ///< the head's inputs, a row for each member
  const std::int8_t* perturbed;  ///< the same, with the same stride, for each draw
  std::size_t draws;
  std::int32_t* gains;  ///< draws × members
};

struct rival_gains_op {
  static constexpr const char* name = "rival gains";

  template <class Arch>
  EGG_KERNEL static void run(const rival_task& given) {
    const rival_task task = given;
    const std::size_t members = task.clean.rows();
    const auto limit = static_cast<std::int32_t>(largest_rival_rise * q4_one * task.divisor);
    const auto factor = static_cast<std::int32_t>(q16_one / task.divisor);
    for (std::size_t first = 0; first < members; first += batch) {
      const std::size_t count = min(batch, members - first);
      for (std::size_t draw = 0; draw < task.draws; draw += batch) {
        const std::size_t draws = min(batch, task.draws - draw);
        std::int32_t sums[batch][batch * rival_count];
        for (std::size_t m = 0; m < count; ++m) {
          rival_sums<Arch>(task, first + m, draw, draws,
                           {&sums[0][m * rival_count], batch * rival_count});
        }
        for (std::size_t i = 0; i < draws; ++i) {
          std::int32_t* const terms = sums[i];
          for (std::size_t k = 0; k < count * rival_count; ++k) {
            terms[k] = reference::rival_term(reference::rival_rise(terms[k], limit, factor));
          }
          std::int32_t* __restrict const gains = task.gains + (draw + i) * members + first;
          const std::uint32_t* const shares = task.records + sampled_classes * members + first;
          for (std::size_t m = 0; m < count; ++m) {
            const std::int32_t* own = terms + m * rival_count;
            gains[m] = reference::rival_gain(own[0] + own[1] + own[2] + own[3], shares[m]);
          }
        }
      }
    }
  }

  static void self_test(auto& t) {
    static constexpr std::uint32_t records[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 4096, 700};
    t.template call<rival_gains_op>(
        rival_task{t.input(), 1000, records, t.input(2), t.input(6).data(), 3, t.sums().data()});
  }

 private:
  static constexpr std::size_t batch = 16;

  /// A row of `sums` for each of some draws: (perturbed − clean) · (each rival's row − the
  /// target's).
  template <class Arch>
  EGG_INLINE static void rival_sums(const rival_task& task, std::size_t member,
                                    std::size_t first_draw, std::size_t draws,
                                    strided<std::int32_t> sums) {
    const std::size_t members = task.clean.rows();
    const std::size_t width = task.head.cols();
    const std::int8_t* const clean = task.clean.row(member);
    const strided<const std::int8_t> perturbed{
        task.perturbed + (first_draw * members + member) * task.clean.stride(),
        members * task.clean.stride()};
    const auto row = [&](std::size_t j) EGG_INLINE_LAMBDA {
      return task.head.row(task.records[j * members + member]);
    };
    if constexpr (is_scalar<Arch>) {
      for (std::size_t at = 0; at < draws * rival_count; ++at) {
        std::int32_t sum = 0;
        for (std::size_t k = 0; k < width; ++k) {
          sum += (perturbed.row(at / rival_count)[k] - clean[k]) *
                 (row(at % rival_count)[k] - row(rival_count)[k]);
        }
        sums.row(at / rival_count)[at % rival_count] = sum;
      }
    } else {
      // The rows' differences stay in registers for all the draws, 32 features at a time.
      constexpr std::size_t parts = 32 / Arch::lanes;
      const auto add_features = [&](std::size_t first, auto load_part) EGG_INLINE_LAMBDA {
        i16<Arch> before[parts];
        i16<Arch> differences[parts][rival_count];
        for_each_row<parts>([&](std::size_t i) EGG_INLINE_LAMBDA {
          before[i] = load_part(clean, i);
          for_each_row<rival_count>([&](std::size_t j) EGG_INLINE_LAMBDA {
            differences[i][j] = load_part(row(j), i) - load_part(row(rival_count), i);
          });
        });
        for (std::size_t draw = 0; draw < draws; ++draw) {
          i32<Arch> totals[rival_count];
          for_each_row<parts>([&](std::size_t i) EGG_INLINE_LAMBDA {
            const i16<Arch> change = load_part(perturbed.row(draw), i) - before[i];
            for_each_row<rival_count>([&](std::size_t j) EGG_INLINE_LAMBDA {
              totals[j] = i == 0 ? Arch::dot_pairs(change, differences[i][j])
                                 : Arch::add_dot_pairs(totals[j], change, differences[i][j]);
            });
          });
          store_four_sums<Arch>(sums.row(draw), totals, first > 0);
        }
      };
      std::size_t k = 0;
      for (; k + 32 <= width; k += 32) {
        add_features(k, [k](const std::int8_t* values, std::size_t i)
                            EGG_INLINE_LAMBDA { return load<Arch>(values + k + i * Arch::lanes); });
      }
      if (k == width) return;
      add_features(k, [=](const std::int8_t* values, std::size_t i) EGG_INLINE_LAMBDA {
        const std::size_t at = k + i * Arch::lanes;
        return at < width ? load_first<Arch>(values + at, width - at) : splat<Arch>(0);
      });
    }
  }
};

/// The credits of the head's outputs for each member's sampled classes, from draws on those logits
/// alone. Both arrays have a row of members for each class. Every instruction set compiles the same
/// loops.
struct logit_credit_op {
  static constexpr const char* name = "logit credit";

  template <class Arch>
  EGG_KERNEL static void run(const std::uint32_t* records, std::size_t members,
                             std::int16_t* __restrict credits) {
    const std::uint32_t* const shares = records + sampled_classes * members;
    for (std::size_t m = 0; m < members; ++m) {
      const std::uint32_t word = shares[m];
      std::int32_t sums[sampled_classes] = {};
      for_each_row<reference::logit_draws>([&](std::size_t draw) EGG_INLINE_LAMBDA {
        const std::int32_t gain = reference::logit_gain(word, draw);
        for_each_row<sampled_classes>([&](std::size_t j) EGG_INLINE_LAMBDA {
          sums[j] += gain * reference::logit_sign(word, draw, j);
        });
      });
      for_each_row<sampled_classes>([&](std::size_t j) EGG_INLINE_LAMBDA {
        credits[j * members + m] =
            static_cast<std::int16_t>(sums[j] / reference::logit_credit_divisor);
      });
    }
  }

  static void self_test(auto& t) {
    static constexpr std::uint32_t records[] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x151000, 0xa0123};
    t.template call<logit_credit_op>(records, std::size_t{2}, t.words().data());
  }
};

}  // namespace egg::detail::inline EGG_TARGET
