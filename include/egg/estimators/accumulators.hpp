// Gradients that depend on what a block saw, and so cannot wait for the end of the step. Each block
// puts its fitness-weighted noise in a staging buffer. One matmul adds a full buffer to an
// accumulator, and the update takes the accumulators' sum. Integer sums are the same in any order,
// so it does not matter which of them a pair went through.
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
#include "egg/core/parallel.hpp"
#include "egg/core/tasks.hpp"
#include "egg/estimators/credits.hpp"
#include "egg/estimators/estimators.hpp"
#include "egg/ops/kernel_table.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Each thread has accumulators of its own while all of them fit in this. Beyond that they share.
inline constexpr std::size_t own_accumulator_bytes = std::size_t{16} << 20;

/// One parameter's gradient so far. Its arrays are empty until they are first used.
struct accumulator {
  std::mutex lock;
  aligned_buffer<std::int32_t> of_rows;
  aligned_buffer<std::int32_t> of_inputs;  ///< transposed, since b̃ gives the matmul's rows
  aligned_buffer<std::int32_t> input_sums;
  std::int32_t inputs = 0;
  aligned_buffer<std::int64_t> of_credits;
};

/// A parameter, as an estimator sees it.
struct observed_tensor {
  gradient_source source;
  std::size_t rows;
  std::size_t cols;
  const std::int16_t* centre = nullptr;  ///< of its inputs, for the projected estimator
};

inline std::size_t accumulator_size(const observed_tensor& info, gradient_source use) {
  if (!has_source(info.source, use)) return 0;
  return use == gradient_source::rows ? info.rows * gradient_stride(info.cols)
                                      : info.cols * gradient_stride(info.rows);
}

inline std::size_t accumulator_bytes(const observed_tensor& info) {
  if (info.source == gradient_source::credits) return info.rows * info.cols * sizeof(std::int64_t);
  return (accumulator_size(info, gradient_source::rows) +
          accumulator_size(info, gradient_source::inputs)) *
         sizeof(std::int32_t);
}

/// The most that a staging buffer holds of a parameter, where pairs read that many tokens.
inline std::size_t staged_bytes(const observed_tensor& info, std::size_t rank, std::size_t tokens) {
  return gradient_chunk_pairs *
         ((has_source(info.source, gradient_source::inputs) ? rank * info.cols : 0) +
          (has_source(info.source, gradient_source::rows) ? 2 * tokens * sizeof(row_read) : 0));
}

/// The weighted noise of up to a chunk of pairs, which is enough for an efficient matmul.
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
  row_records tables;
  alignas(64) std::int8_t panels[gradient_tile_size * gradient_chunk_pairs]{};
};

class accumulator_pool {
 public:
  /// A staging buffer that goes back to the pool, flushed or not, when its holder is done with it.
  using loan = std::unique_ptr<staging_buffer, std::function<void(staging_buffer*)>>;

  accumulator_pool(const kernel_table& kernels, int threads)
      : kernels_(&kernels), threads_(threads) {}

  void add(const observed_tensor& info) {
    infos_.push_back(info);
    accumulators_.emplace_back(
        info.source == gradient_source::noise ? 0 : static_cast<std::size_t>(threads_));
    bytes_ += accumulator_bytes(info);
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

  /// Empties a staging buffer into the accumulators. Buffers start at different parameters, so
  /// that their threads wait for each other less often.
  void flush(staging_buffer& filled) {
    if (filled.pairs.empty()) return;
    for (std::size_t turn = 0; turn < filled.entries.size(); ++turn) {
      const std::size_t index = (turn + filled.number) % filled.entries.size();
      if (infos_[index].source == gradient_source::noise) continue;
      flush_entry(filled, index, accumulator_of(filled, index));
    }
    filled.pairs.clear();
  }

  /// A frozen parameter takes none.
  void credit(staging_buffer& own, const layer_credit& given) {
    std::vector<std::size_t> tables;
    for (std::size_t i = 0; i < given.parameters.size(); ++i) {
      const observed_tensor& info = infos_[given.parameters[i]];
      if (info.source == gradient_source::row_credits) tables.push_back(i);
      if (info.source != gradient_source::credits) continue;
      accumulator& into = accumulator_of(own, given.parameters[i]);
      const std::scoped_lock guard(into.lock);
      into.of_credits.resize(info.rows * info.cols);
      add_credits(*kernels_, given, i, {into.of_credits.data(), info.rows, info.cols});
    }
    if (tables.empty()) return;
    require_looked_up(given);
    append_rows(own.tables, given, tables);
  }

  /// Calls `use(the records of all tables' credits)`, and forgets them. No block may be crediting.
  template <class Use>
  void spend_records(const Use& use) {
    std::vector<std::span<const std::uint32_t>> all;
    all.reserve(staging_.size());
    for (const staging_buffer& each : staging_) all.emplace_back(each.tables);
    use(all);
    for (staging_buffer& each : staging_) each.tables.clear();
  }

  /// No block may be accumulating.
  void flush_all() {
    parallel_for(threads_, staging_.size(),
                 [&](std::size_t index, std::size_t /*thread*/) { flush(staging_[index]); });
  }

  [[nodiscard]] std::span<const observed_tensor> tensors() const { return infos_; }
  [[nodiscard]] std::span<accumulator> accumulators(std::size_t parameter) {
    return accumulators_[parameter];
  }

 private:
  accumulator& accumulator_of(const staging_buffer& own, std::size_t parameter) {
    const std::size_t copies = std::clamp<std::size_t>(own_accumulator_bytes / (bytes_ + 1), 1,
                                                       static_cast<std::size_t>(threads_));
    return accumulators_[parameter][own.number % copies];
  }

  void flush_entry(staging_buffer& filled, std::size_t index, accumulator& into) const {
    staging_buffer::entry& entry = filled.entries[index];
    const std::scoped_lock guard(into.lock);
    into.of_rows.resize(accumulator_size(infos_[index], gradient_source::rows));
    into.of_inputs.resize(accumulator_size(infos_[index], gradient_source::inputs));
    if (!entry.rows.empty()) {
      kernels_->on_rows<row_gradient_op>()(entry.spec, entry.rows.data(), entry.rows.size(),
                                           into.of_rows.data());
      entry.rows.clear();
    }
    if (!entry.weighted.empty()) {
      kernels_->on_rows<projected_gradient_op>()({entry.spec, filled.pairs.data(),
                                                  filled.pairs.size(), entry.weighted.data(),
                                                  into.of_inputs.data(), filled.panels});
    }
    if (entry.inputs == 0) return;
    into.input_sums.resize(entry.input_sums.size());
    std::ranges::transform(into.input_sums, entry.input_sums, into.input_sums.begin(), std::plus{});
    into.inputs += entry.inputs;
    entry.input_sums.clear();
    entry.inputs = 0;
  }

  const kernel_table* kernels_;
  int threads_;
  std::vector<observed_tensor> infos_;
  std::deque<std::vector<accumulator>> accumulators_;  // by parameter, then by copy
  std::size_t bytes_ = 0;                              // of one copy of each
  std::mutex lock_;
  std::deque<staging_buffer> staging_;
  std::vector<staging_buffer*> idle_;
};

}  // namespace egg::detail::inline EGG_TARGET
