// The credits of tables' rows, from their draws to the end of the step. They stay records until
// then, as on a CPU, so that ranks can exchange them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "gpu/host/tensor.hpp"

namespace egg::detail::gpu {

class table_records {
 public:
  struct record {
    std::vector<std::size_t> tables;
    std::size_t examples = 0;
    std::size_t cols = 0;
    array<u32> rows;  ///< tables × examples
    array<std::int16_t> credits;
    array<u32> owners;
  };

  explicit table_records(queue& work) : work_(&work) {}

  /// One for the caller to fill. Every step uses the same memory.
  record& add(std::vector<std::size_t> tables, std::size_t examples, std::size_t cols) {
    if (used_ == records_.size()) records_.emplace_back();
    record& next = records_[used_];
    next.rows.reserve(*work_, tables.size() * examples);
    next.owners.reserve(*work_, tables.size() * examples);
    next.credits.reserve(*work_, examples * cols);
    next.tables = std::move(tables);
    next.examples = examples;
    next.cols = cols;
    ++used_;
    return next;
  }

  /// As `device::take_records`.
  row_records take() {
    row_records all;
    for (const record& each : spend()) {
      std::vector<u32> rows(each.tables.size() * each.examples);
      std::vector<std::int16_t> credits(each.examples * each.cols);
      work_->read<u32>(rows, each.rows.data());
      work_->read<std::int16_t>(credits, each.credits.data());
      std::vector<std::size_t> places(each.tables.size());
      std::iota(places.begin(), places.end(), 0);
      append_rows(all,
                  {layer_credit::looked_up,
                   each.tables,
                   {credits.data(), each.examples, each.cols},
                   {},
                   {rows.data(), each.tables.size(), each.examples}},
                  places);
    }
    return all;
  }

  /// Moves each row that these records, or those from the host, have read.
  void update(std::deque<tensor>& tensors, std::span<const parameter_update> updates,
              std::span<const u32> from_host) {
    for_each_record(from_host, [&](std::size_t table, auto rows, const word_rows& credits) {
      require_table(tensors, table, credits.cols());
      const record& made = add({table}, credits.rows(), credits.cols());
      work_->write(made.rows.data(), rows);
      work_->write<std::int16_t>(made.credits.data(), {credits.data(), made.examples * made.cols});
    });
    const auto reads_of = [&](const record& each) -> table_reads {
      std::vector<credited_table> tables;
      tables.reserve(each.tables.size());
      for (const std::size_t index : each.tables) {
        require_table(tensors, index, each.cols);
        tensor& table = tensors[index];
        table.reserve_gradient(*work_);
        tables.push_back({updates[index].step, table.info.rows, table.row_sums.data(),
                          table.row_reads.data(), table.weights(),
                          table.values<std::int16_t>(slot::master_bits),
                          table.values<row_state>(slot::row_state)});
      }
      return {work_->stage<credited_table>(tables),
              each.rows.data(),
              each.credits.data(),
              each.owners.data(),
              narrow(tables.size()),
              narrow(each.examples),
              each.cols};
    };
    const std::span<const record> all = spend();
    for (const record& each : all)
      work_->add(row_sums_task{reads_of(each)}, each.tables.size() * each.examples * unit);
    for (const record& each : all)
      work_->add(move_rows_task{reads_of(each)}, each.tables.size() * each.examples);
  }

 private:
  std::span<const record> spend() { return std::span(records_).first(std::exchange(used_, 0)); }

  queue* work_;
  std::vector<record> records_;
  std::size_t used_ = 0;
};

}  // namespace egg::detail::gpu
