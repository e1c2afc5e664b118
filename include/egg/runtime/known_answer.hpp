// The check that a back end passes before its first use: its operations against the reference, on
// full-range and on small values, and for each kind of noise where they take any. It leaves out
// `take_gradient`, which only a team of ranks calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "egg/core/mix.hpp"
#include "egg/core/rope_table.hpp"
#include "egg/runtime/checked_device.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

inline std::vector<std::int8_t> scrambled_bytes(std::uint64_t key, std::size_t count,
                                                int shift = 0) {
  std::vector<std::int8_t> bytes(count);
  for (std::size_t i = 0; i < count; ++i)
    bytes[i] = clip8(static_cast<std::int8_t>(mix(key, i)) >> shift);
  return bytes;
}

/// What these operations write shows only in the rows that it then finds. Each has a table of its
/// own name, which is how an error names it.
inline void check_token_operations(checked_device& checked) {
  constexpr std::size_t rows = round_up(transform_rows, feature_unit);
  const auto table = [&](const char* name) {
    const parameter_id id = checked.add({name, rows, feature_unit});
    checked.assign_weights(id, scrambled_bytes(id.index, rows * feature_unit));
    return id;
  };
  const parameter_id copied = table("after copy");
  const parameter_id numbered = table("after number");
  const parameter_id transformed = table("after transform");

  const std::unique_ptr<block> members = checked.make_block({});
  const token_rows ids = members->allocate_tokens(3);
  const token_rows out = members->allocate_tokens(2);
  const activations found = members->allocate_run(feature_unit, out.positions);
  std::vector<std::uint32_t> values(ids.positions * members->members());
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<std::uint32_t>(mix(7, i) % rows);
  members->begin({}, 0);
  members->write(ids, values);

  members->copy(out, ids.part(1));
  members->embed(found, copied, out);
  members->number(out, 5);
  members->embed(found, numbered, out);
  constexpr std::uint32_t factors[] = {65'536, 3, 40'000};
  for (const token_rule& rule : {token_rule{factors, 3, 257, 0}, {factors, 3, 65'537, 1}}) {
    members->transform(out, ids.part(1), rule);
    members->embed(found, transformed, out);
  }
}

/// Throws an error that names the first operation to differ.
inline void run_known_answer_check(std::unique_ptr<device> tested) {
  constexpr std::size_t narrow = 16;
  constexpr std::size_t broad = 80;  // a whole AMX tile, and some more
  const std::vector<tensor_info> tensors = {
      {"up", broad, narrow, false, update_rule::sgd},
      {"down", narrow, broad, false, update_rule::threshold},
      {"vector", 1, narrow, true, update_rule::adamw, true},
      {"gentle", narrow, broad, false, update_rule::sgd, false, gradient_source::inputs},
      {"table", broad, narrow, false, update_rule::momentum, false, gradient_source::rows}};
  checked_device checked(std::move(tested));
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    // Only small weights and activations reach the bounded 16-bit sums.
    const int shift = tensors[i].name == "gentle" ? 2 : 0;
    checked.assign_weights(checked.add(tensors[i]),
                           scrambled_bytes(i, tensors[i].rows * tensors[i].cols, shift));
  }
  const parameter_id up{0};
  const parameter_id down{1};
  const parameter_id vector{2};
  const parameter_id gentle{3};
  const parameter_id table{4};

  const std::unique_ptr<block> members = checked.make_block({});
  const activations x = members->allocate(narrow);
  const activations y = members->allocate(narrow);
  const activations state = members->allocate(narrow);
  const activations hidden = members->allocate(broad);
  const activations qkv = members->allocate(3 * narrow);
  const kv_cache cache = members->allocate_cache(3, narrow);
  const rope_table angles(narrow / 2, 4);
  std::size_t position = 0;
  std::vector<std::int8_t> rows = scrambled_bytes(3, members->members() * narrow);
  members->write(state, {rows.data(), members->members(), narrow});
  std::vector<std::uint32_t> ids(members->members());
  for (std::size_t m = 0; m < ids.size(); ++m) ids[m] = static_cast<std::uint32_t>(7 * m % broad);
  const token_rows tokens = members->allocate_tokens(1);
  members->write(tokens, ids);

  for (const noise_kind kind : {noise_kind::sign, noise_kind::uniform, noise_kind::gaussian}) {
    std::vector<noise_spec> noise;
    std::vector<parameter_update> updates;
    for (const tensor_info& info : tensors) {
      noise.push_back({mix(4, noise.size()), kind, kind == noise_kind::uniform ? 2U : 1U,
                       info.is_vector ? info.cols : info.rows, info.cols, 3, 2 * noise_bits(kind)});
      constexpr std::int64_t half = 1 << 23;
      // One vote is at least one unit of a fraction, so no error in it is rounded away.
      updates.push_back(
          {noise.back(), {info.rule, 0, 100, 64 * half, half, half, half, half, half}});
    }
    members->begin(noise, 5);
    members->embed(x, table, tokens);
    members->reset(state, tokens);
    members->normalize(y, x, vector, {});
    members->product(hidden, y, up, {.divisor = scale_for_divisor(80), .keep_int16 = true});
    members->cross_entropy(hidden, {0, broad, broad}, tokens);
    members->product(hidden, x, up, {.divisor = {7}, .function = activation::relu});
    members->product(y, hidden, down, {.divisor = {9}, .addend = x, .bias = vector});
    members->product(hidden, x, up, {.divisor = {11}});
    members->product(x, hidden, gentle, {.divisor = {6}, .gate = {{y, state}}});
    members->product(x, hidden, down, {.divisor = {5}, .blend = {{state, y, y}}});
    members->product(qkv, y, up, {.divisor = {5}, .keep_int16 = true, .first_row = 32});
    members->rescale(qkv, narrow, 60);
    members->rope(qkv, angles, position + 1);
    members->attend(x, qkv, cache, position++, 2);
    members->product(y, hidden, down, {.divisor = {9}, .function = activation::gelu});
    members->add(x, y);
    checked.member_noise(noise[2], factor::a, 1, {rows.data(), 2, noise[2].rank * narrow});
    if (kind == noise_kind::sign) members->accumulate(scrambled_bytes(6, members->members() / 2));
    checked.update(updates, scrambled_bytes(5, 19), {});
  }
  check_token_operations(checked);
}

}  // namespace egg::detail::inline EGG_TARGET
