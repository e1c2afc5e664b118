#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/parallel.hpp"
#include "egg/estimators/credits.hpp"
#include "egg/runtime/cpu_tensor.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Moves the rows of tables that were read in a step. Each task takes a range of one table's rows,
/// lists the reads of each, and updates it once with their sum, which is the same in any order.
class row_updater {
 public:
  row_updater(const kernel_table& kernels, int threads)
      : kernels_(&kernels), threads_(threads), workers_(static_cast<std::size_t>(threads)) {}

  void run(std::deque<cpu_tensor>& tensors, std::span<const parameter_update> updates,
           std::span<const std::span<const std::uint32_t>> records) {
    tables_.resize(tensors.size());
    for (table_reads& each : tables_) each.clear();
    for (const std::span<const std::uint32_t> some : records) {
      for_each_record(some, [&](std::size_t table, auto rows, const word_rows& credits) {
        require_table(tensors, table, credits.cols());
        tables_[table].push_back({rows, credits});
      });
    }
    // The last tables come first, since those of long n-grams have the most rows to visit.
    tasks_.clear();
    for (std::size_t table = tensors.size(); table-- > 0;) {
      if (!tables_[table].empty()) tasks_.push_back(table);
    }
    if (tasks_.empty()) return;
    const std::size_t parts = ceil_div(workers_.size() * 2 - 1, tasks_.size());
    parallel_for(
        threads_, tasks_.size() * parts,
        [&](std::size_t task, std::size_t thread) {
          const std::size_t table = tasks_[task / parts];
          const std::size_t size = ceil_div(tensors[table].info.rows, parts);
          worker& own = workers_[thread];
          own.list(tables_[table], task % parts * size,
                   min((task % parts + 1) * size, tensors[table].info.rows));
          update(tensors[table], updates[table].step, own);
        },
        task_order::as_numbered);
  }

 private:
  struct record {
    std::span<const std::uint32_t> rows;
    word_rows credits;
  };
  using table_reads = std::vector<record>;

  struct alignas(cache_line) worker {
    aligned_buffer<std::uint32_t> places;  // a hash table of places in `rows`, from 1
    aligned_buffer<read_row> rows;
    aligned_buffer<credited_read> reads;
    aligned_buffer<std::int32_t> sums;
    std::size_t row_count = 0;

    void list(const table_reads& all, std::size_t first, std::size_t end) {
      std::size_t total = 0;
      for (const record& each : all) total += each.rows.size();
      require(total < std::size_t{1} << 30, "a table may be read 2^30 times in a step at most");
      // At most a quarter full, since each collision costs a mispredicted branch.
      places.assign(std::bit_ceil(4 * max<std::size_t>(min(total, end - min(first, end)), 1)), 0);
      rows.resize(max(rows.size(), total + 1));
      reads.resize(max(reads.size(), total + 1));
      std::uint32_t distinct = 0;
      std::uint32_t listed = 0;
      const std::size_t mask = places.size() - 1;
      for (const record& each : all) {
        for (std::size_t e = 0; e < each.rows.size(); ++e) {
          const std::uint32_t row = each.rows[e];
          if (row < first || row >= end) continue;
          std::size_t at = (row * std::uint64_t{0x9e3779b97f4a7c15}) >> 32 & mask;
          while (places[at] != 0 && rows[places[at] - 1].row != row) at = (at + 1) & mask;
          rows[distinct] = {row, 0};
          distinct += places[at] == 0 ? 1U : 0U;
          places[at] = places[at] == 0 ? distinct : places[at];
          read_row& found = rows[places[at] - 1];
          reads[++listed] = {each.credits.row(e), found.first};
          found.first = listed;
        }
      }
      row_count = distinct;
    }
  };

  void update(cpu_tensor& table, const update_step& step, worker& own) const {
    own.sums.resize(table.info.cols);
    kernels_->on_rows<row_update_op>()({step, own.rows.data(), own.row_count, own.reads.data(),
                                        table.info.cols, table.values<std::int8_t>(slot::weights),
                                        table.values<std::int16_t>(slot::master_bits),
                                        table.values<row_state>(slot::row_state), own.sums.data()});
  }

  const kernel_table* kernels_;
  int threads_;
  std::vector<worker> workers_;
  std::vector<table_reads> tables_;
  std::vector<std::size_t> tasks_;
};

}  // namespace egg::detail::inline EGG_TARGET
