// AMX. A tile instruction takes 16 rows, 16 lanes and 64 terms; VNNI takes what is left over.
#pragma once

#ifdef __AVX2__

#include <cstddef>
#include <cstdint>

#include "egg/arch/steps.hpp"
#include "egg/arch/vnni.hpp"

// Clang 14 spells the first macro without its inner underscore.
#if (defined(__AMX_INT8__) || defined(__AMXINT8__)) && defined(EGG_HAS_AVX512) && \
    defined(__AVX512VNNI__)
#define EGG_HAS_AMX
#include "egg/arch/cpu.hpp"
#endif

namespace egg::detail::inline EGG_ISA_NAMESPACE {

/// The atom is tdpbsud, whose second operand has the layout of half a VNNI panel. `Tiles` holds the
/// instructions, so that a test can put a model in their place.
template <class Vnni, class Tiles>
struct amx_products : Vnni {
  /// What runs where `has_strips()` is false. Its packed layouts are the same.
  using without_strips = Vnni;

  static constexpr bool adds_strips = true;
  static constexpr const char* name = "amx";
  static constexpr std::size_t strip_rows = 16;
  static constexpr std::size_t strip_depth = 64;

  /// Whether `add_strip` may be called. The first call asks the system for the tile registers.
  EGG_INLINE static bool has_strips() { return Tiles::are_granted(); }

  /// Tiles are configured for one product and then released, so no thread is left holding them.
  class matmul_scope {
   public:
    EGG_INLINE explicit matmul_scope(std::size_t depth) : used_(uses_tiles(depth)) {
      if (used_) Tiles::configure();
    }
    matmul_scope(const matmul_scope&) = delete;
    matmul_scope& operator=(const matmul_scope&) = delete;
    EGG_INLINE ~matmul_scope() {
      if (used_) Tiles::release();
    }

    /// After a user's code, which may have run a product of its own.
    EGG_INLINE static void renew(std::size_t depth) {
      if (uses_tiles(depth)) Tiles::configure();
    }

   private:
    EGG_INLINE static bool uses_tiles(std::size_t depth) {
      return depth >= strip_depth && has_strips();
    }

    bool used_;
  };

  /// sums += rows · panel, in memory. `count` is a multiple of `strip_rows`, and `depth` of
  /// `strip_depth`.
  EGG_INLINE static void add_strip(strided<std::int32_t> sums, strided<const std::int8_t> rows,
                                   std::size_t count, const std::int8_t* panel, std::size_t depth) {
    std::size_t row = 0;
    for (; row + 2 * strip_rows <= count; row += 2 * strip_rows) {
      add_bands<2>(sums, rows, row, panel, depth);
    }
    if (row < count) add_bands<1>(sums, rows, row, panel, depth);
  }

 private:
  /// A band is 16 rows by both halves of the panel. Two bands load one tile for each multiply, and
  /// keep four sums in flight, which covers its latency.
  template <std::size_t Bands>
  EGG_INLINE static void add_bands(strided<std::int32_t> sums, strided<const std::int8_t> rows,
                                   std::size_t row, const std::int8_t* panel, std::size_t depth) {
    const std::size_t next = row + strip_rows;
    Tiles::template load_sums<0>(sums.row(row), sums.stride);
    if constexpr (Bands == 2) Tiles::template load_sums<1>(sums.row(next), sums.stride);
    for (std::size_t k = 0; k < depth; k += strip_depth) {
      Tiles::load_panel(panel + k * Vnni::lanes);
      Tiles::template multiply_add<0>(rows.row(row) + k, rows.stride);
      if constexpr (Bands == 2) Tiles::template multiply_add<1>(rows.row(next) + k, rows.stride);
    }
    Tiles::template store_sums<0>(sums.row(row), sums.stride);
    if constexpr (Bands == 2) Tiles::template store_sums<1>(sums.row(next), sums.stride);
  }
};

#ifdef EGG_HAS_AMX
/// In assembly, because GCC 12's intrinsics do not tell the optimiser what memory they touch.
///
///                    panel: tmm6  tmm7
///   band 0, rows: tmm4      tmm0  tmm1
///   band 1, rows: tmm5      tmm2  tmm3
struct amx_tiles {
  /// The low and high halves of a step of the panel lie side by side, as do those of a `wide`.
  static constexpr std::size_t both_halves = 128;

  EGG_INLINE static bool are_granted() {
    static const bool granted = cpu::request_tiles();
    return granted;
  }

  /// Palette 1, with all eight tiles at 16 rows of 64 bytes. The layout is a constant, since
  /// ldtilecfg would wait for stores that had just built it.
  EGG_INLINE static void configure() {
    struct alignas(64) layout {
      std::uint8_t palette;
      std::uint8_t reserved[15];
      std::uint16_t row_bytes[16];
      std::uint8_t rows[16];
    };
    static constexpr layout config = {
        1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    asm volatile("ldtilecfg %0" ::"m"(config) : "memory");
  }

  EGG_INLINE static void release() { asm volatile("tilerelease" ::: "memory"); }

  template <int Band>
  EGG_INLINE static void load_sums(const std::int32_t* sums, std::size_t stride) {
    asm volatile(
        "tileloadd (%0,%1,4), %%tmm%c2\n"
        "tileloadd 64(%0,%1,4), %%tmm%c3" ::"r"(sums),
        "r"(stride), "i"(2 * Band), "i"(2 * Band + 1)
        : "memory");
  }

  template <int Band>
  EGG_INLINE static void store_sums(void* sums, std::size_t stride) {
    asm volatile(
        "tilestored %%tmm%c2, (%0,%1,4)\n"
        "tilestored %%tmm%c3, 64(%0,%1,4)" ::"r"(sums),
        "r"(stride), "i"(2 * Band), "i"(2 * Band + 1)
        : "memory");
  }

  EGG_INLINE static void load_panel(const std::int8_t* panel) {
    asm volatile(
        "tileloadd (%0,%1,1), %%tmm6\n"
        "tileloadd 64(%0,%1,1), %%tmm7" ::"r"(panel),
        "r"(both_halves)
        : "memory");
  }

  template <int Band>
  EGG_INLINE static void multiply_add(const std::int8_t* rows, std::size_t stride) {
    asm volatile(
        "tileloadd (%0,%1,1), %%tmm%c2\n"
        "tdpbsud %%tmm6, %%tmm%c2, %%tmm%c3\n"
        "tdpbsud %%tmm7, %%tmm%c2, %%tmm%c4" ::"r"(rows),
        "r"(stride), "i"(4 + Band), "i"(2 * Band), "i"(2 * Band + 1)
        : "memory");
  }
};
#endif

}  // namespace egg::detail::inline EGG_ISA_NAMESPACE

#ifdef EGG_HAS_AMX
namespace egg::arch::inline EGG_ISA_NAMESPACE {

/// Linux faults on these instructions until the process has asked for them, which the first product
/// that could use them does. If Linux refuses, or on another system, VNNI does all the work.
using amx = detail::amx_products<avx512_vnni, detail::amx_tiles>;

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE
#endif

#endif
