// The known-answer check of a GPU: the one that every back end passes, and what that cannot reach.

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "egg/es/shaping.hpp"
#include "egg/models/gru.hpp"
#include "egg/runtime/batch_store.hpp"
#include "gpu/host/fused_launches.hpp"
#include "gpu/host/gpu_device.hpp"

namespace egg::detail::gpu {
namespace {

/// The shared check's products are within one stage of one tile. This one goes round the stages and
/// over the edge of a tile, and its votes take the shaders' large tile.
void check_tiling(std::unique_ptr<device> tested) {
  constexpr std::size_t rows = tile_size + unit;
  constexpr std::size_t depth = 3 * tile_size + unit;
  checked_device checked(std::move(tested));
  const parameter_id weights = checked.add({"tiles", rows, depth, false, update_rule::sgd});
  checked.assign_weights(weights, scrambled_bytes(0, rows * depth));
  const std::unique_ptr<block> members = checked.make_block({});
  const activations x = members->allocate(depth);
  const std::vector<std::int8_t> values = scrambled_bytes(1, members->members() * depth);
  members->write(x, {values.data(), members->members(), depth});
  const noise_spec noise{2, noise_kind::sign, 1, rows, depth, 3, 0};
  members->begin({&noise, 1}, 0);
  members->product(members->allocate(rows), x, weights, {.divisor = {4}, .keep_int16 = true});
  const parameter_update update{noise, {update_rule::sgd, 0, 0, 1 << 29, 1 << 23}};
  checked.update({&update, 1}, scrambled_bytes(2, 3), {});
}

/// A model of one embedding, whose rows add up in a state that is also the logits. Its four members
/// are one block of the reference.
struct toy_run {
  static constexpr std::size_t population = 4;
  static constexpr std::size_t text_size = 37;

  explicit toy_run(device& owner) {
    owner.assign_weights(owner.add({"table", unit, unit, false, update_rule::sgd}),
                         scrambled_bytes(7, unit * unit, 2));
    members = owner.make_block({});
    state = members->allocate(unit);
    found = members->allocate(unit);
    tokens = members->allocate_tokens(2);
  }

  static u32 token(u64 position) { return static_cast<u32>(mix(8, position) % unit); }
  static u32 input(u64 position) { return position == 0 ? 0 : token(position - 1); }

  void score() const {
    members->embed(found, {0}, tokens.at(0));
    members->add(state, found);
    members->cross_entropy(state, {0, unit, unit}, tokens.at(1));
  }

  /// The host's part of a step. Returns the members' fitness.
  std::vector<std::int64_t> score_on_host(const data_order& order) const {
    std::array<u32, 2 * population> text{};
    for (std::size_t m = 0; m < population; ++m) {
      text[m] = input(order.position(m / 2));
      text[population + m] = token(order.position(m / 2));
    }
    members->write(tokens, text);
    score();
    std::array<std::int8_t, population * unit> states{};
    const matrix_view rows(states.data(), population, unit);
    members->read(state, rows);
    share_within_pairs(rows);
    members->write(state, rows);
    std::vector<std::int64_t> fitness;
    for (const std::int64_t loss : members->losses()) fitness.push_back(-loss);
    return fitness;
  }

  std::unique_ptr<block> members;
  activations state;
  activations found;
  token_rows tokens;
};

/// Dealing, states, ranks and shaping on the device, and a graph that is captured and replayed.
void check_batch_store(device& tested) {
  cpu_device oracle(reference_table, 1);
  const toy_run expected(oracle);
  const toy_run actual(tested);
  const optimizer_options ranked{.fitness = fitness_shaping::rank};
  const auto home = tested.make_residence(
      {toy_run::population, 2, unit, true, shaping_of(ranked), true, false},
      {toy_run::text_size, {}, [](u64 first, std::span<u32> inputs, std::span<u32> targets) {
         for (std::size_t i = 0; i < inputs.size(); ++i) {
           inputs[i] = toy_run::input(first + i);
           targets[i] = toy_run::token(first + i);
         }
       }});
  require(home != nullptr, "it has no free memory");
  const seated_members seated{actual.members.get(), 0,
                              toy_run::population,  actual.tokens.at(0),
                              actual.tokens.at(1),  {&actual.state, 1}};
  for (std::uint64_t step = 0; step < 3; ++step) {
    const data_order order(9, 1, step, toy_run::text_size);
    const parameter_update update{{mix(10, step), noise_kind::sign, 1, unit, unit, 3, 0},
                                  {update_rule::sgd, step, 0, 1 << 24, 1 << 24}};
    expected.members->begin({&update.noise, 1}, 0);
    const std::vector<std::int64_t> fitness = expected.score_on_host(order);
    oracle.update({&update, 1}, shape_fitness(fitness, ranked), {});

    home->start_step(order, 0);
    actual.members->begin({&update.noise, 1}, 0);
    home->deal(seated);
    actual.score();
    home->collect(seated);
    const step_totals totals = home->finish_step({&update, 1});
    require(totals.loss == -std::reduce(fitness.begin(), fitness.end()),
            "a whole step's loss differs from the reference");
    require_same("a whole step's update", tested.values<std::int16_t>({0}, slot::master_bits),
                 oracle.values<std::int16_t>({0}, slot::master_bits), unit, {});
  }
}

/// The states and then the losses of a one-layer GRU's members, after a few positions.
std::vector<std::int64_t> results_of_gru(device& owner, std::size_t width) {
  constexpr std::size_t positions = 3;
  std::vector<noise_spec> noise;
  const gru_model model({.options = {.width = width}}, [&](const parameter& spec) {
    const bool is_vector = spec.kind == parameter_kind::vector;
    const parameter_id id = owner.add({spec.name, spec.rows, spec.cols, is_vector});
    owner.assign_weights(id, scrambled_bytes(id.index, spec.rows * spec.cols, 2));
    noise.push_back({mix(11, id.index), noise_kind::gaussian, 1, is_vector ? spec.cols : spec.rows,
                     spec.cols, 1, 8});
    return id;
  });
  const std::unique_ptr<block> members = owner.make_block({.positions = positions});
  const std::unique_ptr<reader> text = model.make_reader(*members);
  const token_rows tokens = members->allocate_tokens(positions + 1);
  std::vector<u32> ids(tokens.positions * members->members());
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<u32>(mix(12, i) % 16 * 17);
  members->begin(noise, 5);
  members->write(tokens, ids);
  model.head().add_losses(*members, model.head().allocate(*members),
                          text->read(tokens.part(0, positions), {}), tokens.part(1));
  std::vector<std::int8_t> states(members->members() * width);
  members->read(text->states().front(), matrix_view(states.data(), members->members(), width));
  std::vector<std::int64_t> results(states.begin(), states.end());
  std::ranges::copy(members->losses(), std::back_inserter(results));
  return results;
}

/// Against the same device's other kernels, which have just been checked and are far quicker than
/// the reference.
void check_fused(const platform& toolkit, int device) {
  for (const std::size_t width : fused_widths) {
    const auto results = [&](bool may_fuse) {
      return results_of_gru(
          *make_device(toolkit.open(device), atom_kind::wgmma, {.may_fuse = may_fuse}), width);
    };
    require_same("a fused layer", results(true), results(false), width, {});
  }
}

}  // namespace

const char* name_of(atom_kind atom) {
  return std::array{"wgmma", "mma", "mfma", "dot"}.at(static_cast<std::size_t>(atom));
}

atom_kind tested_atom(const platform& toolkit, int device, std::ostream& warnings) {
  const std::unique_ptr<runtime> probe = toolkit.open(device);
  for (u32 left = probe->atoms();;) {
    const auto atom = static_cast<atom_kind>(std::countr_zero(left));
    left -= bit_of(atom);
    try {
      refuse_if_wrong((probe->description() + " with " + name_of(atom)).c_str(), [&] {
        run_known_answer_check(make_device(toolkit.open(device), atom));
        check_tiling(make_device(toolkit.open(device), atom));
        check_batch_store(*make_device(toolkit.open(device), atom));
        if (atom == atom_kind::wgmma) check_fused(toolkit, device);
      });
      return atom;
    } catch (const error& refusal) {
      if (left == 0) throw;
      warnings << "egg: warning: " << refusal.what() << "; trying a slower instruction\n";
    }
  }
}

}  // namespace egg::detail::gpu
