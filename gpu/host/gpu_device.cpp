#include "gpu/host/gpu_device.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <optional>
#include <utility>

#include "egg/core/aligned_buffer.hpp"
#include "gpu/host/gpu_batch_store.hpp"

namespace egg::detail::gpu {
namespace {

class gpu_device final : public device {
 public:
  gpu_device(std::unique_ptr<runtime> stream, atom_kind atom, block_limits limits)
      : shared_(std::make_shared<parameters>(std::move(stream), atom)),
        work_(&shared_->work),
        limits_(limits),
        fused_widths_(has_fused_kernels(atom) ? limits.fused_widths : 0) {}

  parameter_id add(const tensor_info& info) override {
    const auto guard = work_->lock();
    tensor added{info};
    for (const slot part : all_slots) {
      added.slots[static_cast<std::size_t>(part)].reserve(*work_, slot_bytes(info, part));
    }
    shared_->tensors.push_back(std::move(added));
    mirrors_.emplace_back();
    return {mirrors_.size() - 1};
  }

  [[nodiscard]] std::size_t parameter_count() const override { return mirrors_.size(); }
  [[nodiscard]] const tensor_info& info(parameter_id id) const override {
    return shared_->tensors[id.index].info;
  }

  void assign(parameter_id id, slot part, std::span<const std::byte> bytes) override {
    const auto guard = work_->lock();
    work_->write(shared_->tensors[id.index].values<std::byte>(part), bytes);
    work_->flush();
    mirrors_[id.index][static_cast<std::size_t>(part)].updates_seen.reset();
  }

  [[nodiscard]] std::span<const std::byte> bytes(parameter_id id, slot part) const override {
    const auto guard = work_->lock();
    mirror& copy = mirrors_[id.index][static_cast<std::size_t>(part)];
    if (copy.updates_seen != shared_->updates_made) {
      copy.bytes.resize(slot_bytes(info(id), part));
      work_->read<std::byte>(copy.bytes, shared_->tensors[id.index].values<std::byte>(part));
      copy.updates_seen = shared_->updates_made;
    }
    return copy.bytes;
  }

  [[nodiscard]] const kernel_table* host_kernels() const override { return &reference_kernels(); }
  [[nodiscard]] int threads() const override { return 1; }
  [[nodiscard]] block_traits blocks() const override { return {tile_size, true}; }

  /// It takes at most half of the memory that the gradients leave free. The rest is for evaluation.
  [[nodiscard]] std::unique_ptr<block> make_block(const block_request& request) const override {
    const auto guard = work_->lock();
    std::size_t room = work_->free_bytes();
    for (const tensor& each : shared_->tensors) room -= min(room, each.missing_bytes());
    room = min(room / 2, work_->largest_allocation());
    return std::make_unique<gpu_executor>(shared_, shape_for(request, room));
  }

  [[nodiscard]] std::unique_ptr<batch_store> make_batch_store(
      const batch_plan& plan) const override {
    const auto guard = work_->lock();
    // A device that cannot hold the gradients says so now, and not at the end of the first step.
    for (tensor& each : shared_->tensors) each.reserve_gradient(*work_);
    const std::size_t room = min(work_->free_bytes() / 2, work_->largest_allocation());
    if (gpu_batch_store::bytes_for(plan) > room) return nullptr;
    return std::make_unique<gpu_batch_store>(shared_, plan);
  }

  /// This noise is for the host, which makes it sooner than it could fetch it.
  void member_noise(const noise_spec& spec, factor side, std::uint64_t first_member,
                    matrix_view<std::int8_t> out) const override {
    reference::member_noise(spec, side, first_member, out);
  }

  /// A batch store that has left the weights here sends the launches itself, with its own.
  void update(std::span<const parameter_update> updates, const pair_weights& weights,
              gradient_sums sums) override {
    const auto guard = work_->lock();
    shared_->update(updates, on_device(weights), weights.values.size(), sums);
    if (!weights.are_on_device) work_->flush();
  }

  void take_gradient(std::span<const parameter_update> updates, const pair_weights& weights,
                     gradient_sums sums) override {
    const auto guard = work_->lock();
    shared_->take_gradient(updates, on_device(weights), {weights.first_pair, weights.values.size()},
                           sums);
  }

  row_records take_records() override {
    const auto guard = work_->lock();
    return shared_->records.take();
  }

 private:
  const std::int8_t* on_device(const pair_weights& weights) {
    return weights.are_on_device ? weights.values.data() : fitness_.assign(*work_, weights.values);
  }

  /// The host's copy of an array, fetched when it is asked for.
  struct mirror {
    aligned_buffer<std::byte> bytes;
    std::optional<std::uint64_t> updates_seen;
  };

  /// The size of the fewest equal shares of `total` that are within `most`; at least one.
  static std::size_t even_share(std::size_t total, std::size_t most) {
    total = max<std::size_t>(total, 1);
    return ceil_div(total, ceil_div(total, max<std::size_t>(most, 1)));
  }

  [[nodiscard]] block_shape shape_for(const block_request& request, std::size_t room) const {
    // Only a GRU runs fused from its first layer to its last.
    const auto blends_a_fused_width = [this](const operation& op) {
      return std::holds_alternative<gru_blend_op>(op) &&
             is_among(fused_widths_, output_of(op).features);
    };
    const bool fuses = std::ranges::any_of(request.ops, blends_a_fused_width) &&
                       std::ranges::none_of(shared_->tensors, needs_its_inputs);
    // A fused kernel makes its noise once for a run, so long runs come before many members.
    const std::size_t fused =
        fuses ? even_share(request.positions,
                           min(longest_fused_run, room / (2 * tile_size * request.run_bytes)))
              : 0;
    const std::size_t member_bytes = request.member_bytes + fused * request.run_bytes;
    const auto position_bytes = max<std::size_t>(request.tile_bytes + request.run_bytes, 1);
    const std::size_t most =
        fuses ? min(limits_.fused_members, limits_.fused_rows / fused)
              : min(limits_.members, most_examples / max<std::size_t>(request.positions, 1));
    const std::size_t members =
        tile_size * even_share(ceil_div(request.members, tile_size),
                               min(most, room / (member_bytes + position_bytes)) / tile_size);
    const std::size_t spare = room / members - min(room / members, member_bytes);
    const std::size_t together =
        even_share(request.positions, min(limits_.rows / members, spare / position_bytes));
    return {members, {max(fused, together), together, together}, fused_widths_};
  }

  /// Members times all their positions. Up to 256 threads take each, which then fit 32 bits.
  static constexpr std::size_t most_examples = std::size_t{1} << 23;
  /// Making the noise takes about as long as two positions.
  static constexpr std::size_t longest_fused_run = 128;

  std::shared_ptr<parameters> shared_;
  queue* work_;
  block_limits limits_;
  u32 fused_widths_;
  mutable std::deque<std::array<mirror, all_slots.size()>> mirrors_;
  array<std::int8_t> fitness_;
};

}  // namespace

std::unique_ptr<device> make_device(std::unique_ptr<runtime> stream, atom_kind atom,
                                    block_limits limits) {
  return std::make_unique<gpu_device>(std::move(stream), atom, limits);
}

backend make_backend(const platform& toolkit, int device, atom_kind atom, block_limits limits) {
  return backend_access::made(toolkit.name(),
                              [&toolkit, device, atom, limits](int /*threads*/) {
                                return make_device(toolkit.open(device), atom, limits);
                              })
      .with_threads(1);
}

}  // namespace egg::detail::gpu
