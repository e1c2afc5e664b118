// The seed law on the device: stored factors, perturbed vectors and embeddings.
#pragma once

#include "egg/reference/noise.hpp"
#include "gpu/kernels/threads.hpp"

namespace egg::detail::gpu {

/// Sixteen elements of one of a pair's vectors, from a multiple of 16.
EGG_DEVICE void noise_unit(noise_kind kind, noise_key key, factor side, u32 term, u32 first,
                           int (&out)[unit]) {
  const u32 counter = first_counter(side, term);
  if (kind == noise_kind::sign) {
    const auto bits =
        static_cast<std::uint16_t>(noise_word(key, counter + first / 32) >> (first % 32));
    unrolled([&](u32 i) { out[i] = reference::noise_from_half(noise_kind::sign, bits, i); });
    return;
  }
  unrolled<unit / 2>([&](u32 i) {
    const u32 word = noise_word(key, counter + first / 2 + i);
    out[2 * i] = reference::noise_from_half(kind, static_cast<std::uint16_t>(word), 0);
    out[2 * i + 1] = reference::noise_from_half(kind, static_cast<std::uint16_t>(word >> 16), 0);
  });
}

EGG_DEVICE noise_key key_of(const noise_source& source, u64 pair) {
  return pair_key(source.spec->stream, source.first_pair + pair);
}

EGG_DEVICE void run(const noise_task& task) {
  const place at = unit_place(task.size);
  if (at.row >= task.pairs) return;
  const noise_spec spec = *task.source.spec;
  const noise_key key = key_of(task.source, at.row);
  for (u32 r = 0; r < spec.rank; ++r) {
    int values[unit];
    noise_unit(spec.kind, key, static_cast<factor>(task.side), r, task.start + at.col, values);
    store_bytes(task.out + (at.row * spec.rank + r) * task.size + at.col,
                [&](u32 i) { return values[i]; });
  }
}

/// clip(value + ((factor · term) >> shift)).
EGG_DEVICE void store_perturbed(std::int8_t* out, const packed<4>& values, const int (&terms)[unit],
                                int factor, int shift) {
  store_bytes(out, [&](u32 i) { return clip8(values.byte(i) + ((terms[i] * factor) >> shift)); });
}

EGG_DEVICE void run(const vector_task& task) {
  const place at = unit_place(task.size);
  if (at.row >= task.pairs) return;
  const noise_spec spec = task.source.spec != nullptr ? *task.source.spec : noise_spec{};
  const noise_key key = pair_key(spec.stream, task.source.first_pair + at.row);
  int terms[unit] = {};
  for (u32 r = 0; r < spec.rank; ++r) {
    int a[unit];
    int b[unit];
    noise_unit(spec.kind, key, factor::a, r, task.start + at.col, a);
    noise_unit(spec.kind, key, factor::b, r, task.start + at.col, b);
    unrolled([&](u32 i) { terms[i] += a[i] * b[i]; });
  }
  const packed<4> values = load(task.values + task.start + at.col);
  std::int8_t* out = task.out + 2 * at.row * task.size + at.col;
  store_perturbed(out, values, terms, spec.multiplier, spec.shift);
  store_perturbed(out + task.size, values, terms, -spec.multiplier, spec.shift);
}

/// Of a, which is as long as the vocabulary, only the token's element is made.
EGG_DEVICE void run(const embed_task& task) {
  const u32 features = task.shape.features;
  const place at = unit_place(features);
  if (at.row >= task.shape.rows) return;
  const u32 member = split_index(at.row, task.shape.members).col;
  const u32 token = task.tokens[at.row];
  const noise_spec spec = task.source.spec != nullptr ? *task.source.spec : noise_spec{};
  int terms[unit] = {};
  for (u32 r = 0; r < spec.rank; ++r) {
    const int a =
        reference::noise_element(spec, task.source.first_pair + member / 2, factor::a, r, token);
    const packed<4> b = load(task.b + (member / 2 * spec.rank + r) * features + at.col);
    unrolled([&](u32 i) { terms[i] += a * b.byte(i); });
  }
  store_perturbed(task.out + at.row * features + at.col,
                  load(task.table + u64{token} * features + at.col), terms,
                  member % 2 == 0 ? spec.multiplier : -spec.multiplier, spec.shift);
}

}  // namespace egg::detail::gpu
