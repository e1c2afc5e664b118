// What models and the optimiser run their operations on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "egg/estimators/credits.hpp"
#include "egg/ops/list.hpp"
#include "egg/runtime/draw_scorer.hpp"

namespace egg {

/// A parameter, numbered in the order in which it was added.
struct parameter_id {
  std::size_t index = 0;
};

namespace detail::inline EGG_TARGET {

class executor {
 public:
  virtual ~executor() = default;

  /// `program` runs an operation on the host where this is false.
  [[nodiscard]] virtual bool supports(const operation& op) const = 0;
  virtual void run(const operation& op, position_range at) = 0;

  /// Runs the first few operations as one kernel that stores all their outputs, and returns how
  /// many. That is 0 if it has no such kernel.
  [[nodiscard]] virtual std::size_t run_fused(std::span<const operation> /*ops*/,
                                              position_range /*at*/) {
    return 0;
  }
  /// Runs a whole stage of a `program` as one kernel that stores only the stage's results. It
  /// returns false, with nothing done, if it has no such kernel.
  [[nodiscard]] virtual bool run_stage(std::span<const operation> /*ops*/, position_range /*at*/) {
    return false;
  }
};

/// The positions that an executor likes to take at once.
struct tiling {
  std::size_t run = 1;        ///< through one stage of a model, before the next stage
  std::size_t tile = 1;       ///< through one operation, before the next
  std::size_t attention = 1;  ///< the tile of a stage that attends
};

/// What a block is wanted for, from which a device chooses its executor, its size and its tiling.
struct block_request {
  std::size_t members = 0;
  std::size_t positions = 1;
  bool is_perturbed = true;
  std::span<const operation> ops{};
  // The bytes that one member needs:
  std::size_t member_bytes = 0;  ///< however positions are tiled
  std::size_t run_bytes = 0;     ///< for each position of a run
  std::size_t tile_bytes = 0;    ///< for each position of a tile
};

class device;

/// Whose members a block or a record holds, so that stale or foreign ones can be refused.
struct member_origin {
  const device* owner = nullptr;
  std::uint64_t epoch = 0;  ///< 0 for no step's members
  std::size_t first = 0;
};

/// Consecutive members of a population, or chunks of a text.
struct member_range {
  std::size_t first = 0;
  std::size_t count = 0;

  [[nodiscard]] std::size_t end() const { return first + count; }
  bool operator==(const member_range&) const = default;
};

/// A micro-batch: the executor of some consecutive members, with their activations and their noise.
/// One thread uses it at a time.
class block : public executor {
 public:
  [[nodiscard]] virtual std::size_t members() const = 0;
  [[nodiscard]] virtual tiling tiles() const = 0;

  /// Adds a buffer of zeros with that shape, and returns its index. Activations on lanes or on a
  /// GPU have a multiple of `feature_unit` features.
  virtual std::size_t allocate(const buffer& shape) = 0;
  activations make_activations(std::size_t features, std::size_t positions = 1,
                               buffer_kind kind = buffer_kind::bytes) {
    return {made({kind, 0, features, positions})};
  }
  token_rows make_tokens(std::size_t positions) {
    return {made({buffer_kind::tokens, 0, 1, positions})};
  }
  kv_cache make_cache(std::size_t window, std::size_t width) {
    return {made(cache_shape(window, width))};
  }

  /// Kernels keep up to four positions side by side.
  static buffer cache_shape(std::size_t window, std::size_t width) {
    require(window <= max_window, "a cache may have 4096 positions at most");
    return {buffer_kind::cache, 0, 2 * width, round_up(window, 4)};
  }

  /// Becomes the members of the pairs from `first_pair` on, with the current weights and no losses.
  /// `noise` has an entry for each parameter, or none for unperturbed members.
  void begin(std::span<const noise_spec> noise, std::uint64_t first_pair) {
    origin.epoch = 0;
    noise_.assign(noise.begin(), noise.end());
    first_pair_ = first_pair;
    start();
  }
  [[nodiscard]] std::span<const noise_spec> noise() const { return noise_; }
  [[nodiscard]] std::uint64_t first_pair() const { return first_pair_; }

  /// These copy between one position and rows, one for each of the first members.
  virtual void write(activations to, std::size_t position, const_rows rows) = 0;
  virtual void read(activations from, std::size_t position, byte_rows rows) = 0;
  virtual void read(activations from, std::size_t position, matrix_view<std::int16_t> rows) = 0;
  /// `ids` is positions × features × members.
  virtual void write(token_rows to, position_range at, std::span<const std::uint32_t> ids) = 0;
  virtual void read(token_rows from, position_range at, std::span<std::uint32_t> ids) = 0;
  [[nodiscard]] virtual std::span<const std::int64_t> losses() = 0;

  /// These record that the members looked up those rows, or multiplied those inputs, where the
  /// parameter's gradient depends on that. `embed_op` and `linear_op` do it themselves.
  virtual void observe(table_part table, token_rows tokens, position_range at) = 0;
  virtual void observe(matrix_part weights, activations in, position_range at) = 0;
  /// Adds to those gradients the share of the first pairs, given their shaped fitness.
  virtual void accumulate(std::span<const std::int8_t> weights) = 0;

  /// Adds to the gradients under node perturbation.
  virtual void credit(const layer_credit& given) = 0;
  /// One that works in the device's own memory, or null. The block must outlive it.
  [[nodiscard]] virtual std::unique_ptr<draw_scorer> make_scorer() { return nullptr; }

  member_origin origin;

 private:
  /// The executor's part of `begin`.
  virtual void start() = 0;

  buffer made(buffer shape) {
    shape.index = allocate(shape);
    return shape;
  }

  aligned_buffer<noise_spec> noise_;
  std::uint64_t first_pair_ = 0;
};

// What every block requires of its caller, so that all refuse alike.

inline void require_block_width(const buffer& shape) {
  require(shape.kind == buffer_kind::tokens || shape.features % feature_unit == 0,
          "a block's widths must be multiples of 16");
}

inline void require_noise_for_all(std::span<const noise_spec> noise, std::size_t parameters) {
  require(noise.empty() || noise.size() == parameters, "make a new block after adding a parameter");
}

inline void require_within(const parameter_part& part, std::size_t size) {
  require(part.first % 32 == 0 && part.first + part.size <= size, "the parameter has no such rows");
}

}  // namespace detail::inline EGG_TARGET

namespace experimental {
using detail::block;
using detail::block_request;
}  // namespace experimental

}  // namespace egg
