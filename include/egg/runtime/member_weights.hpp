#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <type_traits>
#include <vector>

#include "egg/runtime/cpu_tensor.hpp"
#include "egg/runtime/executor.hpp"

namespace egg::detail::inline EGG_TARGET {

/// How a CPU's block lays out its activations and its noise.
enum class layout : std::uint8_t {
  rows,  ///< a row for each member, as the public kernels take them
  lanes  ///< a SIMD lane for each pair, so that norms, gates and the softmax are vertical
};

/// The parameters as one block's members see them: the shared weights, with those members' noise.
template <layout Layout>
class member_weights {
  static constexpr bool on_lanes = Layout == layout::lanes;

 public:
  /// At most `noise_bytes` of noise are kept from token to token. The rest is remade for each use.
  member_weights(const kernel_table& kernels, const std::deque<cpu_tensor>& tensors,
                 std::size_t members, std::size_t noise_bytes)
      : kernels_(&kernels), members_(members), noise_room_(noise_bytes) {
    for (const cpu_tensor& tensor : tensors) parameters_.push_back({&tensor});
  }

  /// `noise` must stay valid until the next call.
  void begin(std::span<const noise_spec> noise, std::uint64_t first_pair) {
    require_noise_for_all(noise, parameters_.size());
    noise_ = noise;
    first_pair_ = first_pair;
    room_left_ = noise_room_;
    for (parameter& each : parameters_) each.is_made = false;
  }

  /// Valid until the next call for any matrix or table.
  const auto& matrix(const parameter_part& part, bool is_multiplied) {
    parameter& chosen = parameters_[part.parameter];
    const cpu_tensor& tensor = *chosen.tensor;
    const bool is_whole = part.first == 0 && part.size == tensor.info.rows;
    if (is_whole && chosen.is_made && has_all_for(chosen.kept, is_multiplied))
      return chosen.kept.weights;

    require_within(part, tensor.info.rows);
    const noise_spec spec = spec_of(part);
    if (is_whole && !chosen.is_made && noise_bytes(spec) <= room_left_) {
      chosen.is_made = true;
      room_left_ -= noise_bytes(spec);
    }
    perturbed& made = is_whole && chosen.is_made ? chosen.kept : remade_matrix_;
    const std::size_t cols = tensor.info.cols;
    make(made, {tensor.weights() + part.first * cols, part.size, cols}, spec, {part.first, 0});
    if constexpr (on_lanes) {
      made.summary = tensor.summary;
      if (made.summary.corrections != nullptr) made.summary.corrections += part.first;
      if (made.summary.chunks != nullptr) made.summary.chunks += summary_chunks(part.first, cols);
    } else if (is_multiplied) {
      made.weights.packed = tensor.packed_rows(*kernels_, part);
    }
    return made.weights;
  }

  /// Each member's copy, valid until the next call for the same vector.
  auto vector(const vector_part& part) {
    if (!part) return copies_of(nullptr, 0);
    parameter& chosen = parameters_[part.parameter];
    const bool is_whole = part.size == chosen.tensor->info.cols;
    if (!chosen.is_made || !is_whole) {
      require_within(part, chosen.tensor->info.cols);
      noise_spec spec = spec_of(part);
      spec.b_size = part.size;
      make(remade_vector_, {chosen.tensor->weights() + part.first, 1, part.size}, spec,
           {part.first, part.first});
      chosen.copies.resize(max(chosen.copies.size(), part.size * members_));
      if constexpr (on_lanes) {
        kernels_->on_lanes<perturb_vector_op>()({chosen.copies.data(), part.size, false},
                                                remade_vector_.weights);
      } else {
        kernels_->on_rows<perturb_vector_op>()({chosen.copies.data(), members_, part.size},
                                               remade_vector_.weights);
      }
      chosen.is_made = is_whole;
    }
    return copies_of(chosen.copies.data(), part.size);
  }

 private:
  using element = std::conditional_t<on_lanes, std::int16_t, std::int8_t>;

  /// Some weights as a kernel takes them, and what that points to.
  struct perturbed {
    std::conditional_t<on_lanes, block_weights, row_weights> weights{};
    row_summary summary{};   // on lanes
    perturbation factors{};  // on rows
    aligned_buffer<std::int8_t> noise{};
  };

  struct parameter {
    const cpu_tensor* tensor;
    perturbed kept{};                  // of a matrix, where there is room for its noise
    aligned_buffer<element> copies{};  // of a vector, or of a part of it
    bool is_made = false;              // either of them, whole and for these members
  };

  /// A tied table is first looked up, and only then multiplied.
  static bool has_all_for([[maybe_unused]] const perturbed& made,
                          [[maybe_unused]] bool is_multiplied) {
    if constexpr (!on_lanes) return !is_multiplied || made.weights.packed != nullptr;
    return true;
  }

  auto copies_of(const element* values, [[maybe_unused]] std::size_t size) const {
    if constexpr (on_lanes) {
      return values;
    } else {
      return const_rows(values, size == 0 ? 0 : members_, size);
    }
  }

  [[nodiscard]] noise_spec spec_of(const parameter_part& part) const {
    noise_spec spec = noise_.empty() ? noise_spec{} : noise_[part.parameter];
    spec.a_size = part.size;
    return spec;
  }

  /// On lanes, the members of a pair share theirs.
  [[nodiscard]] std::size_t noise_bytes(const noise_spec& spec) const {
    if (noise_.empty()) return 0;
    return spec.rank * (spec.a_size + spec.b_size) * (on_lanes ? members_ / 2 : members_);
  }

  void make(perturbed& made, const_rows values, const noise_spec& spec, noise_start start) const {
    made.noise.resize(max(made.noise.size(), noise_bytes(spec)));
    std::int8_t* const bytes = noise_.empty() ? nullptr : made.noise.data();
    if constexpr (on_lanes) {
      made.weights = {values.data(), values.rows(), values.cols(), &made.summary, spec, bytes};
      if (bytes != nullptr) kernels_->on_lanes<noise_op>()(spec, start, first_pair_, bytes);
    } else {
      made.weights = {values, nullptr, bytes == nullptr ? nullptr : &made.factors};
      if (bytes == nullptr) return;
      const byte_rows a(bytes, members_, spec.rank * spec.a_size);
      const byte_rows b(a.row(members_), members_, spec.rank * spec.b_size);
      kernels_->on_rows<noise_op>()(spec, factor::a, 2 * first_pair_, a, start.a);
      kernels_->on_rows<noise_op>()(spec, factor::b, 2 * first_pair_, b, start.b);
      made.factors = {a, b, spec.rank, spec.multiplier, spec.shift};
    }
  }

  const kernel_table* kernels_;
  std::size_t members_;
  std::size_t noise_room_;
  std::vector<parameter> parameters_;
  perturbed remade_matrix_;
  perturbed remade_vector_;
  std::span<const noise_spec> noise_;
  std::uint64_t first_pair_ = 0;
  std::size_t room_left_ = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
