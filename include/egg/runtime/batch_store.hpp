// Where a training run keeps its text, its members' recurrent states and their losses. A GPU keeps
// them beside the weights, so that a step sends it a few numbers and gets a few back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/data_order.hpp"
#include "egg/reference/shaping.hpp"
#include "egg/runtime/reducer.hpp"

namespace egg::detail::inline EGG_TARGET {

/// How losses become each pair's weight in the gradient.
struct loss_shaping {
  shaping_rule rule;
  bool by_rank;
  /// An estimator that accumulates block by block cannot wait for this step's mean difference.
  bool by_last_scale;
};

/// The hashed tables of the latest 2, 3, … tokens.
struct ngram_tables {
  std::vector<std::uint32_t> rows{};  ///< of each
  bool zero_starts_document = true;
};

struct batch_plan {
  std::size_t population;
  std::size_t members;     ///< of the first shard, which starts at member 0
  std::size_t group;       ///< members that read one stream of text; 1 where there are no pairs
  std::size_t state_size;  ///< of a member
  bool shares_states;      ///< a pair's members both take the mean of their states
  loss_shaping shaping;

  std::uint64_t text_size;
  std::vector<std::uint32_t> token_lengths;  ///< in bytes; none where the tokens are bytes
  /// As `corpus::read`.
  std::function<void(std::uint64_t, std::span<std::uint32_t>, std::span<std::uint32_t>)> read;
  ngram_tables ngrams{};
};

/// Some members in a block, and the buffers in which their model expects its inputs.
struct batch {
  block* executor;
  member_range members;
  token_rows inputs;
  token_rows targets;
  std::span<const activations> states;
  std::span<const token_rows> ngram_inputs{};
};

using state_buffer = aligned_buffer<std::int8_t>;

/// Threads may load, save and accumulate different batches at once. On a GPU these calls only
/// record work, until `totals`.
class batch_store {
 public:
  virtual ~batch_store() = default;

  /// The shard's states on the host, members × state size. After a change, call `set_shard`.
  virtual state_buffer& states() = 0;
  /// Says whose states that buffer now has.
  virtual void set_shard(member_range shard) = 0;

  /// The steps that a process which has all members may begin before it calls `totals`.
  [[nodiscard]] virtual std::size_t most_queued() const { return 1; }
  /// After `queued` others since the last `totals`. `last_scale` is the mean |d| of the last step
  /// before those that had one, in Q32.
  virtual void begin_step(const data_order& order, int128 last_scale, std::size_t queued) = 0;
  /// Gives the members their text and their states.
  virtual void load(const batch& members) = 0;
  /// Takes their states and their losses.
  virtual void save(const batch& members) = 0;
  /// Adds their share to the gradients that depend on what they read.
  virtual void accumulate(const batch& members) = 0;
  /// The weights of all pairs, or of the shard's if they are all that `ranks` needs.
  virtual pair_weights shape(reducer& ranks) = 0;
  /// Of each queued step, over the whole population. It waits for their end.
  virtual std::vector<step_totals> totals() = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
