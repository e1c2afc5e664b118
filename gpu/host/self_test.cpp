// The known-answer check of a GPU: the one that every back end passes, and what that cannot reach.

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "egg/train/host_batch_store.hpp"
#include "egg/train/model_runner.hpp"
#include "egg/train/node_runner.hpp"
#include "gpu/host/fusion_timing.hpp"
#include "gpu/host/gpu_device.hpp"
#include "gpu/host/trial_gru.hpp"

namespace egg::detail::gpu {
namespace {

/// The shared check's matmuls are within one stage of one tile. This one goes round the stages and
/// over the edge of a tile, and its gradient takes the shaders' large tile.
void check_tiling(std::unique_ptr<device> tested) {
  constexpr std::size_t rows = tile_size + unit;
  constexpr std::size_t depth = 3 * tile_size + unit;
  checked_device checked(std::move(tested));
  const parameter_id weights = checked.add({"tiles", rows, depth, false, update_rule::sgd});
  checked.assign_weights(weights, scrambled_bytes(0, rows * depth));
  const std::unique_ptr<block> members = checked.make_block({});
  const activations x = members->make_activations(depth);
  const std::vector<std::int8_t> values = scrambled_bytes(1, members->members() * depth);
  members->write(x, 0, {values.data(), members->members(), depth});
  const noise_spec noise{2, noise_kind::sign, 1, rows, depth, 3, 0};
  members->begin({&noise, 1}, 0);
  members->run(
      linear_op{members->make_activations(rows, 1, buffer_kind::words), x, {{0, rows}}, {4}}, {});
  const parameter_update update{noise, {update_rule::sgd, 0, 0, 1 << 29, 1 << 23}};
  checked.update({&update, 1}, {scrambled_bytes(2, 3)}, {});
}

struct gru_case {
  std::size_t width;
  std::size_t members;
  std::size_t steps;
  bool keeps_batches;  ///< in the device's own store
  estimator_kind estimator = estimator_kind::plain;
};

/// Trains the trial GRU on three positions a step; in pairs, a single step moves no weight.
/// Returns each step's loss, the states and the master weights. That takes the matmul's two GRU
/// epilogues, or the fused kernels.
std::vector<std::int64_t> results_of_gru(device& owner, const gru_case& size) {
  constexpr std::size_t positions = 3;
  constexpr std::size_t text_size = 37;
  const bool has_pairs = size.estimator != estimator_kind::nodes;
  const trial_gru trial(owner, size.width, size.estimator);
  const compiled_model& model = trial.model;
  const auto token = [](u64 position) {
    return static_cast<u32>(mix(8, position % text_size) % 16 * 17);
  };
  const batch_plan wanted{size.members,
                          size.members,
                          has_pairs ? 2U : 1U,
                          size.width,
                          has_pairs,
                          loss_shaping_of({.fitness = fitness_shaping::rank}),
                          text_size,
                          {},
                          [&](u64 first, std::span<u32> inputs, std::span<u32> targets) {
                            for (std::size_t i = 0; i < inputs.size(); ++i) {
                              inputs[i] = (first + i) % text_size == 0 ? 0 : token(first + i - 1);
                              targets[i] = token(first + i);
                            }
                          },
                          model.ngrams};
  const std::unique_ptr<batch_store> store = size.keeps_batches
                                                 ? owner.make_batch_store(wanted)
                                                 : std::make_unique<host_batch_store>(wanted);
  require(store != nullptr, "it has no free memory");
  reducer alone(size.members);
  std::vector<std::int64_t> results;
  const auto train = [&](auto&& runner, const auto& score) {
    const batch all = runner.batch_of({0, size.members});
    for (std::uint64_t step = 0; step < size.steps; ++step) {
      store->begin_step({9, positions, step, text_size}, 0, 0);
      runner.members().begin(std::span(trial.noise).first(has_pairs ? trial.noise.size() : 0), 0);
      store->load(all);
      score(runner);
      store->save(all);
      const pair_weights weights = store->shape(alone);
      if (size.steps > 1 || !has_pairs) owner.update(trial.updates, weights, {});
      results.push_back(static_cast<std::int64_t>(store->totals().back().loss));
    }
  };
  if (has_pairs) {
    train(model_runner(model, owner, request_for(model, {size.members, positions})),
          [&](model_runner& runner) { runner.forward().score({0, positions}); });
  } else {
    const node_plan passes(model.flow, positions, 2);
    train(node_runner(passes, owner, {size.members, positions}),
          [&](node_runner& runner) { runner.score({0, size.members}, {3, 0, 4, q16_one / 2}); });
  }
  std::ranges::copy(store->states(), std::back_inserter(results));
  for (parameter_id id; id.index < (has_pairs ? 1 : owner.parameter_count()); ++id.index)
    std::ranges::copy(owner.values<std::int16_t>(id, slot::master_bits),
                      std::back_inserter(results));
  return results;
}

/// Loading, states, ranks and shaping on the device, and a graph that is captured and replayed. Or
/// hashing, draws and credits.
void check_steps(device& tested, estimator_kind estimator) {
  cpu_device oracle(reference_kernels(), 1);
  const std::size_t members = oracle.blocks().unit;
  const std::size_t steps = estimator == estimator_kind::nodes ? 1 : 3;
  require_same("a whole step", results_of_gru(tested, {unit, members, steps, true, estimator}),
               results_of_gru(oracle, {unit, members, steps, false, estimator}), unit, {});
}

/// Against the same device's other kernels, which have just been checked and are far quicker than
/// the reference.
void check_fused(const platform& toolkit, int device, atom_kind atom) {
  for (const u32 width : fused_width_list::each) {
    const auto results = [&](u32 fused_widths) {
      return results_of_gru(
          *make_device(toolkit.open(device), atom, {.fused_widths = fused_widths}),
          {width, tile_size, 1, true});
    };
    require_same("a fused layer", results(width), results(0), width, {});
  }
}

std::string name_on(const runtime& card, atom_kind atom) {
  return card.description() + " with " + name_of(atom);
}

}  // namespace

const char* name_of(atom_kind atom) {
  return std::array{"wgmma", "mma", "mfma", "dot"}.at(static_cast<std::size_t>(atom));
}

atom_kind choose_atom(const platform& toolkit, int device, std::ostream& warnings) {
  const std::unique_ptr<runtime> probe = toolkit.open(device);
  for (u32 left = probe->atoms();;) {
    const auto atom = static_cast<atom_kind>(std::countr_zero(left));
    left -= bit_of(atom);
    try {
      refuse_if_wrong(name_on(*probe, atom).c_str(), [&] {
        self_test_device(make_device(toolkit.open(device), atom));
        check_tiling(make_device(toolkit.open(device), atom));
        for (const estimator_kind estimator : {estimator_kind::plain, estimator_kind::nodes})
          check_steps(*make_device(toolkit.open(device), atom), estimator);
      });
      return atom;
    } catch (const error& refusal) {
      if (left == 0) throw;
      warnings << "egg: warning: " << refusal.what() << "; trying a slower instruction\n";
    }
  }
}

u32 choose_fused_widths(const platform& toolkit, int device, atom_kind atom,
                        std::ostream& warnings) {
  if (!has_fused_kernels(atom)) return 0;
  const std::unique_ptr<runtime> probe = toolkit.open(device);
  try {
    refuse_if_wrong(name_on(*probe, atom).c_str(), [&] { check_fused(toolkit, device, atom); });
    return widths_worth_fusing(toolkit, device, atom);
  } catch (const error& refusal) {
    warnings << "egg: warning: " << refusal.what() << "; leaving out the fused kernels\n";
    // This throws if their fault has ended the device's context.
    static_cast<void>(probe->atoms());
    return 0;
  }
}

}  // namespace egg::detail::gpu
