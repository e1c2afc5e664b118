#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "egg/backend/cpu_block.hpp"
#include "egg/backend/cpu_updater.hpp"
#include "egg/backend/device.hpp"
#include "egg/backend/kernel_table.hpp"

namespace egg::detail {

/// All threads' blocks together keep at most this much noise.
inline constexpr std::size_t kept_noise_bytes = std::size_t{24} << 20;

/// Any kernel table as a device. Products read the row-major weights themselves, so an update
/// is followed only by a summary of them, not by a packed copy.
class cpu_device final : public device {
 public:
  cpu_device(const kernel_table& kernels, int threads)
      : kernels_(kernels), threads_(threads), updater_(kernels, threads) {}

  parameter_id add(const tensor_info& info, bool with_fractions) override {
    const std::size_t size = info.rows * info.cols;
    tensors_.push_back({info, aligned_buffer<std::int8_t>(size),
                        aligned_buffer<std::int16_t>(with_fractions ? size : 0)});
    summarize(tensors_.back());
    return {tensors_.size() - 1};
  }

  void assign(parameter_id id, std::span<const std::int8_t> weights,
              std::span<const std::int16_t> fractions) override {
    std::ranges::copy(weights, tensors_[id.index].weights.begin());
    std::ranges::copy(fractions, tensors_[id.index].fractions.begin());
    summarize(tensors_[id.index]);
  }

  [[nodiscard]] std::span<const std::int8_t> weights(parameter_id id) const override {
    return tensors_[id.index].weights;
  }

  [[nodiscard]] std::span<const std::int16_t> fractions(parameter_id id) const override {
    return tensors_[id.index].fractions;
  }

  [[nodiscard]] int threads() const override { return threads_; }

  [[nodiscard]] std::unique_ptr<block> make_block() const override {
    return std::make_unique<cpu_block>(kernels_, tensors_,
                                       kept_noise_bytes / static_cast<std::size_t>(threads_));
  }

  void member_noise(const noise_spec& spec, factor side, std::uint64_t first_member,
                    matrix_view<std::int8_t> out) const override {
    kernels_.member_noise(spec, side, first_member, out.rows(), {out.data(), out.stride()});
  }

  void update(std::span<const parameter_update> updates,
              std::span<const std::int8_t> fitness) override {
    updater_.run(tensors_, updates, fitness);
    parallel_for(threads_, tensors_.size(),
                 [&](std::size_t index, std::size_t /*thread*/) { summarize(tensors_[index]); });
  }

 private:
  void summarize(cpu_tensor& tensor) const {
    const tensor_info& info = tensor.info;
    if (kernels_.summarize == nullptr || info.is_vector || info.cols % feature_unit != 0) return;
    tensor.corrections.resize(round_up(info.rows, group_rows));
    if (kernels_.bounded_sums) tensor.chunks.resize(summary_chunks(info.rows, info.cols));
    tensor.summary->corrections = tensor.corrections.data();
    tensor.summary->chunks = tensor.chunks.data();
    kernels_.summarize({tensor.weights.data(), info.cols}, info.rows, info.cols, *tensor.summary);
  }

  kernel_table kernels_;
  int threads_;
  std::vector<cpu_tensor> tensors_;
  cpu_updater updater_;
};

}  // namespace egg::detail
