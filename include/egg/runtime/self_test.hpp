// The known-answer check that a back end passes before its first use: each operation's `self_test`,
// beside the reference. It leaves out `take_gradient`, which only a team of ranks calls.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "egg/core/mix.hpp"
#include "egg/runtime/checked_device.hpp"

namespace egg::detail::inline EGG_TARGET {

inline std::vector<std::int8_t> scrambled_bytes(std::uint64_t key, std::size_t count,
                                                int shift = 0) {
  std::vector<std::int8_t> bytes(count);
  for (std::size_t i = 0; i < count; ++i)
    bytes[i] = clip8(static_cast<std::int8_t>(mix(key, i)) >> shift);
  return bytes;
}

/// What a descriptor's `self_test` is handed: parameters, buffers of any values, and `run`.
class descriptor_inputs {
 public:
  /// Adds its parameters to the store, which must have no others. `unit` is a multiple of 8.
  descriptor_inputs(parameter_store& store, std::size_t unit)
      : narrow(unit), broad(5 * unit), store_(&store) {
    const auto add = [&](const tensor_info& info, int shift = 0) {
      const parameter_id id = store.add(info);
      store.assign_weights(id, scrambled_bytes(id.index, info.rows * info.cols, shift));
      return parameter_part{id.index, info.is_vector ? info.cols : info.rows};
    };
    up = {add({"up", broad, narrow, false, update_rule::sgd})};
    down = {add({"down", narrow, broad, false, update_rule::threshold})};
    vector = {add({"vector", 1, narrow, true, update_rule::adamw, true})};
    small = {
        add({"small", narrow, broad, false, update_rule::sgd, false, gradient_source::inputs}, 2)};
    table = {
        add({"table", broad, narrow, false, update_rule::momentum, false, gradient_source::rows})};
  }

  /// Noise of that kind for each parameter.
  [[nodiscard]] std::vector<noise_spec> noise(noise_kind kind) const {
    std::vector<noise_spec> all;
    for (std::size_t i = 0; i < store_->parameter_count(); ++i) {
      const tensor_info& info = store_->info({i});
      all.push_back({mix(4, i), kind, kind == noise_kind::uniform ? 2U : 1U,
                     info.is_vector ? info.cols : info.rows, info.cols, 3, 2 * noise_bits(kind)});
    }
    return all;
  }

  [[nodiscard]] activations output(std::size_t features,
                                   buffer_kind kind = buffer_kind::bytes) const {
    return members->make_activations(features, 1, kind);
  }

  activations input(std::size_t features) {
    const activations made = output(features);
    const std::vector<std::int8_t> values =
        scrambled_bytes(++draws_, members->members() * features);
    members->write(made, 0, {values.data(), members->members(), features});
    return made;
  }

  /// `broad` int16 values.
  activations wide_input() {
    const activations made = output(broad, buffer_kind::words);
    members->run(linear_op{made, input(narrow), up, {4}}, {});
    return made;
  }

  /// Ids below `end`.
  token_rows tokens(std::size_t end, std::size_t positions = 1) {
    const token_rows made = members->make_tokens(positions);
    aligned_buffer<std::uint32_t> ids(positions * members->members());
    for (std::uint32_t& id : ids) id = static_cast<std::uint32_t>(mix(7, ++draws_) % end);
    members->write(made, {0, positions}, ids);
    return made;
  }

  /// Room for that many ids of each member.
  [[nodiscard]] token_rows records(std::size_t ids) const {
    buffer made{buffer_kind::tokens, 0, ids};
    made.index = members->allocate(made);
    return {made};
  }

  [[nodiscard]] kv_cache cache(std::size_t window, std::size_t width) const {
    return members->make_cache(window, width);
  }

  void run(const operation& op, position_range at = {}) {
    if (members->supports(op)) members->run(op, at);
    last = op;
    last_at = at;
  }

  const std::size_t narrow;
  const std::size_t broad;  ///< for a unit of 16, a whole AMX tile and some more
  matrix_part up;           ///< broad × narrow
  matrix_part down;         ///< narrow × broad
  matrix_part small;        ///< the same, with small weights
  table_part table;         ///< broad × narrow
  vector_part vector;       ///< narrow
  std::unique_ptr<block> members;
  operation last{copy_op{}};  ///< that was run, for a benchmark to repeat
  position_range last_at;

 private:
  const parameter_store* store_;
  std::uint64_t draws_ = 100;
};

/// What any other operation's `self_test` is handed: arrays of any values, and `call`.
class kernel_inputs {
 public:
  static constexpr std::size_t rows = 21;  ///< tiles of every height
  static constexpr std::size_t cols = 70;  ///< whole vectors, and a part of one

  /// Its values are divided by 2^`shift`.
  kernel_inputs(const kernel_table& kernels, int shift) : kernels_(&kernels), shift_(shift) {}

  template <class Op, class... Arguments>
  auto call(const Arguments&... arguments) const {
    return kernels_->on_rows<Op>()(arguments...);
  }

  const_rows input(std::size_t count = rows) {
    return {filled(bytes_, count * cols, 1), count, cols};
  }
  byte_rows output() { return {filled(bytes_, rows * cols, 1), rows, cols}; }
  matrix_view<std::int32_t> sums() { return {filled(sums_, rows * cols, 1), rows, cols}; }
  matrix_view<std::int16_t> words() { return {filled(words_, rows * cols, 1), rows, cols}; }
  std::int64_t* longs(std::size_t count) { return filled(longs_, count, 1); }
  /// Of 8 significant bits, so that their products are exact.
  float* floats(std::size_t count) { return filled(floats_, count, 128); }

  /// Whether every array that it has handed out now holds the same as the other's.
  [[nodiscard]] bool matches(const kernel_inputs& other) const {
    const auto are_close = [&](const aligned_buffer<float>& one,
                               const aligned_buffer<float>& another) {
      return std::ranges::equal(one, another,
                                [&](float a, float b) { return magnitude(a - b) <= tolerance; });
    };
    return bytes_ == other.bytes_ && sums_ == other.sums_ && words_ == other.words_ &&
           longs_ == other.longs_ && std::ranges::equal(floats_, other.floats_, are_close);
  }

  float tolerance = 0;

 private:
  template <class T>
  T* filled(std::deque<aligned_buffer<T>>& arrays, std::size_t count, int divisor) {
    aligned_buffer<T>& made = arrays.emplace_back();
    for (const std::int8_t value : scrambled_bytes(++draws_, count, shift_)) {
      made.push_back(static_cast<T>(static_cast<T>(value) / static_cast<T>(divisor)));
    }
    return made.data();
  }

  const kernel_table* kernels_;
  int shift_;
  std::uint64_t draws_ = 0;
  std::deque<aligned_buffer<std::int8_t>> bytes_;
  std::deque<aligned_buffer<std::int16_t>> words_;
  std::deque<aligned_buffer<std::int32_t>> sums_;
  std::deque<aligned_buffer<std::int64_t>> longs_;
  std::deque<aligned_buffer<float>> floats_;
};

inline void test_descriptors(descriptor_inputs& inputs) {
  model_ops::for_each([&]<class Op>(std::type_identity<Op> /*op*/) { Op::self_test(inputs); });
}

/// Every descriptor with each kind of noise, and the gradient and the update after it. Throws an
/// error that names the first operation to differ.
inline void self_test_device(std::unique_ptr<device> tested, const parity_observer& observer = {}) {
  checked_device checked(std::move(tested), observer);
  descriptor_inputs inputs(checked, feature_unit);
  for (const noise_kind kind : {noise_kind::sign, noise_kind::uniform, noise_kind::gaussian}) {
    const std::vector<noise_spec> noise = inputs.noise(kind);
    inputs.members = checked.make_block({});
    inputs.members->begin(noise, 5);
    test_descriptors(inputs);
    if (kind == noise_kind::sign)
      inputs.members->accumulate(scrambled_bytes(6, inputs.members->members() / 2));

    std::vector<parameter_update> updates;
    for (const noise_spec& spec : noise) {
      // A gradient of one moves a master weight by a unit or more, so no error is rounded away.
      constexpr std::int64_t half = 1 << 23;
      updates.push_back(
          {spec,
           {checked.info({updates.size()}).rule, 0, 100, 64 * half, half, half, half, half, half}});
    }
    checked.update(updates, {scrambled_bytes(5, 19)}, {});
    const noise_spec& spec = noise[inputs.vector.parameter];
    std::vector<std::int8_t> factors(2 * spec.rank * spec.a_size);
    checked.member_noise(spec, factor::a, 1, {factors.data(), 2, factors.size() / 2});
  }
}

/// The operations that are no descriptors, either those on floats or the others, on full-range and
/// on small values.
template <bool WithFloats>
void self_test_kernels(const kernel_table& tested, const kernel_table& reference) {
  all_ops::for_each([&]<class Op>(std::type_identity<Op> /*op*/) {
    if constexpr (std::derived_from<Op, on_floats> == WithFloats &&
                  !std::convertible_to<Op, operation> &&
                  requires(kernel_inputs inputs) { Op::self_test(inputs); }) {
      for (const int shift : {0, 2}) {
        kernel_inputs actual(tested, shift);
        kernel_inputs expected(reference, shift);
        Op::self_test(actual);
        Op::self_test(expected);
        if (!actual.matches(expected))
          throw error(std::string(Op::name) + " differs from the reference");
      }
    }
  });
}

/// All of a CPU's integer kernels: on lanes, and on rows that end within a vector.
inline void self_test(const kernel_table& tested) {
  self_test_device(std::make_unique<cpu_device>(tested, 1));
  auto on_rows = std::make_unique<cpu_device>(tested, 1);
  const cpu_device& owner = *on_rows;
  checked_device checked(std::move(on_rows));
  descriptor_inputs inputs(checked, 24);
  inputs.members = checked.checked(owner.make_rows(2));
  inputs.members->begin(inputs.noise(noise_kind::uniform), 5);
  test_descriptors(inputs);
  self_test_kernels<false>(tested, reference_kernels());
}

}  // namespace egg::detail::inline EGG_TARGET
