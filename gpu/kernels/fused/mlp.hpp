// x += down · activation(up · norm(x)) at every position of a run. The hidden layer exists only as
// one fragment at a time, which goes from `up`'s sums straight into `down`'s operand.
#pragma once

#include "gpu/kernels/fused/pair.hpp"
#include "gpu/kernels/fused/ring.hpp"

namespace egg::detail::gpu {

#ifdef EGG_HAS_MMA
template <atom_kind Atom, u32 Width>
class mlp_thread {
 public:
  EGG_MEMBER explicit mlp_thread(const mlp_task& task)
      : task_(task),
        own_(task.run, task.share),
        ring_(task.run.panels, 2 * hidden_count, own_.rounds()),
        up_(noise_room<kernel>(task.run), task.up),
        down_(noise_room<kernel>(task.run) + up_noise::bytes, task.down) {}

  EGG_MEMBER void run() {
    gains::fill(task_.run.gain, own_.member);
    up_.make(task_.run.first_pair + own_.member / 2);
    down_.make(task_.run.first_pair + own_.member / 2);
    barrier();
    EGG_KEEP_LOOP
    for (u32 t = own_.first + uniform_in_warp(warpgroup()); t < own_.end; t += 2) {
      if (t + 2 < own_.end) stream_at<Width>(task_.run, t + 2, own_.member).request();
      step(stream_at<Width>(task_.run, t, own_.member));
    }
    ring_.skip_the_rest();
  }

 private:
  using cores = panel_atom<Atom>;
  using kernel = fused_mlp<Atom, Width>;
  static constexpr u32 count = Width / panel_size;
  static constexpr u32 hidden_count = 4 * count;
  using up_noise = pair_noise<warpgroup_threads, 4 * Width, Width>;
  using down_noise = pair_noise<warpgroup_threads, Width, 4 * Width>;
  using gains = shared_gains<kernel>;
  static_assert(up_noise::bytes + down_noise::bytes == kernel::layout.noise_bytes);

  /// Starts out += hidden · stageᵀ: all outputs, over one fragment of terms.
  static EGG_MEMBER void start_down(pair_sums (&out)[count], const pair_fragment& hidden,
                                    typename cores::stage stage) {
    unrolled<count>([&](u32 s) { cores::multiply(out[s], hidden, stage, s); });
    cores::commit();
  }

  EGG_MEMBER void finish_down(pair_sums (&out)[count]) {
    cores::template await<0>();
    unrolled<count>([&](u32 s) { pin_registers(out[s].values); });
    ring_.give_back();
  }

  EGG_MEMBER pair_fragment activate(pair_sums& up, u32 fragment, projection& along_hidden) const {
    pair_fragment hidden;
    unrolled<2>([&](u32 m) {
      hidden.members[m] = activated<Width>(up, m, task_.floor);
      pin_registers(hidden.members[m].words);
    });
    along_hidden.add(hidden, down_.b(fragment));
    return hidden;
  }

  /// Each fragment of the hidden layer is finished while the tensor cores take the one before it
  /// down.
  EGG_MEMBER void step(pair_rows<Width, std::int8_t> x) {
    pair_fragment normed[count];
    normalize<Width>(normed, x, gains{});
    const projection along_input = up_.project(normed);
    projection along_hidden;
    pair_sums up;
    up_.start_sums(up, along_input, 0);
    start_matmul(ring_, up, normed);
    finish_matmul<0>(ring_, up);
    pair_fragment even = activate(up, 0, along_hidden);
    pair_fragment odd;
    up_.start_sums(up, along_input, 1);
    pair_sums out[count] = {};
    unrolled<count>([&](u32 s) { pin_registers(out[s].values); });
    const auto advance = [&](const pair_fragment& before, pair_fragment& hidden, u32 s) {
      const auto down_stage = ring_.take();
      start_matmul(ring_, up, normed);
      start_down(out, before, down_stage);
      cores::template await<1>();
      pin_registers(up.values);
      hidden = activate(up, s, along_hidden);
      up_.start_sums(up, along_input, (s + 1) % hidden_count);
      finish_down(out);
      ring_.give_back();
    };
    // Two fragments at a time, since a copy from one to the other would make every `wgmma` wait.
    EGG_KEEP_LOOP
    for (u32 s = 1; s + 1 < hidden_count; s += 2) {
      advance(even, odd, s);
      advance(odd, even, s + 1);
    }
    advance(even, odd, hidden_count - 1);
    const auto last_stage = ring_.take();
    cores::begin();
    start_down(out, odd, last_stage);
    pair_fragment residual[count];
    unrolled<count>([&](u32 s) { residual[s] = x.read(s); });
    along_hidden = down_.finish_projection(along_hidden);
    finish_down(out);

    unrolled<count>([&](u32 s) {
      down_.with_terms(out[s], along_hidden, s, 0, [](int& sum, int term) { sum += term; });
      unrolled<2>([&](u32 m) {
        const packed<4> before = residual[s].members[m];
        residual[s].members[m] = narrowed([&](u32 j) {
          return clipped_sum(widened(before, j), clipped_sum(divided<4 * Width>(out[s], m, j), 0));
        });
      });
      x.write(s, residual[s]);
    });
  }

  const mlp_task& task_;
  position_range own_;
  weight_ring<kernel> ring_;
  up_noise up_;
  down_noise down_;
};
#endif

template <atom_kind Atom, u32 Width>
EGG_DEVICE void run([[maybe_unused]] const fused_mlp<Atom, Width>& given) {
#ifdef EGG_HAS_MMA
  if constexpr ((compiled_atoms & bit_of(Atom)) != 0) mlp_thread<Atom, Width>(given.task).run();
#endif
}

}  // namespace egg::detail::gpu
