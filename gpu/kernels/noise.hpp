// The seed law on the device: stored factors, perturbed vectors and embeddings.
#pragma once

#include "egg/reference/noise.hpp"
#include "gpu/kernels/threads.hpp"

namespace egg::detail::gpu {

/// The low byte of each half is its Gaussian element. No sum carries from one half to the other.
EGG_DEVICE u32 gaussian_halves(u32 bits) {
  constexpr u32 both = 0x10001;
  constexpr u32 field = 31 * both;
  return (bits & field) + ((bits >> 5) & field) + ((bits >> 10) & field) + ((~bits >> 15) & both) +
         (256 - gaussian_noise_limit) * both;
}

/// Four signs from four bits, top bit first. The product has a copy of bit 3 − i at bit 8i + 3.
EGG_DEVICE u32 sign_bytes(u32 bits) {
  return (((bits * 0x08040201U) >> 3) & 0x01010101U) * 0xfeU + 0x01010101U;
}

/// Sixteen signs from a word's low half.
EGG_DEVICE packed<4> sign_unit(u32 bits) {
  packed<4> out;
  unrolled<4>([&](u32 i) { out.words[i] = sign_bytes((bits >> (12 - 4 * i)) % 16); });
  return out;
}

/// Sixteen elements of one of a pair's vectors, from a multiple of 16.
EGG_DEVICE packed<4> noise_unit(noise_kind kind, noise_key key, factor side, u32 term, u32 first) {
  const u32 counter = first_counter(side, term);
  if (kind == noise_kind::sign)
    return sign_unit(noise_word(key, counter + first / 32) >> (first % 32));
  packed<unit / 2> bits;
  unrolled<unit / 2>([&](u32 i) { bits.words[i] = noise_word(key, counter + first / 2 + i); });
  if (kind == noise_kind::uniform) {
    return bytes_from([&](u32 i) {
      return reference::noise_from_half(noise_kind::uniform,
                                        static_cast<std::uint16_t>(bits.half(i)), 0);
    });
  }
  packed<4> out;
  unrolled<4>([&](u32 i) {
    out.words[i] = permute_bytes(gaussian_halves(bits.words[2 * i]),
                                 gaussian_halves(bits.words[2 * i + 1]), 0x6420);
  });
  return out;
}

EGG_DEVICE noise_key key_of(const noise_source& source, u64 pair) {
  return pair_key(source.spec->stream, source.first_pair + pair);
}

EGG_DEVICE void store_factor(noise_kind kind, noise_key key, u32 side, u64 rank, u32 first,
                             u32 size, std::int8_t* out) {
  for (u32 r = 0; r < rank; ++r) {
    store(out + r * size, noise_unit(kind, key, static_cast<factor>(side), r, first));
  }
}

EGG_DEVICE void run(const noise_task& task) {
  const place at = unit_place(task.size);
  if (at.row >= task.pairs) return;
  const noise_spec spec = *task.source.spec;
  store_factor(spec.kind, key_of(task.source, at.row), task.side, spec.rank, task.start + at.col,
               task.size, task.out + at.row * spec.rank * task.size + at.col);
}

EGG_DEVICE void run(const given_noise_task& task) {
  const place at = unit_place(task.size);
  if (at.row >= task.pairs) return;
  store_factor(static_cast<noise_kind>(task.kind), pair_key(task.stream, task.first_pair + at.row),
               task.side, task.rank, at.col, task.size, task.out.row(at.row) + at.col);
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
    const packed<4> a = noise_unit(spec.kind, key, factor::a, r, task.start + at.col);
    const packed<4> b = noise_unit(spec.kind, key, factor::b, r, task.start + at.col);
    unrolled([&](u32 i) { terms[i] += a.byte(i) * b.byte(i); });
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

/// A token that is no row of the table gives zeros.
EGG_DEVICE void run(const look_up_task& task) {
  const place at = unit_place(task.features);
  if (at.row >= task.members) return;
  std::int8_t* out = task.out.row(at.row) + at.col;
  const u32 token = task.tokens != nullptr ? task.tokens[at.row] : 0;
  if (token >= task.a_size) {
    store(out, packed<4>{});
    return;
  }
  int terms[unit] = {};
  for (u32 r = 0; r < task.rank; ++r) {
    const std::int8_t* a = task.a.row(at.row >> task.paired) + u64{r} * task.a_size;
    const packed<4> b = load(task.b.row(at.row >> task.paired) + u64{r} * task.features + at.col);
    unrolled(
        [&](u32 i) { terms[i] += a[task.tokens != nullptr ? token : at.col + i] * b.byte(i); });
  }
  store_perturbed(out, load(task.table.row(token) + at.col), terms,
                  (at.row & task.paired) != 0 ? -task.multiplier : task.multiplier, task.shift);
}

}  // namespace egg::detail::gpu
