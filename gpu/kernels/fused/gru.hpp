// x += GRU(norm(x)) at every position of a run, with the state in registers throughout.
#pragma once

#include "gpu/kernels/fused/pair.hpp"
#include "gpu/kernels/fused/ring.hpp"

namespace egg::detail::gpu {

#ifdef EGG_HAS_MMA
/// The clipped outputs of a matmul, raised, two to a word.
struct raised_fragment {
  u32 members[2][unit / 2];
};

/// Where the division is a shift, sums that start this much higher come out raised at no cost.
template <u32 Width>
inline constexpr int raising_term =
    unit_variance(Width).multiplier == q15_one ? int8_limit << unit_variance(Width).shift : 0;

template <u32 Width>
EGG_DEVICE raised_fragment raised(pair_sums& sums) {
  raised_fragment out;
  unrolled([&](u32 i) {
    const u32 pair = divided<Width>(sums, i / 8, i % 8);
    out.members[i / 8][i % 8] = raising_term<Width> != 0
                                    ? min_relu_halves(pair, in_both_halves(2 * int8_limit))
                                    : raised_sum(pair, in_both_halves(int8_limit));
  });
  return out;
}

/// Two words whose halves add up to first + second + bias + `plus`, for values 2j and 2j + 1.
struct gate_terms {
  u32 products;
  u32 bias;
};

/// With its top bit flipped and 0xfe above it, a byte of the bias becomes bias − 384.
EGG_DEVICE gate_terms terms_of(u32 first_raised, u32 second_raised, const packed<4>& bias, u32 j,
                               int plus) {
  return {first_raised + second_raised + in_both_halves(384 - 2 * int8_limit + plus),
          permute_bytes(bias.words[j / 2] ^ 0x80808080U, 0xfe, j % 2 == 0 ? 0x4140 : 0x4342)};
}

/// gate = f + 127, as unsigned bytes, and gated = (gate · h) >> 8.
EGG_DEVICE void open_gate(pair_fragment& gate, pair_fragment& gated,
                          const raised_fragment& of_input, const raised_fragment& of_state,
                          const pair_fragment& bias, const pair_fragment& h) {
  unrolled<2>([&](u32 m) {
    u32 gates[unit / 2];
    unrolled<unit / 2>([&](u32 j) {
      const gate_terms terms =
          terms_of(of_input.members[m][j], of_state.members[m][j], bias.members[m], j, int8_limit);
      gates[j] = raised_sum(terms.products, terms.bias);
    });
    gate.members[m] = narrowed([&](u32 j) { return gates[j]; });
    gated.members[m] = narrowed([&](u32 j) {
      const u32 word = h.members[m].words[j / 2];
      return permute_bytes(static_cast<u32>(dot_halves(gates[j], word & 0x00ff00ffU, j % 2)),
                           static_cast<u32>(dot_halves(gates[j], word & 0xff00ff00U, j % 2)),
                           0x0501);
    });
  });
}

/// h + ((gate · (c − h)) >> 8) is ((256 − gate) · h + gate · c) >> 8: one dot product, which lies
/// between h and c and so needs no clip. Then x = clip(x + h).
EGG_DEVICE void blend(pair_fragment& h, pair_fragment& x, const raised_fragment& of_input,
                      const raised_fragment& of_state, const pair_fragment& bias,
                      const pair_fragment& gate) {
  unrolled<2>([&](u32 m) {
    u32 next[unit / 2];
    unrolled<unit / 2>([&](u32 j) {
      const gate_terms terms =
          terms_of(of_input.members[m][j], of_state.members[m][j], bias.members[m], j, 0);
      const u32 h_and_c =
          permute_bytes(h.members[m].words[j / 2], clipped_sum(terms.products, terms.bias),
                        j % 2 == 0 ? 0x6140 : 0x6342);
      const auto mixed = [&](u32 k) {
        // 65,535 · gate + 256 has 256 − gate in its low half, and the gate in its high one.
        const u32 weights =
            dot_unsigned_halves(0xffffU << (16 * k), gate.members[m].words[j / 2], j % 2, 256);
        return static_cast<u32>(dot_halves(weights, h_and_c, k));
      };
      next[j] = permute_bytes(mixed(0), mixed(1), 0xd591);
    });
    h.members[m] = narrowed([&](u32 j) { return next[j]; });
    x.members[m] = narrowed([&](u32 j) { return clipped_sum(widened(x.members[m], j), next[j]); });
  });
}

template <atom_kind Atom, u32 Width>
class gru_thread {
 public:
  EGG_MEMBER explicit gru_thread(const gru_task& task)
      : task_(task),
        member_(group_index() * tile_size + thread_index() / 4 * 2),
        ring_(task.run.panels, 4 * count, task.run.positions) {}

  EGG_MEMBER void run() {
    unrolled<4>([&](u32 i) { noise(i).make(task_.run.first_pair + member_ / 2); });
    const auto state = rows_of<Width>(task_.state, member_);
    unrolled<count>([&](u32 s) { h_[s] = state.read(s); });
    barrier();
    EGG_KEEP_LOOP
    for (u32 t = 0; t < task_.run.positions; ++t) {
      if (t + 1 < task_.run.positions) stream_at<Width>(task_.run, t + 1, member_).request();
      const packed<2> tokens = task_.tokens != nullptr
                                   ? load<2>(task_.tokens + u64{t} * task_.run.members + member_)
                                   : packed<2>{{1, 1}};
      step(stream_at<Width>(task_.run, t, member_), tokens);
    }
    unrolled<count>([&](u32 s) { state.write(s, h_[s]); });
  }

 private:
  using kernel = fused_gru<Atom, Width>;
  static constexpr u32 count = Width / panel_size;
  using parked = shared_fragments<kernel, group_threads>;
  static constexpr bool parks_gate = kernel::layout.fragment_bytes > 0;
  /// With `mma`, to start a matmul early would only cost registers.
  static constexpr bool overlaps = Atom == atom_kind::wgmma;
  using matrix_noise = pair_noise<group_threads, Width, Width>;
  static_assert(4 * matrix_noise::bytes == kernel::layout.noise_bytes);

  [[nodiscard]] EGG_MEMBER matrix_noise noise(u32 matrix) const {
    return {noise_room<kernel>(task_.run) + matrix * matrix_noise::bytes, task_.matrices[matrix]};
  }

  EGG_MEMBER void reset_where_zero(const packed<2>& tokens) {
    unrolled<2>([&](u32 m) {
      if (tokens.words[m] == 0) unrolled<count>([&](u32 s) { h_[s].members[m] = {}; });
    });
  }

  /// A fragment of the gate is in shared memory, or else in `held`.
  static EGG_MEMBER void keep_gate(u32 fragment, const pair_fragment& held) {
    if (parks_gate) parked::write(fragment, held);
  }
  static EGG_MEMBER pair_fragment kept_gate(u32 fragment, const pair_fragment& held) {
    return parks_gate ? parked::read(fragment) : held;
  }

  /// The forget gate's fragments, and then the candidate's. Each is a matmul of the input and one
  /// of the state, and the tensor cores run each matmul while the one before it is being finished.
  EGG_MEMBER void step(pair_rows<Width, std::int8_t> x, const packed<2>& tokens) {
    pair_fragment normed[count];
    pair_fragment gate[count];
    pair_fragment gated[count];
    normalize<Width>(normed, x, rows_of<Width>(task_.run.gain, member_));
    reset_where_zero(tokens);
    const projection along_input[] = {noise(0).project(normed), noise(2).project(normed)};
    pair_sums of_input;
    const auto start_input = [&](u32 index) {
      noise(index / count * 2)
          .start_sums(of_input, along_input[index / count], index % count, raising_term<Width>);
      start_matmul(ring_, of_input, normed);
    };
    start_input(0);

    unrolled<2>([&](u32 half) {
      const pair_fragment(&state)[count] = half == 0 ? h_ : gated;
      const projection along_state = noise(2 * half + 1).project(state);
      const auto biases =
          rows_of<Width>(half == 0 ? task_.forget_bias : task_.candidate_bias, member_);
      unrolled<count>([&](u32 s) {
        pair_sums of_state;
        noise(2 * half + 1).start_sums(of_state, along_state, s, raising_term<Width>);
        start_matmul(ring_, of_state, state);
        const pair_fragment bias = biases.read(s);
        pair_fragment residual = half == 1 ? x.read(s) : pair_fragment{};
        finish_matmul<1>(ring_, of_input);
        const raised_fragment input_part = raised<Width>(of_input);
        const u32 next = half * count + s + 1;
        if (overlaps && next < 2 * count) {
          start_input(next);
          finish_matmul<1>(ring_, of_state);
        } else {
          finish_matmul<0>(ring_, of_state);
        }
        if (half == 0) {
          open_gate(gate[s], gated[s], input_part, raised<Width>(of_state), bias, h_[s]);
          keep_gate(s, gate[s]);
        } else {
          blend(h_[s], residual, input_part, raised<Width>(of_state), bias, kept_gate(s, gate[s]));
          x.write(s, residual);
        }
        if (!overlaps && next < 2 * count) start_input(next);
      });
    });
  }

  const gru_task& task_;
  u32 member_;
  weight_ring<kernel> ring_;
  pair_fragment h_[count];
};
#endif

template <atom_kind Atom, u32 Width>
EGG_DEVICE void run([[maybe_unused]] const fused_gru<Atom, Width>& given) {
#ifdef EGG_HAS_MMA
  if constexpr ((compiled_atoms & bit_of(Atom)) != 0) gru_thread<Atom, Width>(given.task).run();
#endif
}

}  // namespace egg::detail::gpu
