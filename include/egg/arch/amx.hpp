// AMX. A tile instruction takes 16 rows, 16 lanes and 64 terms; VNNI takes what is left over.
#pragma once

#ifdef __AVX2__

#include <cstddef>
#include <cstdint>

#include "egg/arch/steps.hpp"
#include "egg/arch/vnni.hpp"

namespace egg::detail::inline EGG_ISA_NAMESPACE {

/// The atom is tdpbsud, whose second operand has the layout of half a VNNI panel. `Tiles` holds the
/// instructions, so that a test can put a model in their place.
template <class Vnni, class Tiles>
struct amx_products : Vnni {
  using typename Vnni::wide;
  static constexpr bool multiplies_tiles = true;
  static constexpr const char* name = "amx";
  static constexpr std::size_t tile_rows = 16;
  static constexpr std::size_t tile_depth = 64;

  /// Tiles are configured for one product and then released, so no thread is left holding them.
  class product_scope {
   public:
    EGG_INLINE explicit product_scope(std::size_t depth) : used_(depth >= tile_depth) {
      renew(depth);
    }
    product_scope(const product_scope&) = delete;
    product_scope& operator=(const product_scope&) = delete;
    EGG_INLINE ~product_scope() {
      if (used_) Tiles::release();
    }

    /// After a user's code, which may have run a product of its own.
    EGG_INLINE static void renew(std::size_t depth) {
      if (depth >= tile_depth) Tiles::configure();
    }

   private:
    bool used_;
  };

  template <std::size_t Rows>
  EGG_INLINE static void multiply_tile(wide (&sums)[Rows], strided<const std::int8_t> rows,
                                       const std::int8_t* panel, std::size_t depth) {
    const std::size_t tiled = Rows == tile_rows ? depth - depth % tile_depth : 0;
    if (tiled > 0) {
      Tiles::load_sums(sums);
      for (std::size_t k = 0; k < tiled; k += tile_depth) {
        Tiles::multiply_add(rows.data + k, rows.stride, panel + k * Vnni::lanes);
      }
      Tiles::store_sums(sums);
    }
    accumulate_steps<Vnni>(sums, {rows.data + tiled, rows.stride}, panel + tiled * Vnni::lanes,
                           depth - tiled);
  }
};

#if defined(__AMX_INT8__) && defined(EGG_HAS_AVX512) && defined(__AVX512VNNI__)
/// In assembly, because GCC 12's intrinsics do not tell the optimiser what memory they touch.
struct amx_tiles {
  /// The low and high halves of a `wide`, and of a step of the panel, lie side by side.
  static constexpr std::size_t both_halves = 128;

  /// Palette 1, with five tiles of 16 rows of 64 bytes: two of sums, the rows, two of the panel.
  EGG_INLINE static void configure() {
    struct alignas(64) layout {
      std::uint8_t palette;
      std::uint8_t reserved[15];
      std::uint16_t row_bytes[16];
      std::uint8_t rows[16];
    };
    const layout config = {1, {}, {64, 64, 64, 64, 64}, {16, 16, 16, 16, 16}};
    asm volatile("ldtilecfg %0" ::"m"(config) : "memory");
  }

  EGG_INLINE static void release() { asm volatile("tilerelease" ::: "memory"); }

  EGG_INLINE static void load_sums(const void* sums) {
    asm volatile(
        "tileloadd (%0,%1,1), %%tmm0\n"
        "tileloadd 64(%0,%1,1), %%tmm1" ::"r"(sums),
        "r"(both_halves)
        : "memory");
  }

  EGG_INLINE static void store_sums(void* sums) {
    asm volatile(
        "tilestored %%tmm0, (%0,%1,1)\n"
        "tilestored %%tmm1, 64(%0,%1,1)" ::"r"(sums),
        "r"(both_halves)
        : "memory");
  }

  EGG_INLINE static void multiply_add(const std::int8_t* rows, std::size_t stride,
                                      const std::int8_t* panel) {
    asm volatile(
        "tileloadd (%0,%1,1), %%tmm2\n"
        "tileloadd (%2,%3,1), %%tmm3\n"
        "tileloadd 64(%2,%3,1), %%tmm4\n"
        "tdpbsud %%tmm3, %%tmm2, %%tmm0\n"
        "tdpbsud %%tmm4, %%tmm2, %%tmm1" ::"r"(rows),
        "r"(stride), "r"(panel), "r"(both_halves)
        : "memory");
  }
};
#endif

}  // namespace egg::detail::inline EGG_ISA_NAMESPACE

#if defined(__AMX_INT8__) && defined(EGG_HAS_AVX512) && defined(__AVX512VNNI__)
namespace egg::arch::inline EGG_ISA_NAMESPACE {

/// Linux faults on these instructions until the process has asked for them, so `native` never
/// chooses this tag. The portable build asks.
using amx = detail::amx_products<avx512_vnni, detail::amx_tiles>;

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE
#endif

#endif
