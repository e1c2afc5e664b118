// What the estimators record, the operands of the gradient's matmul, and the optimiser step.
#pragma once

#include "egg/reference/gradient.hpp"
#include "egg/reference/projection.hpp"
#include "egg/reference/update.hpp"
#include "gpu/kernels/noise.hpp"

namespace egg::detail::gpu {

EGG_DEVICE u32 whole_units(u32 size) { return (size + unit - 1) / unit * unit; }

EGG_DEVICE void run(const project_task& task) {
  const u32 stride = whole_units(task.cols);
  const row_lanes lanes = lanes_of_row(task.pairs, stride);
  // The sums saturate, so positions come in order.
  for (u32 t = 0; t < task.positions; ++t) {
    const std::int8_t* plus = task.in.row(2 * (u64{t} * task.pairs + lanes.row));
    const auto centre = [&](u32 k, int (&centred)[unit]) {
      const packed<4> first = load(plus + k);
      const packed<4> second = load(plus + task.in.stride + k);
      if (t == 0 && task.sample != nullptr && lanes.row < reference::sampled_pairs) {
        store_bytes(task.sample + lanes.row * stride + k, [&](u32 i) {
          return reference::centred_input(first.byte(i), second.byte(i), 0);
        });
      }
      unrolled([&](u32 i) {
        centred[i] = k + i >= task.cols
                         ? 0
                         : reference::centred_input(first.byte(i), second.byte(i),
                                                    reference::input_centre(task.mean[k + i]));
      });
    };
    for (u32 r = 0; r < task.rank; ++r) {
      const u64 first = (lanes.row * task.rank + r) * stride;
      int centred[unit];
      int along = 0;
      int quarter_norm = 0;
      lanes.each_unit([&](u32 k) {
        centre(k, centred);
        const packed<4> b = load(task.b + first + k);
        unrolled([&](u32 i) {
          along += b.byte(i) * centred[i];
          quarter_norm += (centred[i] * centred[i]) >> 2;
        });
      });
      along = lanes.sum(along);
      quarter_norm = lanes.sum(quarter_norm) + static_cast<int>(task.cols);
      const int factor = reference::projection_factor(along, quarter_norm, task.root);
      lanes.each_unit([&](u32 k) {
        if (stride > lanes.count * unit) centre(k, centred);
        std::int16_t* sums = task.sums + first + k;
        const auto old = task.is_first != 0 && t == 0 ? packed<unit / 2>{} : load<unit / 2>(sums);
        store_halves(sums, [&](u32 i) {
          return reference::projected_sum(static_cast<std::int16_t>(old.half(i)), factor,
                                          centred[i]);
        });
      });
    }
  }
}

EGG_DEVICE void run(const sample_task& task) {
  const u64 k = global_thread();
  if (k >= task.cols) return;
  for (u32 pair = 0; pair < task.pairs; ++pair) {
    task.sums[k] += task.sample[pair * whole_units(task.cols) + k];
  }
}

EGG_DEVICE void run(const input_mean_task& task) {
  const u64 k = global_thread();
  if (k >= task.cols) return;
  task.mean[k] = reference::next_input_mean(task.mean[k], task.sums[k],
                                            static_cast<int>(task.inputs), task.step->number);
  task.sums[k] = 0;
}

EGG_DEVICE packed<4> staged_unit(const stage_task& task, const noise_spec& spec, u32 pair, u32 term,
                                 u32 first) {
  if (pair >= task.pairs) return {};
  if (task.sums != nullptr) {
    const u32 stride = whole_units(static_cast<u32>(spec.b_size));
    const auto sums = load<unit / 2>(task.sums + (pair * spec.rank + term) * stride + first);
    const int factor = task.fitness[pair] * static_cast<int>(task.projection_scale);
    return bytes_from([&](u32 i) { return reference::weighted_projection(factor, sums.half(i)); });
  }
  const packed<4> noise =
      noise_unit(spec.kind, key_of(task.source, pair), static_cast<factor>(task.side), term, first);
  if (task.fitness == nullptr) return noise;
  const int fitness = task.fitness[pair];
  return bytes_from(
      [&](u32 i) { return reference::weighted_noise(spec.kind, fitness, noise.byte(i)); });
}

/// A thread transposes 16 elements of four pairs.
EGG_DEVICE void run(const stage_task& task) {
  const noise_spec spec = *task.source.spec;
  const u32 padded = whole_units(task.pairs);
  const u32 depth = padded * static_cast<u32>(spec.rank);
  const place at = split_index(global_thread(), depth / 4);
  if (at.row * unit >= task.count) return;
  const u32 first = static_cast<u32>(at.row) * unit;
  packed<4> of_pairs[4];
  unrolled<4>([&](u32 p) {
    of_pairs[p] =
        staged_unit(task, spec, 4 * at.col % padded + p, 4 * at.col / padded, task.start + first);
  });
  unrolled<4>([&](u32 word) {
    const packed<4> rows = transposed({{of_pairs[0].words[word], of_pairs[1].words[word],
                                        of_pairs[2].words[word], of_pairs[3].words[word]}});
    unrolled<4>([&](u32 i) {
      const u32 row = first + 4 * word + i;
      if (row < task.count)
        store(task.out + u64{row} * depth + 4 * at.col, packed<1>{{rows.words[i]}});
    });
  });
}

EGG_DEVICE void run(const vector_gradient_task& task) {
  const row_lanes lanes =
      lanes_of_row(u64{task.count} * task.parts(), min(task.depth, gradient_part));
  const place at = split_index(lanes.row, task.parts());
  const u64 row = at.row * task.depth;
  int sum = 0;
  lanes.each_unit([&](u32 k) {
    k += at.col * gradient_part;
    if (k < task.depth) sum = dot(load(task.weighted + row + k), load(task.b + row + k), sum);
  });
  sum = lanes.sum(sum);
  if (lanes.is_first()) atomic_add(task.gradient + at.row, sum);
}

/// Sixteen threads take each look-up, with neighbouring columns, so that their atomics coalesce.
EGG_DEVICE void run(const row_gradient_task& task) {
  const place lane = split_index(global_thread(), unit);
  place at = split_index(lane.row, 2 * task.pairs);
  at.row += task.first;
  if (at.row >= task.end) return;
  const u32 pair = at.col / 2;
  const u32* tokens = task.tokens + 2 * pair;
  const u32 row = tokens[at.row * task.members + at.col % 2];
  // A row that was read before is mostly found soon.
  for (u64 earlier = 2 * at.row + at.col % 2; earlier-- > 0;) {
    if (tokens[earlier / 2 * task.members + earlier % 2] == row) return;
  }
  const noise_spec spec = *task.source.spec;
  const u64 global_pair = task.source.first_pair + pair;
  const int weighted_noise = task.fitness[pair] * static_cast<int>(task.weight);
  for (u32 k = lane.col; weighted_noise != 0 && k < spec.b_size; k += unit) {
    int sum = 0;
    for (u32 r = 0; r < spec.rank; ++r) {
      sum += reference::noise_element(spec, global_pair, factor::a, r, row) *
             reference::noise_element(spec, global_pair, factor::b, r, k);
    }
    atomic_add(task.gradient + row * spec.b_size + k, weighted_noise * sum);
  }
}

EGG_DEVICE void run(const apply_task& task) {
  const applied_tensor* found = task.tensors;
  for (u64 count = task.count; count > 1; count -= count / 2) {
    if (found[count / 2].first_group <= group_index()) found += count / 2;
  }
  const applied_tensor& tensor = *found;
  const u64 i = global_thread() - tensor.first_group * group_threads;
  if (i >= tensor.count) return;
  const auto own = [i](auto* array) { return array != nullptr ? array + i : nullptr; };
  const std::int64_t gradient = clip(tensor.gradient[i], tensor.limit);
  tensor.gradient[i] = 0;
  reference::update({tensor.step, &gradient, 1, tensor.weights + i, own(tensor.master_bits),
                     own(tensor.momentum), own(tensor.variance), own(tensor.average)});
}

}  // namespace egg::detail::gpu
