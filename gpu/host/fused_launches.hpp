// When a part of a model may run as one fused kernel, and the launches that it then takes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "gpu/host/fusion.hpp"
#include "gpu/host/members.hpp"

namespace egg::detail::gpu {

constexpr bool is_among(u32 widths, std::size_t width) {
  return std::has_single_bit(width) && (widths & width) != 0;
}

/// The projected estimator reads a matmul's inputs, which a fused kernel never stores.
inline bool needs_its_inputs(const tensor& matrix) {
  return has_source(matrix.info.source, gradient_source::inputs);
}

/// Each `add_` queues its part and returns true, or queues nothing.
class fused_launches {
 public:
  /// Consecutive positions of the residual stream.
  struct stream_run {
    rows_out rows;
    std::size_t positions;

    [[nodiscard]] std::size_t width() const { return rows.stride; }
  };

  fused_launches(parameters& shared, block_noise& noise, std::size_t members, u32 widths)
      : shared_(&shared), noise_(&noise), members_(members), widths_(widths) {}

  [[nodiscard]] bool add_gru(stream_run x, const gru_stage& gru, std::int8_t* state,
                             const u32* resets) {
    const std::size_t width = x.width();
    if (!std::ranges::all_of(gru.layers,
                             [&](const linear_op* each) { return fits(x, *each, width, width); }))
      return false;
    const std::size_t stage = width * panel_size;
    gru_task task{
        run_of(x, gru.gain, 4 * width * width), state, resets, vector_of(gru.layers[1]->bias),
        vector_of(gru.layers[3]->bias),         {}};
    for (std::size_t i = 0; i < 4; ++i) {
      pack(*gru.layers[i], i / 2 * 2 * width * width + i % 2 * stage, 2 * stage, panel_bytes);
      task.matrices[i] = noise_of(*gru.layers[i]);
    }
    add<fused_gru>(width, task, members_ / tile_size);
    return true;
  }

  [[nodiscard]] bool add_mlp(stream_run x, const mlp_stage& mlp) {
    const std::size_t width = x.width();
    if (mlp.up->function == activation::gelu || !fits(x, *mlp.up, 4 * width, width) ||
        !fits(x, *mlp.down, width, 4 * width)) {
      return false;
    }
    const std::size_t stage = width * panel_size;
    const mlp_task task{run_of(x, mlp.norm->gain, 8 * width * width), noise_of(*mlp.up),
                        noise_of(*mlp.down), share_of(x), activation_floor(mlp.up->function)};
    pack(*mlp.up, 0, 2 * stage, panel_bytes);
    pack(*mlp.down, stage, panel_bytes, 2 * stage);
    add<fused_mlp>(width, task, groups_for(x, task.share));
    return true;
  }

  [[nodiscard]] bool add_head(stream_run x, const head_stage& head, const u32* targets,
                              std::int64_t* losses) {
    const std::size_t width = x.width();
    if (head.loss->classes.total != fused_classes || !fits(x, *head.logits, fused_classes, width))
      return false;
    const logits_task task{run_of(x, head.norm->gain, fused_classes * width),
                           noise_of(*head.logits),
                           vector_of(head.logits->bias),
                           targets,
                           losses,
                           share_of(x),
                           head.logits->out.is_wide() ? INT16_MAX : int8_limit};
    pack(*head.logits, 0, width * panel_size, panel_bytes);
    add<fused_head>(width, task, groups_for(x, task.share));
    return true;
  }

 private:
  /// Whether the kernels' arithmetic is exact for this matrix, whatever its weights and inputs.
  [[nodiscard]] bool fits(stream_run x, const linear_op& layer, std::size_t rows,
                          std::size_t cols) const {
    const parameter_id id{layer.weights.parameter};
    const tensor& matrix = shared_->tensors[id.index];
    if (!is_among(widths_, x.width()) || matrix.info.rows != rows || matrix.info.cols != cols) {
      return false;
    }
    if (!noise_->is_on()) return true;
    const noise_spec& spec = noise_->spec(id);
    if (spec.rank != 1 || matrix.info.source != gradient_source::noise) return false;
    const auto inputs = static_cast<std::int64_t>(cols) * int8_limit;
    const std::int64_t element = noise_limit(spec.kind);
    const std::int64_t unshifted = spec.multiplier * inputs * element * element;
    const std::int64_t term = (unshifted >> spec.shift) + 1;
    const std::int64_t sum = inputs * int8_limit + term;
    // The GRU adds up to 2¹⁵ to a term, ahead of its shift.
    return unshifted + (std::int64_t{1} << (15 + spec.shift)) <= INT32_MAX &&
           term <= low_rank_limit &&
           (cols > x.width() || sum >> unit_variance(cols).shift < fused_product_limit);
  }

  [[nodiscard]] fused_noise noise_of(const linear_op& layer) const {
    const parameter_id id{layer.weights.parameter};
    if (!noise_->is_on()) return {};
    return {noise_->source(id).spec, noise_->spec(id).multiplier, noise_->spec(id).shift};
  }

  const std::int8_t* vector_of(const vector_part& part) { return noise_->vector_of(part).data; }

  fused_run run_of(stream_run x, const vector_part& gain, std::size_t weights) {
    return {x.rows.data,
            vector_of(gain),
            panels_.reserve(shared_->work, weights),
            nullptr,
            noise_->source({gain.parameter}).first_pair,
            narrow(members_),
            narrow(x.positions)};
  }

  /// Groups share out the positions only as far as that fills idle multiprocessors, since each must
  /// make its own noise. A share is even, for the two warpgroups.
  [[nodiscard]] u32 share_of(stream_run x) const {
    const auto parts =
        max<std::size_t>(shared_->work.multiprocessors() / (members_ / panel_size), 1);
    return narrow(round_up(ceil_div(x.positions, parts), 2));
  }

  [[nodiscard]] std::size_t groups_for(stream_run x, u32 share) const {
    return members_ / panel_size * ceil_div(x.positions, share);
  }

  void pack(const linear_op& layer, std::size_t offset, std::size_t row_step,
            std::size_t col_step) {
    const tensor& matrix = shared_->tensors[layer.weights.parameter];
    shared_->work.add(pack_task{matrix.weights(), panels_.data() + offset, narrow(matrix.info.rows),
                                narrow(matrix.info.cols), narrow(row_step), narrow(col_step)},
                      matrix.info.rows * matrix.info.cols / panel_size);
  }

  template <template <atom_kind, u32> class Kernel, class Task>
  void add(std::size_t width, const Task& task, std::size_t groups) {
    const auto add_one = [&]<class Chosen>(Chosen kernel) {
      constexpr fused_layout layout = Chosen::layout;
      if (layout.atom != shared_->work.atom() || layout.width != width) return;
      if (!layout.holds_noise())
        kernel.task.run.noise = noise_rooms_.reserve(shared_->work, groups * layout.noise_bytes);
      shared_->work.add(kernel, groups * group_threads);
    };
    [&]<u32... Widths>(width_list<Widths...> /*all*/) {
      (add_one(Kernel<atom_kind::wgmma, Widths>{task}), ...);
      (add_one(Kernel<atom_kind::mma, Widths>{task}), ...);
    }(fused_width_list{});
  }

  parameters* shared_;
  block_noise* noise_;
  std::size_t members_;
  u32 widths_;
  array<std::int8_t> panels_;  // of one part at a time
  array<std::int8_t> noise_rooms_;
};

}  // namespace egg::detail::gpu
