#include "gpu/host/gpu_device.hpp"

#include <array>
#include <bit>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "gpu/host/gpu_block.hpp"
#include "gpu/host/gpu_residence.hpp"

namespace egg::detail::gpu {
namespace {

class gpu_device final : public device {
 public:
  gpu_device(std::unique_ptr<runtime> stream, atom_kind atom, block_limits limits)
      : shared_(std::make_shared<parameters>(std::move(stream), atom)),
        work_(&shared_->work),
        limits_(limits) {}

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

  [[nodiscard]] int threads() const override { return 1; }

  /// It takes half of the free memory at most, which leaves room for votes and for evaluation.
  [[nodiscard]] std::unique_ptr<block> make_block(const block_request& request) const override {
    const auto guard = work_->lock();
    const std::size_t room = work_->free_bytes() / 2;
    const auto position_bytes = larger<std::size_t>(request.position_bytes, 1);
    const std::size_t tiles = even_share(
        divide_up(request.members, tile_size),
        smaller(limits_.members, room / (request.member_bytes + position_bytes)) / tile_size);
    const std::size_t members = tiles * tile_size;
    const std::size_t spare = room / members - smaller(room / members, request.member_bytes);
    return std::make_unique<gpu_block>(
        shared_, members,
        even_share(request.positions, smaller(limits_.rows / members, spare / position_bytes)));
  }

  [[nodiscard]] std::shared_ptr<residence> make_residence(
      const residence_plan& plan, const resident_text& text) const override {
    const auto guard = work_->lock();
    if (gpu_residence::bytes_for(plan, text) > work_->free_bytes() / 2) return nullptr;
    return std::make_shared<gpu_residence>(shared_, plan, text);
  }

  /// This noise is for the host, which makes it sooner than it could fetch it.
  void member_noise(const noise_spec& spec, factor side, std::uint64_t first_member,
                    matrix_view<std::int8_t> out) const override {
    reference::member_noise(spec, side, first_member, out);
  }

  void update(std::span<const parameter_update> updates,
              std::span<const std::int8_t> fitness) override {
    const auto guard = work_->lock();
    shared_->update(updates, fitness_.assign(*work_, fitness), fitness.size());
    work_->flush();
  }

 private:
  /// The host's copy of an array, fetched when it is asked for.
  struct mirror {
    aligned_buffer<std::byte> bytes;
    std::optional<std::uint64_t> updates_seen;
  };

  /// The size of the fewest equal shares of `total` that are within `most`; at least one.
  static std::size_t even_share(std::size_t total, std::size_t most) {
    total = larger<std::size_t>(total, 1);
    return divide_up(total, divide_up(total, larger<std::size_t>(most, 1)));
  }

  std::shared_ptr<parameters> shared_;
  queue* work_;
  block_limits limits_;
  mutable std::deque<std::array<mirror, all_slots.size()>> mirrors_;
  array<std::int8_t> fitness_;
};

/// The shared check's products are within one stage of one tile. This one goes round the stages and
/// over the edge of a tile.
void check_tiling(std::unique_ptr<device> tested) {
  constexpr std::size_t rows = tile_size + unit;
  constexpr std::size_t depth = 3 * tile_size + unit;
  checked_device checked(std::move(tested));
  const parameter_id weights = checked.add({"tiles", rows, depth});
  checked.assign_weights(weights, scrambled_bytes(0, rows * depth));
  const std::unique_ptr<block> members = checked.make_block({});
  const activations x = members->allocate(depth);
  const std::vector<std::int8_t> values = scrambled_bytes(1, members->members() * depth);
  members->write(x, {values.data(), members->members(), depth});
  const noise_spec noise{2, noise_kind::sign, 1, rows, depth, 3, 0};
  members->begin({&noise, 1}, 0);
  members->product(members->allocate(rows), x, weights, {.divisor = {4}, .keep_int16 = true});
}

}  // namespace

std::unique_ptr<device> make_device(std::unique_ptr<runtime> stream, atom_kind atom,
                                    block_limits limits) {
  return std::make_unique<gpu_device>(std::move(stream), atom, limits);
}

const char* name_of(atom_kind atom) {
  return std::array{"wgmma", "mma", "mfma", "dot"}.at(static_cast<std::size_t>(atom));
}

atom_kind sound_atom(const platform& toolkit, int device, std::ostream& warnings) {
  const std::unique_ptr<runtime> probe = toolkit.open(device);
  for (u32 left = probe->atoms();;) {
    const auto atom = static_cast<atom_kind>(std::countr_zero(left));
    left -= bit_of(atom);
    try {
      refuse_if_wrong((probe->description() + " with " + name_of(atom)).c_str(), [&] {
        run_known_answer_check(make_device(toolkit.open(device), atom));
        check_tiling(make_device(toolkit.open(device), atom));
      });
      return atom;
    } catch (const error& refusal) {
      if (left == 0) throw;
      warnings << "egg: warning: " << refusal.what() << "; trying a slower instruction\n";
    }
  }
}

backend make_backend(const platform& toolkit, int device, atom_kind atom, block_limits limits) {
  return backend_access::made(toolkit.name(),
                              [&toolkit, device, atom, limits](int /*threads*/) {
                                return make_device(toolkit.open(device), atom, limits);
                              })
      .with_threads(1);
}

}  // namespace egg::detail::gpu
