// One thread's part of an antithetic pair: its rows in global memory, their norm, and its noise.
// Four neighbouring threads hold all of a pair's features between them.
#pragma once

#include "gpu/kernels/fused/halves.hpp"
#include "gpu/kernels/noise.hpp"

#ifdef EGG_HAS_MMA
namespace egg::detail::gpu {

EGG_DEVICE u32 warpgroup() { return thread_index() / warpgroup_threads; }
EGG_DEVICE u32 first_feature(u32 fragment) {
  return fragment * panel_size + thread_index() % 4 * unit;
}

EGG_DEVICE int sum_over_pair(int value) {
  value += shuffle_xor(value, 1);
  return value + shuffle_xor(value, 2);
}

/// A thread's fragments of its pair's rows, in an array with `Width` bytes for each member. All
/// threads have the same array, and all arrays the same offset, which saves registers.
template <u32 Width, class Byte>
struct pair_rows {
  Byte* array;
  u32 offset;

  [[nodiscard]] EGG_MEMBER Byte* at(u32 member, u32 fragment) const {
    return array + offset + (member * Width + fragment * panel_size);
  }
  [[nodiscard]] EGG_MEMBER pair_fragment read(u32 fragment) const {
    return {{load(at(0, fragment)), load(at(1, fragment))}};
  }
  EGG_MEMBER void write(u32 fragment, const pair_fragment& values) const {
    unrolled<2>([&](u32 m) { store(at(m, fragment), values.members[m]); });
  }
  /// Asks the L2 cache for them, ahead of their use.
  EGG_MEMBER void request() const {
    unrolled<2 * Width / 128>([&](u32 line) { prefetch(array + offset + 128 * line); });
  }
};

template <u32 Width, class Byte>
EGG_DEVICE pair_rows<Width, Byte> rows_of(Byte* array, u32 member) {
  return {array, member * Width + first_feature(0)};
}

/// The residual stream at one position.
template <u32 Width>
EGG_DEVICE pair_rows<Width, std::int8_t> stream_at(const fused_run& run, u32 position, u32 member) {
  return rows_of<Width>(run.x + u64{position} * run.members * Width, member);
}

/// A row for each member, in shared memory. They lie as `pair_noise` does.
template <class Kernel, u32 Owners>
struct shared_fragments {
  static constexpr u32 offset = Kernel::layout.fragment_offset();

  [[nodiscard]] static EGG_MEMBER pair_fragment read(u32 fragment) {
    return {{load(at(0, fragment)), load(at(1, fragment))}};
  }
  static EGG_MEMBER void write(u32 fragment, const pair_fragment& values) {
    unrolled<2>([&](u32 m) { store(at(m, fragment), values.members[m]); });
  }

  static EGG_MEMBER std::int8_t* at(u32 member, u32 fragment) {
    return shared_memory() + offset +
           ((2 * fragment + member) * Owners + thread_index() % Owners) * unit;
  }
};

/// The gains of a kernel whose two warpgroups have the same members.
template <class Kernel>
struct shared_gains : shared_fragments<Kernel, warpgroup_threads> {
  static constexpr u32 width = Kernel::layout.width;

  /// The group must meet at a barrier before it reads them.
  static EGG_MEMBER void fill(const std::int8_t* gains, u32 member) {
    const auto rows = rows_of<width>(gains, member);
    const u32 m = warpgroup();
    unrolled<width / panel_size>(
        [&](u32 s) { store(shared_gains::at(m, s), load(rows.at(m, s))); });
  }
};

/// clip((x · gain · reciprocal) >> 15). With the gain doubled, the quotient is the high half of a
/// product below 2³¹.
template <u32 Width, class Gains>
EGG_DEVICE void normalize(pair_fragment (&out)[Width / panel_size],
                          pair_rows<Width, std::int8_t> rows, Gains gains) {
  constexpr u32 count = Width / panel_size;
  pair_fragment x[count];
  pair_fragment gain[count];
  unrolled<count>([&](u32 s) { x[s] = rows.read(s); });
  unrolled<count>([&](u32 s) { gain[s] = gains.read(s); });
  unrolled<2>([&](u32 m) {
    int total = 0;
    unrolled<4 * count>([&](u32 i) {
      const u32 word = x[i / 4].members[m].words[i % 4];
      total = dot_bytes(word, permute_bytes(word, 0, 0xba98) | 0x01010101U, total);
    });
    const auto reciprocal =
        static_cast<u32>(reciprocal_mean(static_cast<u32>(sum_over_pair(total)), Width));
    unrolled<count>([&](u32 s) {
      const auto product = [&](u32 i) {
        return static_cast<u32>(
            dot_halves(reciprocal << (16 * (i % 2)), x[s].members[m].words[i / 4], i % 4 / 2) *
            dot_bytes(gain[s].members[m].words[i / 4], 2U << (8 * (i % 4)), 0));
      };
      out[s].members[m] = narrowed([&](u32 j) {
        return clipped_sum(permute_bytes(product(2 * j), product(2 * j + 1), 0x7632), 0);
      });
    });
  });
}

/// x·b for each member of a pair. Before `finish_projection`, only this thread's terms of it.
struct projection {
  int members[2] = {};

  EGG_MEMBER void add(const pair_fragment& x, const packed<4>& b) {
    unrolled<2>([&](u32 m) { members[m] = dot(x.members[m], b, members[m]); });
  }
};

/// Where a group keeps its noise.
template <class Kernel>
EGG_DEVICE std::int8_t* noise_room(const fused_run& run) {
  constexpr fused_layout layout = Kernel::layout;
  return layout.holds_noise() ? shared_memory() + layout.noise_offset()
                              : run.noise + u64{group_index()} * layout.noise_bytes;
}

/// A pair's a and b for one matrix, in that room. Each of `Owners` threads has a unit of its
/// own for each fragment, beside those of the others, so that no two meet in a bank.
template <u32 Owners, u32 Rows, u32 Cols>
class pair_noise {
 public:
  static constexpr u32 bytes = Owners * (Rows + Cols) / 4;

  EGG_MEMBER pair_noise(std::int8_t* room, const fused_noise& given)
      : own_(room + thread_index() % Owners * unit), given_(given) {}

  /// Threads that have the same pair share the work, and must then meet at a barrier.
  EGG_MEMBER void make(u64 pair) const {
    const bool is_on = given_.spec != nullptr;
    const noise_kind kind = is_on ? given_.spec->kind : noise_kind::sign;
    const noise_key key = pair_key(is_on ? given_.spec->stream : 0, pair);
    EGG_KEEP_LOOP
    for (u32 i = thread_index() / Owners; i < (Rows + Cols) / panel_size;
         i += group_threads / Owners) {
      const bool is_a = i < a_fragments;
      store(own_ + i * Owners * unit, noise_unit(kind, key, is_a ? factor::a : factor::b, 0,
                                                 first_feature(is_a ? i : i - a_fragments)));
    }
  }

  [[nodiscard]] EGG_MEMBER packed<4> b(u32 fragment) const {
    return unit_at(a_fragments + fragment);
  }

  /// Adds up the threads' terms, and applies the multiplier and each member's sign.
  [[nodiscard]] EGG_MEMBER projection finish_projection(const projection& part) const {
    return {{sum_over_pair(part.members[0]) * given_.multiplier,
             sum_over_pair(part.members[1]) * -given_.multiplier}};
  }

  [[nodiscard]] EGG_MEMBER projection project(const pair_fragment (&x)[Cols / panel_size]) const {
    projection part;
    unrolled<Cols / panel_size>([&](u32 s) { part.add(x[s], b(s)); });
    return finish_projection(part);
  }

  /// Calls `take(sum, its low-rank term + plus)` for one fragment of outputs. The host has shown
  /// that this fits 32 bits before the shift.
  template <class Take>
  EGG_MEMBER void with_terms(pair_sums& sums, const projection& along, u32 fragment, int plus,
                             const Take& take) const {
    const packed<4> a = unit_at(fragment);
    const int addend = plus << given_.shift;
    unrolled([&](u32 i) {
      const int element = a.byte(i);
      unrolled<2>([&](u32 m) {
        take(sums.at(m, i), (along.members[m] * element + addend) >> given_.shift);
      });
    });
  }

  /// Sums start as their terms, for the matmul to add to.
  EGG_MEMBER void start_sums(pair_sums& sums, const projection& along, u32 fragment,
                             int plus = 0) const {
    with_terms(sums, along, fragment, plus, [](int& sum, int term) { sum = term; });
  }

 private:
  static constexpr u32 a_fragments = Rows / panel_size;

  [[nodiscard]] EGG_MEMBER packed<4> unit_at(u32 index) const {
    return load(own_ + index * Owners * unit);
  }

  std::int8_t* own_;
  fused_noise given_;
};

/// The work of a group in a kernel without a recurrence; see `mlp_task`.
struct position_range {
  u32 member;  ///< the first of this thread's pair
  u32 first;
  u32 end;

  EGG_MEMBER position_range(const fused_run& run, u32 share) {
    const u32 tiles = run.members / panel_size;
    member = group_index() % tiles * panel_size + thread_index() % warpgroup_threads / 4 * 2;
    first = group_index() / tiles * share;
    end = min(first + share, run.positions);
  }

  /// The positions that the busier of the two warpgroups takes.
  [[nodiscard]] EGG_MEMBER u32 rounds() const { return (end - first + 1) / 2; }
};

}  // namespace egg::detail::gpu
#endif
