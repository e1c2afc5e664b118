#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "egg/io/large_buffer.hpp"
#include "egg/runtime/batch_store.hpp"
#include "egg/runtime/cpu_executor.hpp"
#include "egg/runtime/cpu_updater.hpp"
#include "egg/runtime/row_updater.hpp"

namespace egg::detail::inline EGG_TARGET {

/// All threads' blocks together keep at most this much noise.
inline constexpr std::size_t kept_noise_bytes = std::size_t{24} << 20;

/// A model whose layers outgrow the near caches takes several positions through each before the
/// next, so that its weights, keys and values are fetched once for all of them.
inline tiling lane_tiling(std::span<const operation> ops) {
  std::size_t weights = 0;
  std::size_t of_head = 0;
  for (const operation& op : ops) {
    if (const auto* linear = std::get_if<linear_op>(&op)) {
      weights += of_head = linear->out.features * linear->in.features;
    } else if (std::holds_alternative<cross_entropy_op>(op)) {
      weights -= of_head;
    }
  }
  return weights < std::size_t{384} << 10 ? tiling{} : tiling{16, 1, attending_positions};
}

/// A kernel table as a device. Matmuls on lanes read the row-major weights themselves, so an update
/// is followed only by a summary of them, not by a packed copy. The table must outlive it.
class cpu_device final : public device {
 public:
  cpu_device(const kernel_table& kernels, int threads)
      : kernels_(&kernels),
        threads_(threads),
        accumulators_(std::make_shared<accumulator_pool>(kernels, threads)),
        updater_(kernels, threads),
        row_updater_(kernels, threads) {}

  parameter_id add(const tensor_info& info) override {
    cpu_tensor& tensor = tensors_.emplace_back();
    try {
      tensor.info = info;
      for (const slot part : all_slots) {
        aligned_buffer<std::byte>& array = tensor.arrays[static_cast<std::size_t>(part)];
        array.reserve(slot_bytes(info, part));
        advise_huge_pages(array.data(), array.capacity());
        array.resize(slot_bytes(info, part));
      }
      tensor.centre.resize(has_slot(info, slot::input_mean) ? info.cols : 0);
      derive(tensor);
    } catch (...) {
      tensors_.pop_back();
      throw;
    }
    accumulators_->add({info.source, info.rows, info.cols, tensor.centre.data()});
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

  [[nodiscard]] const kernel_table* host_kernels() const override { return kernels_; }
  [[nodiscard]] int threads() const override { return threads_; }
  [[nodiscard]] block_traits blocks() const override {
    return {2 * max<std::size_t>(kernels_->lanes, 2), false};
  }

  /// Unperturbed members that would leave most lanes idle each get a block of their own, on rows.
  [[nodiscard]] std::unique_ptr<block> make_block(const block_request& request) const override {
    if (!request.is_perturbed && request.members <= max<std::size_t>(kernels_->lanes / 4, 1) *
                                                        static_cast<std::size_t>(threads_)) {
      const auto together = min<std::size_t>(request.positions, 32);
      return make<layout::rows>(1, {together, together, together});
    }
    if (kernels_->lanes == 0) return make_rows(blocks().unit);
    return make<layout::lanes>(blocks().unit, lane_tiling(request.ops));
  }

  /// At most 2 · `gradient_chunk_pairs` members, if they are to accumulate a gradient.
  [[nodiscard]] std::unique_ptr<block> make_rows(std::size_t members) const {
    return make<layout::rows>(members, {});
  }

  [[nodiscard]] std::unique_ptr<batch_store> make_batch_store(
      const batch_plan& /*plan*/) const override {
    return nullptr;
  }

  void member_noise(const noise_spec& spec, factor side, std::uint64_t first_member,
                    byte_rows out) const override {
    kernels_->on_rows<noise_op>()(spec, side, first_member, out, 0);
  }

  void update(std::span<const parameter_update> updates, const pair_weights& weights,
              gradient_sums sums) override {
    accumulators_->flush_all();
    updater_.run(tensors_, *accumulators_, updates, {weights.values, weights.first_pair, false},
                 sums);
    accumulators_->spend_records([&](std::vector<std::span<const std::uint32_t>>& records) {
      records.push_back(sums.records);
      row_updater_.run(tensors_, updates, records);
    });
    parallel_for(threads_, tensors_.size(),
                 [&](std::size_t index, std::size_t /*thread*/) { derive(tensors_[index]); });
  }

  void take_gradient(std::span<const parameter_update> updates, const pair_weights& weights,
                     gradient_sums sums) override {
    accumulators_->flush_all();
    updater_.run(tensors_, *accumulators_, updates, {weights.values, weights.first_pair, true},
                 sums);
  }

  row_records take_records() override {
    row_records all;
    accumulators_->spend_records([&](const std::vector<std::span<const std::uint32_t>>& records) {
      for (const auto some : records) all.insert(all.end(), some.begin(), some.end());
    });
    return all;
  }

 private:
  template <layout Layout>
  [[nodiscard]] std::unique_ptr<block> make(std::size_t members, tiling tiles) const {
    const std::size_t noise_bytes = kept_noise_bytes / static_cast<std::size_t>(threads_);
    return std::make_unique<cpu_executor<Layout>>(
        *kernels_, member_weights<Layout>(*kernels_, tensors_, members, noise_bytes), accumulators_,
        members, tiles);
  }

  void derive(cpu_tensor& tensor) const {
    const tensor_info& info = tensor.info;
    const std::span mean(tensor.values<std::int16_t>(slot::input_mean), tensor.centre.size());
    std::ranges::transform(mean, tensor.centre.begin(), reference::input_centre);
    tensor.packed.clear();
    const bool is_multiplied = !info.is_vector && info.source != gradient_source::row_credits;
    if (!kernels_->needs_summaries || !is_multiplied || info.cols % feature_unit != 0) return;
    tensor.corrections.resize(round_up(info.rows, group_rows));
    if (kernels_->bounded_sums) tensor.chunks.resize(summary_chunks(info.rows, info.cols));
    tensor.summary.corrections = tensor.corrections.data();
    tensor.summary.chunks = tensor.chunks.data();
    kernels_->on_lanes<summarize_op>()({tensor.weights(), info.rows, info.cols}, tensor.summary);
  }

  const kernel_table* kernels_;
  int threads_;
  std::deque<cpu_tensor> tensors_;
  std::shared_ptr<accumulator_pool> accumulators_;
  cpu_updater updater_;
  row_updater row_updater_;
};

/// The scalar formulas, which specify every result.
inline const kernel_table& reference_kernels() { return integer_kernels<arch::scalar>; }

}  // namespace egg::detail::inline EGG_TARGET
