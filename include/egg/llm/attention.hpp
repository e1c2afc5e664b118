// A layer's attention for a batch of tokens from any number of sequences.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "egg/llm/config.hpp"
#include "egg/llm/kv_cache.hpp"
#include "egg/llm/products.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The rows of a batch that continue one sequence.
struct batch_part {
  sequence_cache* cache;
  row_range rows;
  std::size_t position;  ///< of the first
};

class batch_attention {
 public:
  batch_attention(const llm_config& config, const matmul_engine& engine, std::size_t batch)
      : config_(config),
        engine_(engine),
        group_(config.heads / config.kv_heads),
        keys_at_(padded(config.heads)),
        values_at_(keys_at_ + padded(config.kv_heads)),
        projected_(batch, values_at_ + padded(config.kv_heads)),
        angles_(batch, config.head_size),
        places_(batch),
        scratch_(static_cast<std::size_t>(engine.threads())) {}

  [[nodiscard]] std::size_t page_bytes() const {
    return config_.kv_heads * 2 * head(0).half_bytes();
  }

  /// Where the queries, keys and values go.
  [[nodiscard]] strided<float> inputs() { return projected_.from(0); }

  /// Threads may set different rows.
  void set_position(std::size_t row, std::size_t position) {
    if (config_.rope) config_.rope->angles_at(position, angles_.from(row).data);
  }

  /// Caches the keys and values of all the parts' rows, and attends for those from `first_row` on.
  void run(std::size_t layer, std::span<const batch_part> parts, std::size_t first_row,
           float_rows& out) {
    chunks_.clear();
    bool is_one_chunk_each = first_row == 0;
    for (const batch_part& part : parts) {
      for (std::size_t i = 0; i < part.rows.count; ++i)
        places_[part.rows.first + i] = part.cache->append(layer);
      const std::size_t skipped = first_row - std::min(first_row, part.rows.first);
      const std::size_t end = part.rows.count * group_;
      for (std::size_t first = skipped * group_; first < end; first += query_chunk)
        chunks_.push_back({&part, {first, std::min(query_chunk, end - first)}});
      is_one_chunk_each = is_one_chunk_each && end <= query_chunk;
    }
    const std::size_t heads = config_.kv_heads;
    if (!is_one_chunk_each) {
      // Neighbouring positions share the lines of a page, so a task takes a page's worth.
      const std::size_t rows = parts.back().rows.first + parts.back().rows.count;
      parallel_for(engine_.threads(), heads * ceil_div(rows, page_positions),
                   [&](std::size_t index, std::size_t /*worker*/) {
                     const std::size_t first = index / heads * page_positions;
                     append({first, std::min(page_positions, rows - first)}, index % heads);
                   });
    }
    parallel_for(engine_.threads(), heads * chunks_.size(),
                 [&](std::size_t index, std::size_t worker) {
                   const query_range& chunk = chunks_[index / heads];
                   if (is_one_chunk_each) append(chunk.part->rows, index % heads);
                   attend(layer, chunk, index % heads, scratch_[worker], out);
                 });
  }

 private:
  struct query_range {
    const batch_part* part;
    row_range queries;
  };

  /// Each matrix's outputs start a band, but GPT-2 has one matrix for all three.
  [[nodiscard]] std::size_t padded(std::size_t heads) const {
    return round_up(heads * config_.head_size, config_.is_gpt2() ? 1 : scaled_block_size);
  }

  [[nodiscard]] kv_head head(std::size_t index) const {
    return {index, config_.head_size, engine_.is_int8()};
  }

  void append(row_range rows, std::size_t index) {
    const std::size_t size = config_.head_size;
    for (std::size_t row = rows.first; row < rows.first + rows.count; ++row) {
      const auto at = [&](std::size_t col) { return projected_.from(row, col).data; };
      const std::size_t key = keys_at_ + index * size;
      if (config_.rope) {
        const float* const angles = angles_.from(row).data;
        engine_.kernel<float_rope_op>()(at(index * group_ * size), group_, size, angles);
        engine_.kernel<float_rope_op>()(at(key), 1, size, angles);
      }
      engine_.kernel<append_kv_op>()(head(index), places_[row], at(key),
                                     at(values_at_ + index * size));
    }
  }

  void attend(std::size_t layer, const query_range& chunk, std::size_t index,
              aligned_buffer<float>& scratch, float_rows& out) {
    const batch_part& part = *chunk.part;
    const std::size_t size = config_.head_size;
    float scale =
        config_.scales_by_head_size ? divide(1.0F, square_root(static_cast<float>(size))) : 1;
    if (config_.scales_by_layer) scale = divide(scale, static_cast<float>(layer + 1));
    const std::size_t stride = attention_scratch_stride(size, part.position + part.rows.count);
    if (scratch.size() < query_chunk * stride) scratch.resize(query_chunk * stride);
    const std::size_t col = index * group_ * size;
    engine_.kernel<float_attention_op>()(
        {.extents = part.cache->extents(layer).data(),
         .head = head(index),
         .queries = {projected_.from(part.rows.first, col).data, projected_.stride},
         .out = out.from(part.rows.first, col),
         .group = group_,
         .first_position = part.position,
         .first = chunk.queries.first,
         .count = chunk.queries.count,
         .scale = scale,
         .scratch = scratch.data()});
  }

  llm_config config_;
  matmul_engine engine_;
  std::size_t group_;  // of queries, for each head of keys
  std::size_t keys_at_;
  std::size_t values_at_;
  float_rows projected_;
  float_rows angles_;
  std::vector<kv_extent> places_;  // of each row's key and value
  std::vector<query_range> chunks_;
  std::vector<aligned_buffer<float>> scratch_;
};

}  // namespace egg::detail::inline EGG_TARGET
