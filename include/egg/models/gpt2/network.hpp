// GPT-2, in either precision:
//
//   x = embedding[token] + positions[t]
//   in each layer   x += attention(norm(x) W_qkv) W_o
//                   x += gelu(norm(x) W_in) W_out
//   logits = norm(x) embeddingᵀ
//
// No sum is shared between threads, and none crosses rows but attention's, which takes its keys in
// order. So neither the threads nor the batches change a bit.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "egg/io/large_buffer.hpp"
#include "egg/models/gpt2/checkpoint.hpp"
#include "egg/models/gpt2/products.hpp"
#include "egg/models/gpt2/weights.hpp"

namespace egg::detail::inline EGG_TARGET {

class gpt2_network {
 public:
  /// The rows whose logits are held at once.
  static constexpr std::size_t logit_rows = 48;

  /// `probe` is the tokens of some ordinary text.
  gpt2_network(gpt2_checkpoint file, const matmul_engine& engine, std::size_t batch,
               std::span<const std::uint32_t> probe)
      : engine_(engine),
        file_(std::move(file)),
        weights_(file_, engine),
        batch_(std::min(batch, config().context)),
        cache_memory_(config().layers * config().heads * 2 * cache_shape().half_bytes()),
        residual_(std::max(batch_, probe_rows), config().width),
        operand_(std::max(batch_, probe_rows), config().width, engine.is_int8()),
        projected_(std::max(batch_, probe_rows), 3 * config().width),
        hidden_(std::max(batch_, probe_rows), config().hidden, engine.is_int8()),
        scratch_(static_cast<std::size_t>(engine.threads())) {
    pack(probe);
  }

  [[nodiscard]] const gpt2_config& config() const { return file_.config(); }
  [[nodiscard]] const gpt2_checkpoint& file() const { return file_; }
  [[nodiscard]] const matmul_engine& engine() const { return engine_; }
  [[nodiscard]] std::size_t weight_bytes() const { return weights_.bytes(); }
  [[nodiscard]] std::size_t batch() const { return batch_; }

  /// Reads at most a batch of tokens, from `position` on, after those that the cache holds. Only
  /// the last `wanted` of them can then give logits.
  void read(std::span<const std::uint32_t> tokens, std::size_t position, std::size_t wanted) {
    embed(tokens, position, 1);
    run_layers(position, tokens.size(), wanted);
  }

  /// For at most `logit_rows` of the tokens last read. They last until the next call.
  matrix_view<const float> logits(row_range rows) {
    const std::size_t classes = config().vocabulary;
    if (logits_.values.size() < rows.count * logits_.stride || logits_.cols == 0)
      logits_ = float_rows(rows.count, classes);
    normalize(weights_.final_norm, rows, weights_.head);
    engine_.multiply(operand_, rows, weights_.head, logits_.from(0));
    return {logits_.values.data(), rows.count, classes, logits_.stride};
  }

 private:
  static constexpr std::size_t probe_rows = 32;

  /// int8 weights are smoothed against their inputs. So a probe passes through the model, and each
  /// layer is packed as it gets there. Its tokens are spread over the whole context.
  void pack(std::span<const std::uint32_t> probe) {
    const std::size_t rows =
        engine_.is_int8() ? std::min({probe_rows, probe.size(), config().context}) : 1;
    embed(probe.first(rows), 0, config().context / rows);
    run_layers(0, rows, rows);
    normalize(weights_.final_norm, {0, rows}, weights_.head);
    packed(weights_.head, operand_, {0, rows});
  }

  const gpt2_linear& packed(gpt2_linear& layer, float_rows& x, row_range rows) {
    if (layer.is_packed) return layer;
    // The first position is unlike any other.
    const std::size_t first = rows.count > 1 ? 1 : 0;
    engine_.pack(layer, {x.from(first).data, rows.count - first, x.cols, x.stride},
                 [&] { file_.release(); });
    engine_.prepare(x, rows, layer);
    return layer;
  }

  void run_layers(std::size_t position, std::size_t count, std::size_t wanted) {
    const row_range all{0, count};
    for (std::size_t index = 0; index < config().layers; ++index) {
      gpt2_layer& layer = weights_.layers[index];
      normalize(layer.attention_norm, all, layer.queries_keys_values);
      engine_.multiply(operand_, all, packed(layer.queries_keys_values, operand_, all),
                       projected_.from(0));
      // Of the last layer, later tokens need only the keys and values.
      const row_range rows = index + 1 < config().layers ? all : row_range{count - wanted, wanted};
      attend(index, position, count, rows);
      if (rows.count == 0) return;
      for_each_row_of(
          rows, [&](std::size_t row) { engine_.prepare(operand_, {row, 1}, layer.attention_out); });
      engine_.multiply(operand_, rows, packed(layer.attention_out, operand_, rows),
                       residual_.from(rows.first), true);

      normalize(layer.mlp_norm, rows, layer.mlp_in);
      engine_.multiply(
          operand_, rows, packed(layer.mlp_in, operand_, rows), hidden_.from(rows.first), false,
          [&](std::size_t col) {
            const strided<float> band = hidden_.from(rows.first, col);
            engine_.kernel<float_activation_op>()(
                {{band, band, rows.count, scaled_block_size}, nonlinearity::gelu_tanh});
            engine_.prepare(hidden_, rows, layer.mlp_out, col, scaled_block_size);
          });
      engine_.multiply(hidden_, rows, packed(layer.mlp_out, hidden_, rows),
                       residual_.from(rows.first), true);
    }
  }

  [[nodiscard]] head_cache cache_shape() const {
    return {nullptr, config().context, config().head_size(), engine_.is_int8()};
  }

  [[nodiscard]] head_cache cache_of(std::size_t layer, std::size_t head) const {
    head_cache cache = cache_shape();
    cache.memory = cache_memory_.data() + (layer * config().heads + head) * 2 * cache.half_bytes();
    return cache;
  }

  /// Even a team of one thread costs more than a row's work.
  template <class Work>
  void for_each_row_of(row_range rows, const Work& work) const {
    if (rows.count == 1) return work(rows.first);
    parallel_for(engine_.threads(), rows.count,
                 [&](std::size_t row, std::size_t /*worker*/) { work(rows.first + row); });
  }

  void embed(std::span<const std::uint32_t> tokens, std::size_t position, std::size_t spacing) {
    const std::size_t width = config().width;
    for_each_row_of({0, tokens.size()}, [&](std::size_t row) {
      const std::span<float> x(residual_.from(row).data, width);
      const std::span<float> place(operand_.from(row).data, width);
      weights_.embedding.read(tokens[row] * width, x);
      weights_.positions.read((position + row * spacing) * width, place);
      for (std::size_t k = 0; k < width; ++k) x[k] += place[k];
    });
  }

  void normalize(const gpt2_norm& norm, row_range rows, const gpt2_linear& next) {
    for_each_row_of(rows, [&](std::size_t row) {
      if (rows.count == 1) {
        // Three streams at once come from memory sooner than one after another.
        for (std::size_t at = 0; at < config().width * sizeof(float); at += cache_line) {
          for (const auto* each : {&norm.gain, &norm.bias, &next.smoothing.input_factors})
            prefetch(each->data(), at, 1);
        }
      }
      engine_.kernel<float_norm_op>()({{residual_.from(row), operand_.from(row), 1, config().width},
                                       norm.gain.data(),
                                       norm.bias.data(),
                                       config().epsilon,
                                       true});
      engine_.prepare(operand_, {row, 1}, next);
    });
  }

  /// Caches the keys and values of `count` rows, and attends for `rows`.
  void attend(std::size_t layer, std::size_t position, std::size_t count, row_range rows) {
    const std::size_t width = config().width;
    const std::size_t size = config().head_size();
    float scale = config().scales_by_head_size ? 1 / std::sqrt(static_cast<float>(size)) : 1;
    if (config().scales_by_layer) scale /= static_cast<float>(layer + 1);

    const auto append_head = [&](std::size_t head, std::size_t /*worker*/) {
      for (std::size_t row = 0; row < count; ++row) {
        const float* key = projected_.from(row, width + head * size).data;
        engine_.kernel<append_kv_op>()(cache_of(layer, head), position + row, key, key + width);
      }
    };
    const std::size_t chunks = ceil_div(rows.count, query_chunk);
    if (chunks != 1) parallel_for(engine_.threads(), config().heads, append_head);
    parallel_for(engine_.threads(), config().heads * chunks,
                 [&](std::size_t index, std::size_t worker) {
                   const std::size_t head = index / chunks;
                   const std::size_t first = rows.first + index % chunks * query_chunk;
                   if (chunks == 1) append_head(head, worker);
                   scratch_[worker].resize(query_chunk * attention_scratch_stride(cache_shape()));
                   engine_.kernel<float_attention_op>()(
                       {cache_of(layer, head),
                        {projected_.from(first, head * size).data, projected_.stride},
                        position + first,
                        std::min(query_chunk, rows.first + rows.count - first),
                        scale,
                        operand_.from(first, head * size),
                        scratch_[worker].data()});
                 });
  }

  matmul_engine engine_;
  gpt2_checkpoint file_;
  gpt2_weights weights_;
  std::size_t batch_;
  large_buffer cache_memory_;
  float_rows residual_;
  float_rows operand_;  // of whichever product comes next
  float_rows projected_;
  float_rows hidden_;
  float_rows logits_{0, 0};
  std::vector<aligned_buffer<float>> scratch_;
};

}  // namespace egg::detail::inline EGG_TARGET
