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

#include "egg/backend/kernel_table.hpp"
#include "egg/backend/parallel.hpp"
#include "egg/backend/tensor_info.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Each thread has tallies of its own while they all fit in this, and beyond that they share.
inline constexpr std::size_t own_tally_bytes = std::size_t{16} << 20;

/// One parameter's votes. Both arrays are empty until they are first used.
struct tally {
  std::mutex lock;
  aligned_buffer<std::int32_t> of_rows;
  aligned_buffer<std::int32_t> of_inputs;  ///< transposed, since credits are the product's rows
  aligned_buffer<std::int32_t> input_sums;
  std::int32_t inputs = 0;
};

inline std::size_t tally_size(const tensor_info& info, credit_kind use) {
  if (!has_credit(info.credit, use)) return 0;
  return use == credit_kind::rows ? info.rows * vote_stride(info.cols)
                                  : info.cols * vote_stride(info.rows);
}

/// Up to a chunk of pairs, which is as many as make the product that counts them efficient.
struct ballot {
  struct entry {
    noise_spec spec{};
    aligned_buffer<std::int8_t> credits;  ///< rank · cols × vote_chunk_pairs
    std::vector<row_credit> rows;
    aligned_buffer<std::int32_t> input_sums;
    std::int32_t inputs = 0;
  };

  std::size_t number = 0;
  std::vector<std::uint64_t> pairs;
  std::vector<entry> entries;  ///< one for each parameter
  alignas(64) std::int8_t panels[vote_tile_size * vote_chunk_pairs]{};
};

class ballot_box {
 public:
  /// A ballot that goes back to the box, counted or not, when its holder is done with it.
  using loan = std::unique_ptr<ballot, std::function<void(ballot*)>>;

  ballot_box(const kernel_table& kernels, int threads) : kernels_(kernels), threads_(threads) {}

  void add(const tensor_info& info) {
    infos_.push_back(info);
    tallies_.emplace_back(info.credit == credit_kind::noise ? 0
                                                            : static_cast<std::size_t>(threads_));
    bytes_ += (tally_size(info, credit_kind::rows) + tally_size(info, credit_kind::inputs)) *
              sizeof(std::int32_t);
  }

  loan lend() {
    const std::scoped_lock guard(lock_);
    if (idle_.empty()) {
      idle_.push_back(&ballots_.emplace_back());
      idle_.back()->number = ballots_.size() - 1;
      idle_.reserve(ballots_.size());  // so that giving one back cannot throw
    }
    ballot* lent = idle_.back();
    idle_.pop_back();
    lent->entries.resize(infos_.size());
    return {lent, [this](ballot* returned) {
              const std::scoped_lock returning(lock_);
              idle_.push_back(returned);
            }};
  }

  /// Empties a ballot into the tallies. Ballots start at different parameters, to meet less often.
  void count(ballot& filled) {
    if (filled.pairs.empty()) return;
    const std::size_t copies = std::clamp<std::size_t>(own_tally_bytes / (bytes_ + 1), 1,
                                                       static_cast<std::size_t>(threads_));
    for (std::size_t turn = 0; turn < filled.entries.size(); ++turn) {
      const std::size_t index = (turn + filled.number) % filled.entries.size();
      if (infos_[index].credit == credit_kind::noise) continue;
      count_entry(filled, index, tallies_[index][filled.number % copies]);
    }
    filled.pairs.clear();
  }

  /// No block may be voting.
  void count_all() {
    parallel_for(threads_, ballots_.size(),
                 [&](std::size_t index, std::size_t /*thread*/) { count(ballots_[index]); });
  }

  [[nodiscard]] std::span<tally> tallies(std::size_t parameter) { return tallies_[parameter]; }

 private:
  void count_entry(ballot& filled, std::size_t index, tally& into) const {
    ballot::entry& entry = filled.entries[index];
    const std::scoped_lock guard(into.lock);
    into.of_rows.resize(tally_size(infos_[index], credit_kind::rows));
    into.of_inputs.resize(tally_size(infos_[index], credit_kind::inputs));
    if (!entry.rows.empty()) {
      kernels_.row_votes(entry.spec, entry.rows.data(), entry.rows.size(), into.of_rows.data());
      entry.rows.clear();
    }
    if (!entry.credits.empty()) {
      kernels_.credited_votes({entry.spec, filled.pairs.data(), filled.pairs.size(),
                               entry.credits.data(), into.of_inputs.data(), filled.panels});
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
  std::deque<std::vector<tally>> tallies_;  // by parameter, then by copy
  std::size_t bytes_ = 0;                   // of one copy of each
  std::mutex lock_;
  std::deque<ballot> ballots_;
  std::vector<ballot*> idle_;
};

}  // namespace egg::detail::inline EGG_TARGET
