// GPUs: as back ends, and as streams on which to call kernels. Link the CMake target egg::cuda,
// egg::hip, egg::metal or egg::vulkan for the functions named after it. No toolkit's header is
// needed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "egg/egg.hpp"

namespace egg {

/// Throws if the device cannot be used, or fails its known-answer check with every instruction.
/// The thread's current device is left as it was, so make it this one unless you use both.
backend cuda_backend(int device = 0);
backend hip_backend(int device = 0);
backend metal_backend(int device = 0);
/// Discrete GPUs have the first numbers, and software devices the last.
backend vulkan_backend(int device = 0);

/// Noise with a row for each member, or with `paired` for each two: the second then negates a.
struct gpu_perturbation {
  perturbation noise{};
  bool paired = false;
};

/// One of a `gru_cell`'s matrices.
struct gpu_weights {
  matrix_view<const std::int8_t> values{};
  std::optional<gpu_perturbation> noise{};
};

namespace detail::gpu {
struct direct_stream;
}  // namespace detail::gpu

/// The kernels of the same names, with the same bits, on device memory. A call queues its work and
/// returns. Every row must start at a multiple of 16 bytes and, but for logits, have a multiple of
/// 16 values. One thread uses it at a time.
class gpu_stream {
 public:
  using input = matrix_view<const std::int8_t>;
  using output = matrix_view<std::int8_t>;

  explicit gpu_stream(std::shared_ptr<detail::gpu::direct_stream> stream);

  /// x wᵀ. The weights are plain rows: a GPU needs no packing.
  void gemm(input x, input w, matrix_view<std::int32_t> y) const;
  void gemm(input x, input w, const requantize<>& rule) const;
  void gemm(input x, input w, const gpu_perturbation& noise, matrix_view<std::int32_t> y) const;
  void gemm(input x, input w, const gpu_perturbation& noise, const requantize<>& rule) const;

  /// Makes the noise of some pairs of a population, a row of a and of b for each, from the even
  /// member `first` on.
  gpu_perturbation noise(const population& members, parameter_id id, std::size_t first, output a,
                         output b) const;

  /// The host cannot see the tokens, so one that is not a row gives zeros.
  void embed(input table, std::span<const std::uint32_t> tokens, const gpu_perturbation& noise,
             output out) const;
  void perturb_vector(input values, const gpu_perturbation& noise, output out) const;

  /// The rows of the state lie end to end, and `workspace` is three times its size.
  void gru_step(input x, const gru_cell<gpu_weights>& cell, output state,
                std::span<std::byte> workspace) const;

  void layernorm(input x, input gain, input bias, output out) const;
  void rescale(matrix_view<const std::int16_t> x, output out, int peak = 127) const;

  /// `angles` is a copy of rows of a `rope_table`, one for each row of x.
  void rope(output x, matrix_view<const std::int16_t> angles) const;

  /// `workspace` has `attention_bytes(k, options)` or more. `out` may not be q.
  void attention(input q, input k, input v, output out, std::span<std::byte> workspace,
                 const attention_options& options = {}) const;
  static std::size_t attention_bytes(input k, const attention_options& options = {});

  /// The host cannot see the targets, so one that is not a class gives the loss −1.
  void cross_entropy(matrix_view<const std::int16_t> logits, std::span<const std::uint32_t> targets,
                     std::span<std::int32_t> losses) const;

 private:
  std::shared_ptr<detail::gpu::direct_stream> stream_;
};

/// `stream` is a `cudaStream_t` or a `hipStream_t` of the current device, or null for the default
/// one. It must outlive the result.
gpu_stream cuda_stream(void* stream = nullptr);
gpu_stream hip_stream(void* stream = nullptr);

}  // namespace egg
