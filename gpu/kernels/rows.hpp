// The operations on each row by itself: copies, norms, sums and the loss.
#pragma once

#include "egg/reference/gru.hpp"
#include "egg/reference/loss.hpp"
#include "gpu/kernels/threads.hpp"

namespace egg::detail::gpu {

EGG_DEVICE void run(const copy_task& task) {
  const u64 units = (task.bytes + unit - 1) / unit;
  const u64 row = task.rows == 1 ? 0 : split_index(global_thread(), static_cast<u32>(units)).row;
  const u64 first = (global_thread() - row * units) * unit;
  if (row >= task.rows || first >= task.bytes) return;
  std::int8_t* to = task.to.row(row) + first;
  const std::int8_t* from = task.from.data != nullptr ? task.from.row(row) + first : nullptr;
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
  if (addresses % unit == 0 && first + unit <= task.bytes) {
    store(to, from != nullptr ? load(from) : packed<4>{});
    return;
  }
  for (u32 i = 0; i < unit && first + i < task.bytes; ++i) {
    to[i] = from != nullptr ? from[i] : std::int8_t{0};
  }
}

EGG_DEVICE void run(const normalize_task& task) {
  const row_lanes lanes = lanes_of_row(task.shape.rows, task.shape.features);
  const u32 member = split_index(lanes.row, task.shape.members).col;
  int total = 0;
  lanes.each_unit([&](u32 k) {
    const packed<4> x = load(task.in.row(lanes.row) + k);
    // A byte times its sign, which is 1 or, where the top bit spreads to all eight, −1.
    unrolled<4>([&](u32 i) {
      const u32 signs = ((x.words[i] >> 7) & 0x01010101U) * 0xfeU + 0x01010101U;
      total = dot_bytes(x.words[i], signs, total);
    });
  });
  const int reciprocal = reciprocal_mean(static_cast<u32>(lanes.sum(total)), task.shape.features);
  lanes.each_unit([&](u32 k) {
    const packed<4> x = load(task.in.row(lanes.row) + k);
    const packed<4> gain = load(task.gain.row(member) + k);
    const auto normed = [&](u32 i) { return clip8((x.byte(i) * gain.byte(i) * reciprocal) >> 15); };
    std::int8_t* out = task.out.row(lanes.row) + k;
    if (task.bias.data == nullptr) {
      store_bytes(out, normed);
    } else {
      const packed<4> bias = load(task.bias.row(member) + k);
      store_bytes(out, [&](u32 i) { return clip8(normed(i) + bias.byte(i)); });
    }
  });
}

EGG_DEVICE void run(const rescale_task& task) {
  const row_lanes lanes = lanes_of_row(task.shape.rows, task.shape.features);
  int largest = 0;
  lanes.each_unit([&](u32 k) {
    const auto x = load<unit / 2>(task.in.row(lanes.row) + k);
    unrolled([&](u32 i) { largest = max(largest, magnitude(x.half(i))); });
  });
  const int factor = peak_factor(lanes.maximum(largest), static_cast<int>(task.peak));
  lanes.each_unit([&](u32 k) {
    const auto x = load<unit / 2>(task.in.row(lanes.row) + k);
    store_bytes(task.out.row(lanes.row) + k, [&](u32 i) { return from_q23(x.half(i) * factor); });
  });
}

EGG_DEVICE void run(const elementwise_task& task) {
  const u64 at = global_thread() * unit;
  if (at >= task.shape.rows * task.shape.features) return;
  const packed<4> x = load(task.first + at);
  const packed<4> y = load(task.second + at);
  if (task.rule == elementwise_rule::add) {
    store_bytes(task.out + at, [&](u32 i) { return clip8(x.byte(i, y.byte(i))); });
  } else if (task.rule == elementwise_rule::gru_gate) {
    store_bytes(task.out + at, [&](u32 i) { return reference::gated_state(x.byte(i), y.byte(i)); });
  } else {
    const packed<4> z = load(task.third + at);
    store_bytes(task.out + at,
                [&](u32 i) { return reference::blended_state(x.byte(i), y.byte(i), z.byte(i)); });
  }
}

EGG_DEVICE void run(const table_sum_task& task) {
  const u32 features = task.shape.features;
  const place at = unit_place(features);
  if (at.row >= task.shape.rows) return;
  const u64 offset = at.row * features + at.col;
  packed<4> sum = task.start != nullptr ? load(task.start + offset) : packed<4>{};
  EGG_KEEP_LOOP
  for (u32 n = 0; n < task.count; ++n) {
    const summed_table next = task.tables[n];
    const packed<4> row = load(next.table + u64{next.tokens[at.row]} * features + at.col);
    sum = bytes_from([&](u32 i) { return clip8(sum.byte(i, row.byte(i))); });
    store(next.row + offset, row);
    if (next.sum != nullptr) store(next.sum + offset, sum);
  }
}

/// Documents seldom start, so a thread takes a whole row.
EGG_DEVICE void run(const reset_task& task) {
  const u64 row = global_thread();
  if (row >= task.shape.rows || task.tokens[row] != 0) return;
  for (u32 k = 0; k < task.shape.features; k += unit) {
    store(task.state + row * task.shape.features + k, packed<4>{});
  }
}

EGG_DEVICE void run(const share_task& task) {
  const place at = unit_place(task.shape.features);
  if (2 * at.row >= task.shape.rows) return;
  std::int8_t* first = task.states + 2 * at.row * task.shape.features + at.col;
  const packed<4> plus = load(first);
  const packed<4> minus = load(first + task.shape.features);
  const auto mean = [&](u32 i) { return (plus.byte(i) + minus.byte(i)) >> 1; };
  store_bytes(first, mean);
  store_bytes(first + task.shape.features, mean);
}

template <class Logit>
EGG_DEVICE void run(const softmax_task<Logit>& task) {
  const row_lanes lanes = lanes_of_row(task.shape.rows, task.shape.features);
  const Logit* logits = task.logits.row(lanes.row);
  const auto count = static_cast<u32>(task.classes.count);
  const auto each_logit = [&](const auto& visit) {
    lanes.each_unit([&](u32 k) {
      if (k + unit > count) {
        for (u32 i = k; i < count; ++i) visit(logits[i]);
        return;
      }
      const auto x = load<unit / 4 * sizeof(Logit)>(logits + k);
      unrolled([&](u32 i) { visit(sizeof(Logit) == 1 ? x.byte(i) : x.half(i)); });
    });
  };
  int top = INT16_MIN;
  each_logit([&](int logit) { top = max(top, logit); });
  top = lanes.maximum(top);
  u64 own = 0;
  each_logit([&](int logit) { own += reference::softmax_term(top - logit); });
  // A total is at most 2¹⁸ · 2²⁵.
  const u64 total = (static_cast<u64>(lanes.sum(static_cast<int>(own >> 20))) << 20) +
                    static_cast<u64>(lanes.sum(static_cast<int>(own % (1U << 20))));
  if (!lanes.is_first()) return;

  const u32 target = task.targets[lanes.row];
  const u64 index = target - task.classes.first;
  const std::int16_t logit = index < count ? logits[index] : Logit{0};
  if (task.row_losses != nullptr) {
    task.row_losses[lanes.row] = index < count ? loss_from_terms(total, top - logit) : -1;
    return;
  }
  const std::size_t slice = task.classes.first / class_slice;
  slice_terms* slices = task.slices + lanes.row;
  slices[slice * task.shape.rows] = {total, static_cast<std::int16_t>(top), logit};
  if (task.classes.first + count < task.classes.total) return;
  atomic_add(task.losses + split_index(lanes.row, task.shape.members).col,
             reference::loss_from_slices(slices, slice + 1, task.shape.rows, target));
}

}  // namespace egg::detail::gpu
