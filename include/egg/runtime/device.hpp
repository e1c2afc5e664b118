// What the optimiser and the models are written against. A device owns the parameters, and each
// of its blocks owns the activations and the noise of some members. Callers hold only handles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "egg/core/fixed_point.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/rope_table.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/core/tasks.hpp"
#include "egg/reference/tokens.hpp"
#include "egg/runtime/tensor_info.hpp"

namespace egg {

/// A parameter, numbered in the order in which it was added.
struct parameter_id {
  std::size_t index = 0;
};

namespace detail::inline EGG_TARGET {

/// Consecutive positions of an array that a block owns. Each has a row for every member.
template <class Content>
struct run_of {
  std::size_t index = 0;
  std::size_t first = 0;
  std::size_t positions = 1;

  [[nodiscard]] run_of at(std::size_t position) const { return part(position, 1); }
  /// `most` positions from `start`, or those that are left.
  [[nodiscard]] run_of part(std::size_t start, std::size_t most = SIZE_MAX) const {
    return {index, first + start, min(most, positions - start)};
  }
};

using activations = run_of<std::int16_t>;
using token_rows = run_of<std::uint32_t>;

/// The keys and values that each member of a block has seen in one layer.
struct kv_cache {
  std::size_t index = 0;
};

/// With the product as the forget gate: gated = (forget + 127) · state >> 8.
struct gru_gate {
  activations gated;
  activations state;
};

/// With the product as the candidate: state += (forget + 127) · (candidate − state) >> 8, and then
/// residual = clip(residual + state).
struct gru_blend {
  activations state;
  activations residual;
  activations forget;
};

/// out = function(clip(sum / divisor) + addend + bias). With `keep_int16` there is no function and
/// no clip, and each operation saturates to int16.
struct matmul_options {
  scale divisor{};
  activation function = activation::clip;
  bool keep_int16 = false;
  std::optional<activations> addend{};
  std::optional<parameter_id> bias{};
  /// A multiple of 32. The outputs are this row and later ones, as many as `out` has features.
  std::size_t first_row = 0;
  /// One of these at most, for one position of int8 outputs. They may not write the product's
  /// input.
  std::optional<gru_gate> gate{};
  std::optional<gru_blend> blend{};
};

// Parts of a model that a block may run fused. Their norms have no bias, and their products divide
// by `unit_variance`.

/// x += GRU(norm(x)), position after position.
struct gru_weights {
  parameter_id gain;
  parameter_id forget_input;
  parameter_id forget_state;
  parameter_id forget_bias;
  parameter_id candidate_input;
  parameter_id candidate_state;
  parameter_id candidate_bias;
};

/// x += down · function(up · norm(x)), with four times the width between the two.
struct mlp_weights {
  parameter_id gain;
  parameter_id up;
  parameter_id down;
  activation function;
};

/// The cross-entropy of logits = matrix · norm(x) + bias.
struct head_weights {
  parameter_id gain;
  parameter_id matrix;
  std::optional<parameter_id> bias;
  std::size_t classes;
  bool keep_int16;
};

/// What a block is wanted for. A CPU's is always the same; a GPU's is as large as helps and fits.
struct block_request {
  std::size_t members = 0;
  std::size_t positions = 1;
  std::size_t member_bytes = 0;    ///< that a member will need, whatever the positions
  std::size_t position_bytes = 0;  ///< and for each position that it takes together
  std::size_t fused_width = 0;     ///< of a model whose layers could all run fused
};

class device;
class residence;
struct residence_plan;
struct resident_text;

/// Whose members a block or a record holds, so that stale or foreign ones can be refused.
struct member_origin {
  const device* owner = nullptr;
  std::uint64_t epoch = 0;  ///< 0 for no step's members
  std::size_t first = 0;
};

/// Consecutive members, run through a model together. One thread uses a block at a time. Widths
/// are multiples of `feature_unit`. An operation's operands have equally many positions, and what
/// `keep_int16` left is only for `read`, `rescale` and `cross_entropy`.
class block {
 public:
  virtual ~block() = default;

  [[nodiscard]] virtual std::size_t members() const = 0;
  /// The positions that an operation should be given at once, where the model allows.
  [[nodiscard]] virtual std::size_t positions_together() const = 0;
  /// The positions that a fused operation should be given at once.
  [[nodiscard]] virtual std::size_t positions_fused() const { return positions_together(); }
  /// New activations and tokens are zero.
  virtual activations allocate_run(std::size_t features, std::size_t positions) = 0;
  activations allocate(std::size_t features) { return allocate_run(features, 1); }
  virtual token_rows allocate_tokens(std::size_t positions) = 0;
  virtual kv_cache allocate_cache(std::size_t window, std::size_t width) = 0;

  /// Becomes the members of the pairs from `first_pair` on, with the current weights and no losses.
  /// `noise` has an entry for each parameter, or none for unperturbed members.
  void begin(std::span<const noise_spec> noise, std::uint64_t first_pair) {
    origin.epoch = 0;
    start(noise, first_pair);
  }
  /// What a back end does for `begin`.
  virtual void start(std::span<const noise_spec> noise, std::uint64_t first_pair) = 0;

  /// Copies between one position and rows, one for each of the first members.
  virtual void write(activations to, matrix_view<const std::int8_t> rows) = 0;
  virtual void read(activations from, matrix_view<std::int8_t> rows) = 0;
  virtual void read(activations from, matrix_view<std::int16_t> rows) = 0;

  /// `tokens` is positions × members.
  virtual void write(token_rows to, std::span<const std::uint32_t> tokens) = 0;
  /// They may not overlap.
  virtual void copy(token_rows to, token_rows from) = 0;
  /// Each token becomes its position, counted from `first`.
  virtual void number(token_rows out, std::size_t first) = 0;
  /// The rule at each position of `ids`, reaching back to the start of their array.
  virtual void transform(token_rows out, token_rows ids, const token_rule& rule) = 0;

  virtual void embed(activations out, parameter_id table, token_rows tokens) = 0;
  virtual void normalize(activations out, activations in, parameter_id gain,
                         std::optional<parameter_id> bias) = 0;
  /// `out` must differ from `in`.
  virtual void product(activations out, activations in, parameter_id weights,
                       const matmul_options& options) = 0;
  /// Zeroes the state of each member whose token is zero, which starts a document.
  virtual void reset(activations state, token_rows tokens) = 0;
  /// out = clip(out + in).
  virtual void add(activations out, activations in) = 0;
  /// Brings the largest magnitude in each run of `size` int16 features to `peak`.
  virtual void rescale(activations values, std::size_t size, int peak) = 0;
  /// Turns the queries and keys of the positions from `first`. `qkv` is queries, keys and values,
  /// end to end.
  virtual void rope(activations qkv, const rope_table& angles, std::size_t first) = 0;
  /// Stores the keys and values of the positions from `first`, and has each attend to the cache up
  /// to its own. Positions come in order, and may start again from zero.
  virtual void attend(activations out, activations qkv, kv_cache cache, std::size_t first,
                      std::size_t heads) = 0;
  /// Takes the slices of `class_slice` logits in order. The last adds each member's cross-entropy
  /// to its loss.
  virtual void cross_entropy(activations logits, const class_range& classes,
                             token_rows targets) = 0;
  [[nodiscard]] virtual std::span<const std::int64_t> losses() = 0;

  // Each of these gives the bits of the operations above, in one kernel. Where the block has no
  // such kernel it does nothing and returns false, and the caller runs those operations.

  /// A zero among `resets` clears the member's state before that position.
  [[nodiscard]] virtual bool fused_gru(activations /*x*/, activations /*state*/,
                                       const gru_weights& /*weights*/,
                                       std::optional<token_rows> /*resets*/) {
    return false;
  }
  [[nodiscard]] virtual bool fused_mlp(activations /*x*/, const mlp_weights& /*weights*/) {
    return false;
  }
  [[nodiscard]] virtual bool fused_head(activations /*x*/, const head_weights& /*weights*/,
                                        token_rows /*targets*/) {
    return false;
  }

  /// Records that the members read these rows, or multiplied these inputs, where the parameter's
  /// votes depend on that. `embed` and `product` do it themselves.
  virtual void observe(parameter_id table, token_rows tokens) = 0;
  virtual void observe(parameter_id weights, activations in) = 0;
  /// Casts those votes for the first pairs, given their shaped fitness.
  virtual void accumulate(std::span<const std::int8_t> fitness) = 0;

  member_origin origin;
};

struct parameter_update {
  noise_spec noise;
  update_step step;
};

/// The `pooled_size` sums of each parameter, end to end.
struct gradient_sums {
  std::span<std::int64_t> sums{};
  bool with_noise = false;

  /// Removes those of the next parameter.
  std::span<std::int64_t> next(const tensor_info& info) {
    const std::span<std::int64_t> own =
        sums.first(sums.empty() ? 0 : pooled_size(info, with_noise));
    sums = sums.subspan(own.size());
    return own;
  }
};

/// Consecutive members, or stretches of text.
struct member_range {
  std::size_t first = 0;
  std::size_t count = 0;

  [[nodiscard]] std::size_t end() const { return first + count; }
  bool operator==(const member_range&) const = default;
};

/// How a device takes its members.
struct block_traits {
  std::size_t unit;   ///< fewer members take as long as this many
  bool fits_request;  ///< a block has as many units as it was asked for, and always runs them all
};

class device {
 public:
  virtual ~device() = default;

  /// Its arrays start at zero.
  virtual parameter_id add(const tensor_info& info) = 0;
  [[nodiscard]] virtual std::size_t parameter_count() const = 0;
  [[nodiscard]] virtual const tensor_info& info(parameter_id id) const = 0;

  virtual void assign(parameter_id id, slot part, std::span<const std::byte> bytes) = 0;
  /// Aligned for its elements, and valid until the next change to the device.
  [[nodiscard]] virtual std::span<const std::byte> bytes(parameter_id id, slot part) const = 0;

  template <class T>
  [[nodiscard]] std::span<const T> values(parameter_id id, slot part) const {
    const std::span<const std::byte> raw = bytes(id, part);
    return {reinterpret_cast<const T*>(raw.data()), raw.size() / sizeof(T)};
  }
  [[nodiscard]] std::span<const std::int8_t> weights(parameter_id id) const {
    return values<std::int8_t>(id, slot::weights);
  }
  void assign_weights(parameter_id id, std::span<const std::int8_t> weights) {
    assign(id, slot::weights, std::as_bytes(weights));
  }

  /// Blocks that can usefully run at once.
  [[nodiscard]] virtual int threads() const = 0;
  [[nodiscard]] virtual block_traits blocks() const = 0;
  /// A block over the parameters added so far. The device must outlive it.
  [[nodiscard]] virtual std::unique_ptr<block> make_block(const block_request& request) const = 0;

  /// Null where the host should keep these: on a CPU, or if they do not fit.
  [[nodiscard]] virtual std::shared_ptr<residence> make_residence(
      const residence_plan& /*plan*/, const resident_text& /*text*/) const {
    return nullptr;
  }

  /// One factor of the noise of the members from `first_member` on, a row for each.
  virtual void member_noise(const noise_spec& spec, factor side, std::uint64_t first_member,
                            matrix_view<std::int8_t> out) const = 0;

  /// Sums the votes of all pairs, from each one's shaped fitness and from what blocks have cast,
  /// and moves every parameter. One that is in `pool` takes its votes from there.
  virtual void update(std::span<const parameter_update> updates,
                      std::span<const std::int8_t> fitness, gradient_sums pool) = 0;

  /// Moves into `pool` what blocks have cast, and the votes of the pairs from `first_pair` on.
  virtual void take_gradient(std::span<const parameter_update> updates,
                             std::span<const std::int8_t> fitness, std::uint64_t first_pair,
                             gradient_sums pool) = 0;

  /// The optimiser raises it whenever the members that it has handed out go stale.
  std::uint64_t epoch = 1;
};

}  // namespace detail::inline EGG_TARGET

/// The block operations, which later models will add to and may change.
namespace experimental {
using detail::activations;
using detail::block;
using detail::block_request;
using detail::class_range;
using detail::kv_cache;
using detail::matmul_options;
using detail::scale_for_divisor;
using detail::token_rows;
}  // namespace experimental

}  // namespace egg
