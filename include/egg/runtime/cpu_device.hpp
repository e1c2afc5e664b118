#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/runtime/accumulators.hpp"
#include "egg/runtime/cpu_block.hpp"
#include "egg/runtime/cpu_updater.hpp"
#include "egg/runtime/device.hpp"
#include "egg/runtime/kernel_table.hpp"

namespace egg::detail::inline EGG_TARGET {

/// All threads' blocks together keep at most this much noise.
inline constexpr std::size_t kept_noise_bytes = std::size_t{24} << 20;

/// Any kernel table as a device. Products read the row-major weights themselves, so an update
/// is followed only by a summary of them, not by a packed copy.
class cpu_device final : public device {
 public:
  cpu_device(const kernel_table& kernels, int threads)
      : kernels_(kernels),
        threads_(threads),
        box_(std::make_shared<accumulator_pool>(kernels, threads)),
        updater_(kernels, threads) {}

  parameter_id add(const tensor_info& info) override {
    cpu_tensor tensor{info};
    for (const slot part : all_slots) {
      tensor.arrays[static_cast<std::size_t>(part)].resize(slot_bytes(info, part));
    }
    tensor.centre.resize(has_slot(info, slot::input_mean) ? info.cols : 0);
    derive(tensor);
    tensors_.push_back(std::move(tensor));
    box_->add(info);
    return {tensors_.size() - 1};
  }

  [[nodiscard]] std::size_t parameter_count() const override { return tensors_.size(); }

  [[nodiscard]] const tensor_info& info(parameter_id id) const override {
    return tensors_[id.index].info;
  }

  void assign(parameter_id id, slot part, std::span<const std::byte> bytes) override {
    // The bytes may be this very array, as `state_views` gave it.
    std::memmove(tensors_[id.index].values<std::byte>(part), bytes.data(), bytes.size());
    derive(tensors_[id.index]);
  }

  [[nodiscard]] std::span<const std::byte> bytes(parameter_id id, slot part) const override {
    return tensors_[id.index].arrays[static_cast<std::size_t>(part)];
  }

  [[nodiscard]] int threads() const override { return threads_; }
  [[nodiscard]] block_traits blocks() const override { return {2 * kernels_.block_pairs, false}; }

  [[nodiscard]] std::unique_ptr<block> make_block(const block_request& /*request*/) const override {
    return std::make_unique<cpu_block>(kernels_, tensors_, box_,
                                       kept_noise_bytes / static_cast<std::size_t>(threads_));
  }

  void member_noise(const noise_spec& spec, factor side, std::uint64_t first_member,
                    matrix_view<std::int8_t> out) const override {
    kernels_.member_noise(spec, side, first_member, out.rows(), {out.data(), out.stride()});
  }

  void update(std::span<const parameter_update> updates, std::span<const std::int8_t> fitness,
              gradient_sums pool) override {
    box_->count_all();
    updater_.run(tensors_, *box_, updates, {fitness, 0, false}, pool);
    parallel_for(threads_, tensors_.size(),
                 [&](std::size_t index, std::size_t /*thread*/) { derive(tensors_[index]); });
  }

  void take_gradient(std::span<const parameter_update> updates,
                     std::span<const std::int8_t> fitness, std::uint64_t first_pair,
                     gradient_sums pool) override {
    box_->count_all();
    updater_.run(tensors_, *box_, updates, {fitness, first_pair, true}, pool);
  }

 private:
  void derive(cpu_tensor& tensor) const {
    const tensor_info& info = tensor.info;
    const std::span mean(tensor.values<std::int16_t>(slot::input_mean), tensor.centre.size());
    std::ranges::transform(mean, tensor.centre.begin(), reference::input_centre);
    if (kernels_.summarize == nullptr || info.is_vector || info.cols % feature_unit != 0) return;
    tensor.corrections.resize(round_up(info.rows, group_rows));
    if (kernels_.bounded_sums) tensor.chunks.resize(summary_chunks(info.rows, info.cols));
    tensor.summary->corrections = tensor.corrections.data();
    tensor.summary->chunks = tensor.chunks.data();
    kernels_.summarize({tensor.weights(), info.cols}, info.rows, info.cols, *tensor.summary);
  }

  kernel_table kernels_;
  int threads_;
  std::vector<cpu_tensor> tensors_;
  std::shared_ptr<accumulator_pool> box_;
  cpu_updater updater_;
};

}  // namespace egg::detail::inline EGG_TARGET
