// Node perturbation, from a draw's noise to its credits.
#pragma once

#include "egg/reference/loss.hpp"
#include "egg/reference/rivals.hpp"
#include "gpu/kernels/epilogue.hpp"
#include "gpu/kernels/node_tasks.hpp"
#include "gpu/kernels/noise.hpp"

namespace egg::detail::gpu {

/// A member's random word, some positions and draws after those of `noise`.
EGG_DEVICE u32 node_word(node_noise noise, const place& at, u32 draw, u32 index) {
  noise.position += at.row;
  noise.draw += draw;
  return noise_word(noise.key(index), static_cast<u32>(noise.first_member) + at.col);
}

/// Its signs for the unit of outputs from `first`.
EGG_DEVICE packed<4> node_signs(const node_noise& noise, const place& at, u32 draw, u32 first) {
  return sign_unit(node_word(noise, at, draw, first / 32) >> (first % 32));
}

EGG_DEVICE void run(const perturb_task& task) {
  const place at = unit_place(task.shape.features);
  if (at.row >= task.shape.rows) return;
  const u64 offset = at.row * task.shape.features + at.col;
  const packed<4> signs =
      node_signs(*task.noise, split_index(at.row, task.shape.members), 0, at.col);
  if (task.is_wide != 0) {
    const auto x = load<unit / 2>(task.in + 2 * offset);
    store_halves(task.out + 2 * offset,
                 [&](u32 i) { return saturate16(x.half(i) + task.sigma * signs.byte(i)); });
    return;
  }
  const packed<4> x = load(task.in + offset);
  store_bytes(task.out + offset, [&](u32 i) -> int {
    const int value = clip8(max(x.byte(i, task.sigma * signs.byte(i)), task.floor));
    return task.gelu != 0 ? gelu_table.at[static_cast<u32>(value + int8_limit)] : value;
  });
}

EGG_DEVICE u64 shuffle_long(u64 value, u32 mask) {
  const auto half = [&](u64 bits) -> u64 {
    return static_cast<u32>(shuffle_xor(static_cast<int>(bits), mask));
  };
  const u64 low = half(value);
  return low | half(value >> 32) << 32;
}

/// Where a member's record starts. Its entries are a block's members apart.
EGG_DEVICE u64 record_at(const place& at, u32 members) {
  return at.row * rival_record_size * members + at.col;
}

EGG_DEVICE void run(const rivals_task& task) {
  const row_lanes lanes = lanes_of_row(task.shape.rows, task.shape.features);
  const u32 classes = lanes.features > 0 ? static_cast<u32>(task.classes) : 0;
  const u32 each = (classes + lanes.count - 1) / lanes.count;
  const u32 first = lanes.index * each;
  const u32 end = min(first + each, classes);
  const std::int16_t* logits = task.logits + lanes.row * task.shape.features;
  const u32 target = task.targets[lanes.row];
  int top = INT16_MIN;
  for (u32 c = first; c < end; ++c) top = max<int>(top, logits[c]);
  top = lanes.maximum(top);
  const auto term = [&](u32 c) { return reference::softmax_term(top - logits[c]); };
  u64 own = 0;
  u64 before_target = 0;
  for (u32 c = first; c < end; ++c) {
    own += term(c);
    if (c < target) before_target = own;
  }
  u64 total = own;
  u64 start = 0;  // the sum of the earlier lanes' terms
  for (u32 mask = 1; mask < lanes.count; mask *= 2) {
    const u64 other = shuffle_long(total, mask);
    if ((lanes.index & mask) != 0) start += other;
    total += other;
    before_target += shuffle_long(before_target, mask);
  }
  if (classes == 0) return;

  const u32 members = task.shape.members;
  const place at = split_index(lanes.row, members);
  u32* record = task.records + record_at(at, members);
  const u32 random = node_word(*task.noise, at, 0, 0);
  const u64 others = total - term(target);
  if (lanes.is_first()) {
    atomic_add(task.losses + at.col, loss_from_terms(total, top - logits[target]));
    for (u32 j = others == 0 ? 0 : rival_count; j <= rival_count; ++j) record[j * members] = target;
    record[sampled_classes * members] = reference::rival_share(random, others, total);
  }
  // The points ascend, so one walk finds all that lie in this lane's run.
  u64 passed = start;
  EGG_KEEP_LOOP
  for (u32 k = 0, c = first; others != 0 && k < rival_count; ++k) {
    const u64 point = reference::rival_point(k, random, others, before_target, term(target));
    if (point < start || point >= start + own) continue;
    for (; passed + term(c) <= point; ++c) passed += term(c);
    record[k * members] = c;
  }
}

EGG_DEVICE void run(const logit_credit_task& task) {
  const example_shape& shape = task.shape;
  const place of = split_index(global_thread(), shape.examples);
  if (of.row >= sampled_classes) return;
  const u32* record = task.records + record_at(split_index(of.col, shape.count), shape.members);
  const u32 word = record[sampled_classes * shape.members];
  int sum = 0;
  unrolled<reference::logit_draws>([&](u32 draw) {
    sum += reference::logit_gain(word, draw) * reference::logit_sign(word, draw, of.row);
  });
  task.classes[global_thread()] = record[of.row * shape.members];
  task.credits[global_thread()] = static_cast<std::int16_t>(sum / reference::logit_credit_divisor);
}

EGG_DEVICE void run(const gains_task& task) {
  const example_shape& shape = task.shape;
  const place of = split_index(global_thread(), shape.examples);
  if (of.row >= task.draws) return;
  const auto draw = static_cast<u32>(of.row);
  const place at = split_index(of.col, shape.count);
  const u64 offset = shape.row(of.col) * shape.cols;
  const u32* record = task.records + record_at(at, shape.members);
  const std::int8_t* rows[sampled_classes];
  unrolled<sampled_classes>(
      [&](u32 j) { rows[j] = task.head + u64{record[j * shape.members]} * shape.cols; });
  int rises[sampled_classes] = {};
  EGG_KEEP_LOOP
  for (u32 k = 0; k < shape.cols; k += unit) {
    const packed<4> clean = load(task.clean + offset + k);
    packed<4> moved;
    if (task.perturbed != nullptr) {
      moved = load(task.perturbed + offset + k);
    } else {
      const packed<4> signs = node_signs(*task.noise, at, draw, k);
      moved = bytes_from([&](u32 i) { return clip8(clean.byte(i, task.sigma * signs.byte(i))); });
    }
    unrolled<sampled_classes>([&](u32 j) {
      const packed<4> weights = load(rows[j] + k);
      rises[j] = dot(moved, weights, rises[j]) - dot(clean, weights, 0);
    });
  }
  const auto limit = static_cast<int>(largest_rival_rise * q4_one * task.divisor);
  const auto factor = static_cast<int>(q16_one / task.divisor);
  int total = 0;
  unrolled<rival_count>([&](u32 j) {
    total +=
        reference::rival_term(reference::rival_rise(rises[j] - rises[rival_count], limit, factor));
  });
  task.gains[(at.row * task.site_draws + draw) * shape.count + at.col] =
      reference::rival_gain(total, record[sampled_classes * shape.members]);
}

EGG_DEVICE void run(const discount_task& task) {
  if (global_thread() >= task.each) return;
  int later = 0;
  for (u64 t = task.positions; t-- > 0;) {
    later = task.gains[t * task.each + global_thread()] +=
        reference::discounted(later, static_cast<int>(task.discount));
  }
}

EGG_DEVICE void run(const site_credit_task& task) {
  const example_shape& shape = task.shape;
  const place of = unit_place(shape.cols);
  if (of.row >= shape.examples) return;
  const place at = split_index(of.row, shape.count);
  const node_noise noise = *task.noise;
  const auto limit = static_cast<int>(INT16_MAX / task.draws);
  int credits[unit] = {};
  EGG_KEEP_LOOP
  for (u32 draw = 0; draw < task.draws; ++draw) {
    const int weight = reference::draw_weight(
        task.gains[(at.row * task.draws + draw) * shape.count + at.col], task.factor, limit);
    const packed<4> signs = node_signs(noise, at, draw, of.col);
    unrolled([&](u32 i) { credits[i] += weight * signs.byte(i); });
  }
  store_halves(task.credits + of.row * shape.cols + of.col, [&](u32 i) { return credits[i]; });
}

}  // namespace egg::detail::gpu
