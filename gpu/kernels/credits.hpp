// Node perturbation, from credits to gradients and to the rows of tables. Rows may have any width
// and alignment, since an optimiser's user chooses them.
#pragma once

#include "gpu/kernels/node_tasks.hpp"
#include "gpu/kernels/threads.hpp"

namespace egg::detail::gpu {

EGG_DEVICE void run(const outer_task& task) {
  const example_shape& shape = task.shape;
  const place input = split_index(global_thread(), shape.cols);
  const place output = split_index(input.row, static_cast<u32>(task.outputs));
  const u64 first = task.first + output.row * outer_examples;
  if (first >= task.end) return;
  const u32 end = min(static_cast<u32>(first) + outer_examples, task.end);
  u64 row = shape.row(static_cast<u32>(first));
  int sum = 0;
  for (u32 e = static_cast<u32>(first), member = e % shape.count; e < end; ++e, ++row) {
    sum += task.credits[e * task.outputs + output.col] *
           (task.inputs != nullptr ? task.inputs[row * shape.cols + input.col] : q4_one);
    if (++member < shape.count) continue;
    member = 0;
    row += shape.members - shape.count;
  }
  atomic_add(task.gradient + u64{output.col} * shape.cols + input.col, sum);
}

EGG_DEVICE void run(const scatter_task& task) {
  const example_shape& shape = task.shape;
  const place at = split_index(global_thread(), unit);
  if (at.row >= shape.examples) return;
  const u64 row = shape.row(static_cast<u32>(at.row));
  EGG_KEEP_LOOP
  for (u32 k = at.col; k < shape.cols; k += unit) {
    const auto add = [&](u64 to, int credit, int factor) {
      atomic_add(task.gradient + to * shape.cols + k, std::int64_t{credit} * factor);
    };
    if (task.choices == 0) add(task.rows[row], task.credits[at.row * shape.cols + k], task.factor);
    const int input = task.inputs != nullptr ? task.inputs[row * shape.cols + k] : q4_one;
    EGG_KEEP_LOOP
    for (u64 j = 0; j < task.choices; ++j) {
      const u64 choice = j * shape.examples + at.row;
      add(task.rows[choice], task.credits[choice], input);
    }
  }
}

EGG_DEVICE void run(const gather_task& task) {
  const place at = split_index(global_thread(), task.shape.examples);
  if (at.row >= task.shape.cols) return;
  task.out[global_thread()] = task.sources[at.row][task.shape.row(at.col)];
}

EGG_DEVICE void run(const row_sums_task& task) {
  const table_reads& reads = task.reads;
  const place lane = split_index(global_thread(), unit);
  const place at = split_index(lane.row, reads.examples);
  if (at.row >= reads.count) return;
  const credited_table& table = reads.tables[at.row];
  const u32 row = reads.rows[lane.row];
  const bool is_row = row < table.rows;
  if (lane.col == 0)
    reads.owners[lane.row] = is_row && atomic_add(table.reads + row, 1) == 0 ? 1 : 0;
  for (u32 k = lane.col; is_row && k < reads.cols; k += unit) {
    atomic_add(table.sums + row * reads.cols + k,
               static_cast<u32>(int{reads.credits[at.col * reads.cols + k]}));
  }
}

EGG_DEVICE void run(const move_rows_task& task) {
  const table_reads& reads = task.reads;
  const place at = split_index(global_thread(), reads.examples);
  if (at.row >= reads.count || reads.owners[global_thread()] == 0) return;
  const credited_table& table = reads.tables[at.row];
  const u32 row = reads.rows[global_thread()];
  const u64 first = row * reads.cols;
  auto* sums = reinterpret_cast<std::int32_t*>(table.sums + first);
  reference::update_row(table.step, reads.cols, sums, table.weights + first,
                        table.master_bits + first, table.states[row]);
  for (u32 k = 0; k < reads.cols; ++k) sums[k] = 0;
  table.reads[row] = 0;
}

}  // namespace egg::detail::gpu
