// Adds each member's cross-entropy at every position of a run to its loss. The logits stay in
// registers, and the softmax is taken there.
#pragma once

#include "egg/reference/loss.hpp"
#include "gpu/kernels/fused/pair.hpp"
#include "gpu/kernels/fused/ring.hpp"

namespace egg::detail::gpu {

#ifdef EGG_HAS_MMA
template <atom_kind Atom, u32 Width>
class head_thread {
 public:
  EGG_MEMBER explicit head_thread(const logits_task& task)
      : task_(task),
        own_(task.run, task.share),
        ring_(task.run.panels, class_count, own_.rounds()),
        noise_(noise_room<kernel>(task.run), task.weights) {}

  EGG_MEMBER void run() {
    gains::fill(task_.run.gain, own_.member);
    noise_.make(task_.run.first_pair + own_.member / 2);
    if (thread_index() < 16) {
      first_terms()[thread_index()] = reference::softmax_term(static_cast<int>(thread_index()));
    }
    barrier();
    std::int64_t loss = 0;
    EGG_KEEP_LOOP
    for (u32 t = own_.first + uniform_in_warp(warpgroup()); t < own_.end; t += 2) {
      if (t + 2 < own_.end) stream_at<Width>(task_.run, t + 2, own_.member).request();
      loss += step(stream_at<Width>(task_.run, t, own_.member),
                   load<2>(task_.targets + u64{t} * task_.run.members + own_.member));
    }
    ring_.skip_the_rest();
    if (thread_index() % 4 < 2) atomic_add(task_.losses + own_.member + thread_index() % 2, loss);
  }

 private:
  using kernel = fused_head<Atom, Width>;
  static constexpr u32 class_count = fused_classes / panel_size;
  using matrix_noise = pair_noise<warpgroup_threads, fused_classes, Width>;
  using gains = shared_gains<kernel>;
  static constexpr u32 table_offset = kernel::layout.table_offset();
  static_assert(matrix_noise::bytes == kernel::layout.noise_bytes);

  /// One member's logits in this thread, two to a word.
  using logit_pairs = u32[class_count * unit / 2];

  struct softmax {
    u64 total;
    int distance;  ///< of the target below the largest logit
  };

  /// The softmax terms of distances 0 to 15, each in a bank of its own. 16 more halves a term.
  static EGG_MEMBER u32* first_terms() {
    return reinterpret_cast<u32*>(shared_memory() + table_offset);
  }

  static EGG_MEMBER softmax softmax_of(const logit_pairs& logits, u32 target) {
    u32 tops = logits[0];
    unrolled<class_count * unit / 2>([&](u32 j) { tops = max_halves(tops, logits[j]); });
    for (u32 mask = 1; mask < 4; mask *= 2) {
      tops = max_halves(tops, static_cast<u32>(shuffle_xor(static_cast<int>(tops), mask)));
    }
    const int top = max(dot_halves(tops, 0x0001, 0), dot_halves(tops, 0x0100, 0));

    // The target's place among this thread's logits, if it is there.
    const u32 place = target % panel_size / unit == thread_index() % 4
                          ? target / panel_size * unit + target % unit
                          : UINT32_MAX;
    u32 total = 0;  // of 64 terms, each 2²⁵ at most
    int of_target = 0;
    unrolled<class_count * unit>([&](u32 i) {
      const int distance = dot_halves(logits[i / 2], 0xffU << (8 * (i % 2)), 0, top);
      const auto bits = static_cast<u32>(distance);
      total += first_terms()[bits % 16] >> min(bits / 16, 31U);
      if (i == place) of_target = distance;
    });
    return {(static_cast<u64>(sum_over_pair(static_cast<int>(total >> 16))) << 16) +
                static_cast<u64>(sum_over_pair(static_cast<int>(total & 0xffff))),
            sum_over_pair(of_target)};
  }

  /// Even threads return the first member's loss, and odd ones the second's.
  EGG_MEMBER int step(pair_rows<Width, std::int8_t> x, const packed<2>& targets) {
    pair_fragment normed[Width / panel_size];
    normalize<Width>(normed, x, gains{});
    const projection along = noise_.project(normed);
    logit_pairs logits[2];
    unrolled<class_count>([&](u32 s) {
      pair_sums sums;
      noise_.start_sums(sums, along, s);
      start_matmul(ring_, sums, normed);
      const pair_fragment bias = task_.bias != nullptr
                                     ? rows_of<fused_classes>(task_.bias, own_.member).read(s)
                                     : pair_fragment{};
      finish_matmul<0>(ring_, sums);
      unrolled([&](u32 i) {
        const u32 m = i / 8;
        const u32 j = i % 8;
        logits[m][8 * s + j] = clipped_sum(clipped_sum(divided<Width>(sums, m, j), 0, task_.limit),
                                           widened(bias.members[m], j), task_.limit);
      });
    });
    const softmax first = softmax_of(logits[0], targets.words[0]);
    const softmax second = softmax_of(logits[1], targets.words[1]);
    const softmax own = thread_index() % 2 == 0 ? first : second;
    return loss_from_terms(own.total, own.distance);
  }

  const logits_task& task_;
  position_range own_;
  weight_ring<kernel> ring_;
  matrix_noise noise_;
};
#endif

template <atom_kind Atom, u32 Width>
EGG_DEVICE void run([[maybe_unused]] const fused_head<Atom, Width>& given) {
#ifdef EGG_HAS_MMA
  if constexpr ((compiled_atoms & bit_of(Atom)) != 0) head_thread<Atom, Width>(given.task).run();
#endif
}

}  // namespace egg::detail::gpu
