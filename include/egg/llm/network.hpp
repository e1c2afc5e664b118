// GPT-2 and the Llama family, in either precision, for any number of sequences at once:
//
//   x = embedding[token]                                   GPT-2 adds positions[t]
//   in each layer   x += attention(norm(x) W_qkv) W_o      Llama rotates queries and keys
//                   x += gelu(norm(x) W_in) W_out          Llama: silu(· W_gate) ⊙ (· W_up)
//   logits = norm(x) W_head
//
// No sum is shared between threads, and none crosses rows but attention's, which takes its keys in
// order. So neither the threads, the batches nor the other sequences change a bit.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/llm/attention.hpp"
#include "egg/llm/low_rank.hpp"
#include "egg/llm/weights.hpp"

namespace egg::detail::inline EGG_TARGET {

inline constexpr std::size_t unperturbed = SIZE_MAX;

/// More tokens of one sequence. A state is a row of the residual stream.
struct sequence_input {
  sequence_cache* cache;  ///< no other's in the same pass
  std::span<const std::uint32_t> tokens;
  const float* states_in = nullptr;  ///< for each token, unless the pass starts at the embedding
  std::size_t wanted = 0;            ///< the last tokens, whose states go to `states_out`
  float* states_out = nullptr;
  std::size_t member = unperturbed;  ///< 2p adds the noise of pair p, and 2p + 1 subtracts it
};

/// Some rows of a pass, as they reach a matrix that writes to the residual stream.
struct observed_rows {
  std::size_t matrix;
  std::size_t first;                ///< among all the pass's tokens
  matrix_view<const float> inputs;  ///< already smoothed for the matrix
  matrix_view<const float> states;
  matrix_view<const float> reduced;  ///< A x, where the matrix has a low-rank term
};

struct pass_options {
  std::size_t first_layer = 0;
  std::size_t end_layer = SIZE_MAX;
  std::span<const low_rank_term> terms{};  ///< of the last output matrices
  std::function<void(const observed_rows&)> observe{};
  std::function<void()> poll{};  ///< is called before each batch, and may throw
};

class llm_network {
 public:
  /// The rows whose logits are held at once.
  static constexpr std::size_t logit_rows = 64;

  /// `probe` is the tokens of some ordinary text.
  llm_network(llm_checkpoint file, const matmul_engine& engine, std::size_t batch,
              std::vector<std::uint32_t> probe)
      : engine_(engine),
        file_(std::move(file)),
        weights_(file_, engine),
        batch_(batch),
        probe_(std::move(probe)),
        attention_(config(), engine, capacity()),
        pages_(std::make_shared<page_pool>(attention_.page_bytes(), weights_.bytes())),
        residual_(capacity(), config().width),
        normed_(capacity(), config().width, engine.is_int8()),
        attended_(capacity(), config().heads * config().head_size, engine.is_int8()),
        hidden_(capacity(), config().hidden, engine.is_int8()),
        reduced_(capacity(), change_rank, engine.is_int8()),
        gated_(static_cast<std::size_t>(engine.threads()) * capacity() * scaled_block_size),
        members_(capacity()),
        perturbations_(capacity()) {
    probe_.resize(engine.is_int8() ? std::min({probe_rows, probe_.size(), config().context}) : 1);
    pack();
  }

  [[nodiscard]] const llm_config& config() const { return file_.config(); }
  [[nodiscard]] const llm_checkpoint& file() const { return file_; }
  [[nodiscard]] const matmul_engine& engine() const { return engine_; }
  [[nodiscard]] const llm_weights& weights() const { return weights_; }
  [[nodiscard]] sequence_cache empty_cache() const { return {pages_, config().layers}; }
  /// Of a page in every layer.
  [[nodiscard]] std::size_t page_bytes() const { return pages_->page_bytes() * config().layers; }

  [[nodiscard]] const std::vector<weight_change>& changes() const { return changes_; }
  /// Counts the calls of `set_changes`.
  [[nodiscard]] std::uint64_t revision() const { return revision_; }

  /// Becomes the model of the file with these changes, to the bit as if it had been saved so.
  void set_changes(std::vector<weight_change> changes) {
    changes_ = std::move(changes);
    ++revision_;
    pack();
  }

  /// One of the file's tensors, with those of the changes that are its own.
  [[nodiscard]] std::vector<float> floats_of(const tensor_record& tensor,
                                             std::span<const weight_change> changes) const {
    std::vector<float> values = float_tensor(tensor).all();
    file_.release();
    for (const weight_change& change : changes) {
      const packed_linear& layer = weights_.output_matrix(change.matrix);
      if (file_.find(layer.name) == &tensor) add_change(layer, change, values);
    }
    return values;
  }

  void forward(std::span<const sequence_input> inputs, const pass_options& options = {}) {
    std::vector<sequence_input> batch;
    std::size_t rows = 0;
    first_row_ = 0;
    for (sequence_input rest : inputs) {
      while (!rest.tokens.empty()) {
        batch.push_back(take_front(rest, std::min(batch_ - rows, rest.tokens.size())));
        rows += batch.back().tokens.size();
        if (rows < batch_) continue;
        run_batch(batch, options);
        batch.clear();
        first_row_ += std::exchange(rows, 0);
      }
    }
    if (rows > 0) run_batch(batch, options);
  }

  /// Of at most `logit_rows` states. They last until the next call.
  matrix_view<const float> logits(const matrix_view<const float>& states) {
    const row_range rows{0, states.rows()};
    if (logits_.values.size() < rows.count * logits_.stride || logits_.cols == 0)
      logits_ = float_rows(rows.count, config().vocabulary);
    normalize(weights_.final_norm, {states.data(), states.stride()}, rows, weights_.head);
    engine_.multiply(normed_, rows, packed({&weights_.head, 1}, normed_, rows), logits_.from(0));
    return {logits_.values.data(), rows.count, config().vocabulary, logits_.stride};
  }

  /// The logits of a few tokens alone, from the head's floats: states × tokens.
  [[nodiscard]] std::vector<float> logits_of(const matrix_view<const float>& states,
                                             std::span<const std::uint32_t> tokens) const {
    const std::size_t width = config().width;
    aligned_buffer<float> head(tokens.size() * width);
    for (std::size_t i = 0; i < tokens.size(); ++i)
      weights_.head.stored.read(tokens[i] * width, {&head[i * width], width});
    aligned_buffer<float> normed(states.rows() * width);
    run_norm(weights_.final_norm,
             {{states.data(), states.stride()}, {normed.data(), width}, states.rows(), width});
    std::vector<float> found(states.rows() * tokens.size());
    engine_.kernel<row_dots_op>()({normed.data(), states.rows(), width},
                                  {head.data(), tokens.size(), width},
                                  {found.data(), tokens.size()});
    return found;
  }

 private:
  static constexpr std::size_t probe_rows = 32;

  [[nodiscard]] std::size_t capacity() const { return std::max({batch_, probe_rows, logit_rows}); }

  /// int8 weights are smoothed against their inputs. So a probe passes through the model, and each
  /// layer is packed as it gets there. Its learned positions are spread over the whole context.
  void pack() {
    for (const std::span<packed_linear> together : weights_.streams()) {
      for (packed_linear& layer : together) layer.is_packed = false;
    }
    sequence_cache cache = empty_cache();
    std::vector<float> states(probe_.size() * config().width);
    const sequence_input probe{&cache, probe_, nullptr, probe_.size(), states.data()};
    run_batch({&probe, 1}, {}, config().context / probe_.size());
    const row_range rows{0, probe_.size()};
    normalize(weights_.final_norm, {states.data(), config().width}, rows, weights_.head);
    packed({&weights_.head, 1}, normed_, rows);
  }

  /// Of layers that share x.
  std::span<const packed_linear> packed(std::span<packed_linear> layers, float_rows& x,
                                        row_range rows) {
    if (layers.front().is_packed) return layers;
    // The first position is unlike any other.
    const std::size_t first = rows.count > 1 ? 1 : 0;
    const feature_smoothing smoothing({x.from(first).data, rows.count - first, x.cols, x.stride},
                                      layers.front().outliers);
    for (packed_linear& layer : layers) {
      layer.smoothing = smoothing;
      std::vector<float> changed;
      if (std::ranges::any_of(changes_, [&](const weight_change& change) {
            return &weights_.output_matrix(change.matrix) == &layer;
          })) {
        changed = floats_of(*file_.find(layer.name), changes_);
      }
      engine_.pack(layer, changed.empty() ? layer.stored : float_tensor(changed),
                   [&] { file_.release(); });
    }
    engine_.prepare(x, rows, layers.front());
    return layers;
  }

  sequence_input take_front(sequence_input& rest, std::size_t count) const {
    sequence_input front = rest;
    front.tokens = rest.tokens.first(count);
    rest.tokens = rest.tokens.subspan(count);
    rest.wanted = std::min(rest.wanted, rest.tokens.size());
    front.wanted -= rest.wanted;
    if (rest.states_in != nullptr) rest.states_in += count * config().width;
    rest.states_out += front.wanted * config().width;
    return front;
  }

  void run_batch(std::span<const sequence_input> inputs, const pass_options& options,
                 std::size_t spacing = 1) {
    if (options.poll) options.poll();
    std::vector<batch_part> parts;
    std::vector<std::size_t> part_of_row;
    std::size_t first_wanted = SIZE_MAX;
    for (const sequence_input& input : inputs) {
      const row_range rows{part_of_row.size(), input.tokens.size()};
      part_of_row.resize(rows.first + rows.count, parts.size());
      parts.push_back({input.cache, rows, input.cache->size(options.first_layer)});
      if (input.wanted > 0)
        first_wanted = std::min(first_wanted, part_of_row.size() - input.wanted);
    }
    const row_range all{0, part_of_row.size()};
    engine_.for_each_row_of(all, [&](std::size_t row) {
      const batch_part& part = parts[part_of_row[row]];
      const std::size_t index = row - part.rows.first;
      start_row(row, inputs[part_of_row[row]], index, part.position + index * spacing);
      attention_.set_position(row, part.position + index);
    });

    const std::size_t end = std::min(options.end_layer, config().layers);
    for (std::size_t index = options.first_layer; index < end; ++index) {
      // Of the last layer, later tokens need only the keys and values.
      run_layer(index, parts, all, index + 1 < end ? 0 : std::min(first_wanted, all.count),
                options);
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::size_t first = parts[i].rows.first + parts[i].rows.count - inputs[i].wanted;
      for (std::size_t t = 0; t < inputs[i].wanted; ++t) {
        std::copy_n(residual_.from(first + t).data, config().width,
                    inputs[i].states_out + t * config().width);
      }
    }
  }

  void start_row(std::size_t row, const sequence_input& input, std::size_t index,
                 std::size_t position) {
    const std::size_t width = config().width;
    const std::span<float> x(residual_.from(row).data, width);
    members_[row] = input.member;
    if (input.states_in != nullptr) {
      std::copy_n(input.states_in + index * width, width, x.begin());
      return;
    }
    weights_.embedding.read(input.tokens[index] * width, x);
    if (!weights_.positions) return;
    const std::span<float> place(normed_.from(row).data, width);
    weights_.positions->read(position * width, place);
    for (std::size_t k = 0; k < width; ++k) x[k] += place[k];
  }

  void run_layer(std::size_t index, std::span<const batch_part> parts, row_range all,
                 std::size_t first_wanted, const pass_options& options) {
    decoder_layer& layer = weights_.layers[index];
    const strided<const float> x{residual_.values.data(), residual_.stride};
    normalize(layer.attention_norm, x, all, layer.attention_in.front());
    engine_.multiply(normed_, all, packed(layer.attention_in, normed_, all), attention_.inputs());
    attention_.run(index, parts, first_wanted, attended_);
    const row_range rows{first_wanted, all.count - first_wanted};
    if (rows.count == 0) return;
    engine_.for_each_row_of(
        rows, [&](std::size_t row) { engine_.prepare(attended_, {row, 1}, layer.attention_out); });
    packed({&layer.attention_out, 1}, attended_, rows);
    add_to_residual(2 * index, attended_, rows, options);

    normalize(layer.mlp_norm, x, rows, layer.mlp_in.front());
    activate(packed(layer.mlp_in, normed_, rows), rows, layer.mlp_out);
    packed({&layer.mlp_out, 1}, hidden_, rows);
    add_to_residual(2 * index + 1, hidden_, rows, options);
  }

  void run_norm(const norm_weights& norm, const layer_rows& rows) const {
    engine_.kernel<float_norm_op>()({rows, norm.gain.data(),
                                     norm.bias.empty() ? nullptr : norm.bias.data(),
                                     config().epsilon, config().is_gpt2()});
  }

  void normalize(const norm_weights& norm, strided<const float> x, row_range rows,
                 const packed_linear& next) {
    engine_.for_each_row_of(rows, [&](std::size_t row) {
      if (rows.count == 1) {
        // Three streams at once come from memory sooner than one after another.
        for (std::size_t at = 0; at < config().width * sizeof(float); at += cache_line) {
          for (const auto* each : {&norm.gain, &norm.bias, &next.smoothing.input_factors})
            if (!each->empty()) prefetch(each->data(), at, 1);
        }
      }
      run_norm(norm, {{x.row(row), x.stride}, normed_.from(row), 1, config().width});
      engine_.prepare(normed_, {row, 1}, next);
    });
  }

  /// A band of the MLP is activated and rounded while it is in the cache.
  void activate(std::span<const packed_linear> in, row_range rows, const packed_linear& next) {
    parallel_for(engine_.threads(), blocks_in(config().hidden),
                 [&](std::size_t band, std::size_t worker) {
                   const std::size_t col = band * scaled_block_size;
                   const strided<float> y = hidden_.from(rows.first, col);
                   float_activation_task task{{y, y, rows.count, scaled_block_size},
                                              nonlinearity::gelu_tanh};
                   engine_.multiply_band(normed_, rows, in.front(), band, y);
                   if (in.size() == 2) {
                     const strided<float> up{&gated_[worker * capacity() * scaled_block_size],
                                             scaled_block_size};
                     engine_.multiply_band(normed_, rows, in.back(), band, up);
                     task = {task.rows, nonlinearity::silu, up};
                   }
                   engine_.kernel<float_activation_op>()(task);
                   engine_.prepare(hidden_, rows, next, col, scaled_block_size);
                 });
  }

  /// residual += x (W + B A ± a bᵀ A)ᵀ. A band takes all three terms before it leaves the cache.
  void add_to_residual(std::size_t matrix, float_rows& x, row_range rows,
                       const pass_options& options) {
    const packed_linear& layer = weights_.output_matrix(matrix);
    const std::size_t first_changed = 2 * config().layers - options.terms.size();
    const low_rank_term* term =
        matrix >= first_changed ? &options.terms[matrix - first_changed] : nullptr;
    if (term != nullptr) reduce(*term, x, rows);
    if (options.observe) {
      options.observe({matrix, first_row_ + rows.first, x.view(rows), residual_.view(rows),
                       reduced_.view(rows)});
    }
    parallel_for(
        engine_.threads(), blocks_in(layer.outputs), [&](std::size_t band, std::size_t /*worker*/) {
          const std::size_t col = band * scaled_block_size;
          const strided<float> y = residual_.from(rows.first, col);
          engine_.multiply_band(x, rows, layer, band, y, true);
          if (term == nullptr) return;
          engine_.multiply_band(reduced_, rows, term->back, band, y, true);
          engine_.kernel<perturb_rows_op>()(
              {y.data, rows.count, std::min(scaled_block_size, layer.outputs - col), y.stride},
              &perturbations_[rows.first], col);
        });
  }

  /// z = A x, and each member's b · z. A has too few bands to share, so threads share the rows.
  void reduce(const low_rank_term& term, const float_rows& x, row_range rows) {
    constexpr std::size_t step = 8;
    parallel_for(
        engine_.threads(), ceil_div(rows.count, step), [&](std::size_t task, std::size_t /*by*/) {
          const row_range some{rows.first + task * step, std::min(step, rows.count - task * step)};
          for (std::size_t band = 0; band < blocks_in(change_rank); ++band) {
            engine_.multiply_band(x, some, term.into, band,
                                  reduced_.from(some.first, band * scaled_block_size));
          }
          engine_.prepare(reduced_, some, term.back);
          for (std::size_t row = some.first; row < some.first + some.count; ++row) {
            row_perturbation& own = perturbations_[row] = {};
            if (members_[row] == unperturbed) continue;
            const std::size_t pair = members_[row] / 2;
            engine_.kernel<row_dots_op>()(reduced_.view({row, 1}),
                                          {&term.noise_b[pair * change_rank], 1, change_rank},
                                          {&own.along, 0});
            own = {&term.noise_a[pair * term.back.outputs],
                   members_[row] % 2 == 0 ? own.along : -own.along};
          }
        });
  }

  matmul_engine engine_;
  llm_checkpoint file_;
  llm_weights weights_;
  std::size_t batch_;
  std::vector<std::uint32_t> probe_;
  std::vector<weight_change> changes_;
  std::uint64_t revision_ = 0;
  batch_attention attention_;
  std::shared_ptr<page_pool> pages_;
  float_rows residual_;
  float_rows normed_;
  float_rows attended_;
  float_rows hidden_;
  float_rows reduced_;
  float_rows logits_{0, 0};
  aligned_buffer<float> gated_;  // a band for each worker
  std::vector<std::size_t> members_;
  std::vector<row_perturbation> perturbations_;
  std::size_t first_row_ = 0;  // of this batch, in its pass
};

}  // namespace egg::detail::inline EGG_TARGET
