// What the kernels ask of an instruction set's tag. docs/backends.md gives each member's formula.
#pragma once

#include <concepts>
#include <cstdint>

#include "egg/arch/scalar.hpp"

namespace egg::detail::inline EGG_TARGET {

/// `batches` gives the types, and defaults for what most instruction sets share. The matmul's atom
/// is checked where gemm/tiling.hpp calls it, since its form depends on the flags.
template <class Arch>
concept simd_arch =
    requires(typename Arch::i16 words, typename Arch::u32 bits, typename Arch::i32 sums,
             typename Arch::wide both, std::int8_t* bytes, const std::uint8_t (&table)[16]) {
      { Arch::name } -> std::convertible_to<const char*>;
      requires Arch::lanes == Arch::i16::size&& Arch::lanes <= 32;
      requires Arch::step_depth > 0 && Arch::tile_rows > 0;
      requires Arch::unsigned_panels || !Arch::bounded_atom;
      { Arch::multiplies_tiles } -> std::convertible_to<bool>;
      { Arch::masks_bytes } -> std::convertible_to<bool>;

      { Arch::load_bytes(bytes) } -> std::same_as<decltype(words)>;
      { Arch::load_widened(bytes) } -> std::same_as<decltype(both)>;
      Arch::store_bytes(bytes, words);

      { Arch::widen(words) } -> std::same_as<decltype(both)>;
      { Arch::zip(words, words) } -> std::same_as<decltype(both)>;
      { Arch::narrow(both) } -> std::same_as<decltype(words)>;
      { Arch::to_memory_order(both) } -> std::same_as<decltype(both)>;
      { Arch::in_lane_order(words) } -> std::same_as<decltype(words)>;

      { Arch::add_saturating(words, words) } -> std::same_as<decltype(words)>;
      { Arch::multiply_high(words, words) } -> std::same_as<decltype(words)>;
      { Arch::multiply_rounded(words, words) } -> std::same_as<decltype(words)>;
      { Arch::dot_pairs(words, words) } -> std::same_as<decltype(sums)>;
      { Arch::look_up(table, words) } -> std::same_as<decltype(words)>;
      { Arch::shift_right(bits, bits) } -> std::same_as<decltype(bits)>;
      { Arch::shift_sums(both, sums) } -> std::same_as<decltype(both)>;
    };

/// A tag that kernels can be compiled for.
template <class Arch>
concept compiled_arch = is_scalar<Arch> || simd_arch<Arch>;

}  // namespace egg::detail::inline EGG_TARGET
