// Low-rank changes to the matrices that write to the residual stream: W + B A. While B is tuned it
// has scales of its own, so that no update is lost to the rounding of W. Afterwards it is added to
// W's floats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/llm/products.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The rows of A.
inline constexpr std::size_t change_rank = 64;

struct weight_change {
  std::size_t matrix;           ///< as `output_matrix` numbers them
  aligned_buffer<float> basis;  ///< A: rank × inputs
  aligned_buffer<float> gains;  ///< B: outputs × rank
};

/// Adds B A to the layer's weights, which are laid out as in its file.
inline void add_change(const packed_linear& layer, const weight_change& change,
                       std::span<float> weights) {
  if (!layer.is_transposed) {
    combine_rows<arch::portable>({{weights.data(), layer.outputs, layer.inputs},
                                  {weights.data(), layer.inputs},
                                  {change.basis.data(), change_rank, layer.inputs},
                                  {change.gains.data(), change_rank}});
    return;
  }
  aligned_buffer<float> terms(change.gains.size());
  for (std::size_t i = 0; i < terms.size(); ++i)
    terms[i % change_rank * layer.outputs + i / change_rank] = change.gains[i];
  combine_rows<arch::portable>({{weights.data(), layer.inputs, layer.outputs},
                                {weights.data(), layer.outputs},
                                {terms.data(), change_rank, layer.outputs},
                                {change.basis.data(), 1, layer.inputs}});
}

/// y += B z with z = A x, and for a member of a population also ± a (b · z).
class low_rank_term {
 public:
  /// A takes x as it is rounded for `beside`.
  low_rank_term(const matmul_engine& engine, const packed_linear& beside,
                std::span<const float> basis)
      : into{float_tensor(basis), change_rank, beside.inputs, false},
        back{float_tensor(basis), beside.outputs, change_rank, false},
        memory_(engine.packed_bytes(into) + engine.packed_bytes(back)) {
    into.smoothing = beside.smoothing;
    back.smoothing = feature_smoothing(change_rank);
    into.packed = memory_.data();
    back.packed = memory_.data() + engine.packed_bytes(into);
    for (packed_linear* each : {&into, &back}) each->band_stride = engine.band_bytes(*each);
    engine.pack(into, into.stored, [] {});
  }
  low_rank_term(low_rank_term&&) = default;

  void set_gains(const matmul_engine& engine, std::span<const float> gains) {
    engine.pack(back, float_tensor(gains), [] {});
  }

  packed_linear into;
  packed_linear back;
  aligned_buffer<float> noise_a;  ///< pairs × outputs
  aligned_buffer<float> noise_b;  ///< pairs × rank

 private:
  aligned_buffer<std::byte> memory_;
};

}  // namespace egg::detail::inline EGG_TARGET
