// Votes that depend on what a block saw, and so cannot wait for the end of the step. A block fills
// a *ballot*; a full ballot is counted into a *tally*; the update takes the tallies' sum. Integer
// sums are the same in any order, so it does not matter which block or tally a pair went through.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/tasks.hpp"
#include "egg/runtime/kernel_table.hpp"
#include "egg/runtime/parallel.hpp"
#include "egg/runtime/tensor_info.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Each thread has tallies of its own while they all fit in this, and beyond that they share.
inline constexpr std::size_t own_accumulator_bytes = std::size_t{16} << 20;

/// One parameter's votes. Both arrays are empty until they are first used.
struct accumulator {
  std::mutex lock;
  aligned_buffer<std::int32_t> of_rows;
  aligned_buffer<std::int32_t> of_inputs;  ///< transposed, since credits are the product's rows
  aligned_buffer<std::int32_t> input_sums;
  std::int32_t inputs = 0;
};

inline std::size_t accumulator_size(const tensor_info& info, gradient_source use) {
  if (!has_source(info.source, use)) return 0;
  return use == gradient_source::rows ? info.rows * gradient_stride(info.cols)
                                      : info.cols * gradient_stride(info.rows);
}

/// Up to a chunk of pairs, which is as many as make the product that counts them efficient.
struct staging_buffer {
  struct entry {
    noise_spec spec{};
    aligned_buffer<std::int8_t> weighted;  ///< rank · cols × gradient_chunk_pairs
    std::vector<row_read> rows;
    aligned_buffer<std::int32_t> input_sums;
    std::int32_t inputs = 0;
  };

  std::size_t number = 0;
  std::vector<std::uint64_t> pairs;
  std::vector<entry> entries;  ///< one for each parameter
  alignas(64) std::int8_t panels[gradient_tile_size * gradient_chunk_pairs]{};
};

class accumulator_pool {
 public:
  /// A ballot that goes back to the box, counted or not, when its holder is done with it.
  using loan = std::unique_ptr<staging_buffer, std::function<void(staging_buffer*)>>;

  accumulator_pool(const kernel_table& kernels, int threads)
      : kernels_(kernels), threads_(threads) {}

  void add(const tensor_info& info) {
    infos_.push_back(info);
    accumulators_.emplace_back(
        info.source == gradient_source::noise ? 0 : static_cast<std::size_t>(threads_));
    bytes_ += (accumulator_size(info, gradient_source::rows) +
               accumulator_size(info, gradient_source::inputs)) *
              sizeof(std::int32_t);
  }

  loan lend() {
    const std::scoped_lock guard(lock_);
    if (idle_.empty()) {
      idle_.push_back(&staging_.emplace_back());
      idle_.back()->number = staging_.size() - 1;
      idle_.reserve(staging_.size());  // so that giving one back cannot throw
    }
    staging_buffer* lent = idle_.back();
    idle_.pop_back();
    lent->entries.resize(infos_.size());
    return {lent, [this](staging_buffer* returned) {
              const std::scoped_lock returning(lock_);
              idle_.push_back(returned);
            }};
  }

  /// Empties a ballot into the tallies. Ballots start at different parameters, to meet less often.
  void count(staging_buffer& filled) {
    if (filled.pairs.empty()) return;
    const std::size_t copies = std::clamp<std::size_t>(own_accumulator_bytes / (bytes_ + 1), 1,
                                                       static_cast<std::size_t>(threads_));
    for (std::size_t turn = 0; turn < filled.entries.size(); ++turn) {
      const std::size_t index = (turn + filled.number) % filled.entries.size();
      if (infos_[index].source == gradient_source::noise) continue;
      count_entry(filled, index, accumulators_[index][filled.number % copies]);
    }
    filled.pairs.clear();
  }

  /// No block may be voting.
  void count_all() {
    parallel_for(threads_, staging_.size(),
                 [&](std::size_t index, std::size_t /*thread*/) { count(staging_[index]); });
  }

  [[nodiscard]] std::span<accumulator> accumulators(std::size_t parameter) {
    return accumulators_[parameter];
  }

 private:
  void count_entry(staging_buffer& filled, std::size_t index, accumulator& into) const {
    staging_buffer::entry& entry = filled.entries[index];
    const std::scoped_lock guard(into.lock);
    into.of_rows.resize(accumulator_size(infos_[index], gradient_source::rows));
    into.of_inputs.resize(accumulator_size(infos_[index], gradient_source::inputs));
    if (!entry.rows.empty()) {
      kernels_.row_gradient(entry.spec, entry.rows.data(), entry.rows.size(), into.of_rows.data());
      entry.rows.clear();
    }
    if (!entry.weighted.empty()) {
      kernels_.projected_gradient({entry.spec, filled.pairs.data(), filled.pairs.size(),
                                   entry.weighted.data(), into.of_inputs.data(), filled.panels});
    }
    if (entry.inputs == 0) return;
    into.input_sums.resize(entry.input_sums.size());
    std::ranges::transform(into.input_sums, entry.input_sums, into.input_sums.begin(), std::plus{});
    into.inputs += entry.inputs;
    entry.input_sums.clear();
    entry.inputs = 0;
  }

  kernel_table kernels_;
  int threads_;
  std::vector<tensor_info> infos_;
  std::deque<std::vector<accumulator>> accumulators_;  // by parameter, then by copy
  std::size_t bytes_ = 0;                              // of one copy of each
  std::mutex lock_;
  std::deque<staging_buffer> staging_;
  std::vector<staging_buffer*> idle_;
};

}  // namespace egg::detail::inline EGG_TARGET
