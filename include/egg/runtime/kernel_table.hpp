#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/attention_task.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail::inline EGG_TARGET {

/// All that a CPU instruction set exports. core/tasks.hpp describes the data, and the operations
/// of the same names in device.hpp what each entry computes.
struct kernel_table {
  const char* name;
  std::size_t block_pairs;
  std::size_t noise_lanes;  ///< the bytes that a block keeps for each element of noise
  bool bounded_sums;        ///< whether summaries need their chunks

  void (*write)(std::int16_t* block, std::size_t features, strided<const std::int8_t> rows,
                std::size_t members);
  void (*read_bytes)(const std::int16_t* block, std::size_t features, strided<std::int8_t> rows,
                     std::size_t members);
  void (*read)(const std::int16_t* block, std::size_t features, strided<std::int16_t> rows,
               std::size_t members);

  /// Null where products need no summary.
  void (*summarize)(strided<const std::int8_t> rows, std::size_t count, std::size_t depth,
                    row_summary& summary);
  void (*member_noise)(const noise_spec& spec, factor side, std::uint64_t first_member,
                       std::size_t members, strided<std::int8_t> out);
  void (*block_noise)(const noise_spec& spec, noise_start start, std::uint64_t first_pair,
                      std::int8_t* out);
  void (*vector)(std::int16_t* out, const block_weights& vector);
  void (*embed)(std::int16_t* out, const block_weights& table, const std::uint32_t* tokens);
  void (*normalize)(std::int16_t* out, const std::int16_t* in, const std::int16_t* gain,
                    std::size_t features);
  /// Returns whether it ran in bounded 16-bit sums.
  bool (*product)(const matmul_task& task);
  void (*reset)(std::int16_t* state, const std::uint32_t* tokens, std::size_t features);
  void (*gate)(std::int16_t* out, const std::int16_t* forget, const std::int16_t* state,
               std::size_t features);
  void (*blend)(std::int16_t* state, std::int16_t* residual, const std::int16_t* forget,
                const std::int16_t* candidate, std::size_t features);
  void (*add)(std::int16_t* out, const std::int16_t* in, std::size_t features);
  void (*rescale)(std::int16_t* values, std::size_t features, std::size_t size, int peak);
  void (*rope)(std::int16_t* values, std::size_t features, std::size_t rotated_features,
               const std::int16_t* angles, std::size_t head_size);
  void (*attention)(const block_attention_task& task);
  void (*softmax_terms)(const std::int16_t* logits, std::size_t features, const class_range& range,
                        const std::uint32_t* targets, slice_terms* sums);
  void (*project)(const projection_task& task);
  /// Row i of `credits`, which are `gradient_chunk_pairs` apart, gets row i of `sums` times
  /// `factors`.
  void (*weighted_noise)(const std::int16_t* sums, std::size_t count, const std::int16_t* factors,
                         std::int8_t* weighted);
  void (*gradient)(const gradient_task& task);
  void (*projected_gradient)(const projected_gradient_task& task);
  /// Adds fitness · a[row] · bᵀ to each of those rows, which are gradient_stride(b_size) apart.
  void (*row_gradient)(const noise_spec& spec, const row_read* rows, std::size_t count,
                       std::int32_t* gradient);
  void (*update)(const update_task& task);
};

}  // namespace egg::detail::inline EGG_TARGET
