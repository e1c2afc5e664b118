// AMX. A tile instruction takes 16 rows, 16 lanes and 64 terms; VNNI takes what is left over.
#pragma once

#ifdef __AVX2__

#include <cstddef>
#include <cstdint>

#include "egg/arch/steps.hpp"
#include "egg/arch/vnni.hpp"
#include "egg/core/extent.hpp"

// Clang 14 spells the first macro without its inner underscore.
#if (defined(__AMX_INT8__) || defined(__AMXINT8__)) && defined(EGG_HAS_AVX512) && \
    defined(__AVX512VNNI__)
#define EGG_HAS_AMX
#include "egg/arch/cpu.hpp"
#endif

namespace egg::detail::inline EGG_ISA_NAMESPACE {

/// sums = starts + rows · panel. `count` is a multiple of 16, and `depth` of 64.
struct tile_strip {
  strided<std::int32_t> sums;
  /// Half a panel of values for each row, which serve both halves. Null stands for `sums`.
  const std::int32_t* starts;
  strided<const std::int8_t> rows;
  std::size_t count;
  const std::int8_t* panel;
  std::size_t depth;
  bool shares_rows;               ///< with the strips of many other panels
  const std::int8_t* next_panel;  ///< null unless it may be far away
};

/// The operand that is loaded with the hint that it need not stay in L1.
enum class streamed : std::uint8_t { neither, rows, panel };

/// The atom is tdpbsud, whose second operand has the layout of half a VNNI panel. `Tiles` holds the
/// instructions, so that a test can put a model in their place.
template <class Vnni, class Tiles>
struct amx_products : Vnni {
  /// What runs where `has_strips()` is false.
  using without_strips = Vnni;
  using for_packed_weights = void;

  static constexpr bool adds_strips = true;
  static constexpr const char* name = "amx";
  static constexpr std::size_t strip_rows = 16;
  static constexpr std::size_t strip_depth = 64;

  // For 48 KiB of L1 and 2 MiB of L2. Staging a row takes as long as multiplying it by two or three
  // panels, so a block keeps its whole depth in L2, and a strip cuts that into slices for L1.
  static constexpr std::size_t block_rows = 256;
  static constexpr std::size_t block_depth = 3072;
  static constexpr std::size_t block_bytes = std::size_t{1} << 20;
  static constexpr std::size_t slice_depth = 1024;
  /// Five sixths of L1.
  static constexpr std::size_t near_bytes = 40'960;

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

  /// Tiles can be loaded as fast as they are multiplied only if half of them come from L1. Up to
  /// two bands read the panel once, so there the rows stay. With more, a slice of the panel stays.
  EGG_INLINE static void add_strip(const tile_strip& strip) {
    if (!strip.shares_rows || (strip.count + 2 * Vnni::lanes) * strip.depth <= near_bytes) {
      add_slice<streamed::neither>(strip);
    } else if (strip.count <= 2 * strip_rows) {
      add_slice<streamed::panel>(strip);
    } else {
      add_slices(strip);
    }
  }

 private:
  static constexpr std::size_t step_bytes = strip_depth * Vnni::lanes;

  /// Asks for the next slice to be brought to L2, a few cache lines between two steps.
  struct slice_lookahead {
    std::uintptr_t address;
    std::size_t lines;

    EGG_INLINE void fetch() {
      for (std::size_t i = 0; i < lines; ++i, address += 64) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array
        __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
      }
    }
  };

  EGG_INLINE static void add_slices(const tile_strip& strip) {
    const std::size_t even =
        round_up(ceil_div(strip.depth, ceil_div(strip.depth, slice_depth)), strip_depth);
    tile_strip slice = strip;
    for (std::size_t left = strip.depth; left > 0; left -= slice.depth) {
      slice.depth = left < even ? left : even;
      const std::int8_t* const end = slice.panel + slice.depth * Vnni::lanes;
      slice.next_panel = left > even ? end : strip.next_panel;
      add_slice<streamed::rows>(slice);
      slice.starts = nullptr;
      slice.rows.data += slice.depth;
      slice.panel = end;
    }
  }

  template <streamed Streamed>
  EGG_INLINE static void add_slice(const tile_strip& slice) {
    slice_lookahead next{reinterpret_cast<std::uintptr_t>(slice.next_panel), 0};
    if (slice.next_panel != nullptr && slice.count > 2 * strip_rows) {
      next.lines = ceil_div(step_bytes / 64, ceil_div(slice.count, 2 * strip_rows));
    }
    std::size_t row = 0;
    for (; row + 2 * strip_rows <= slice.count; row += 2 * strip_rows) {
      add_bands<2, Streamed>(slice, row, next);
    }
    if (row < slice.count) add_bands<1, Streamed>(slice, row, next);
  }

  template <int Band>
  EGG_INLINE static void start_band(const tile_strip& slice, std::size_t row) {
    constexpr std::size_t half = Vnni::lanes / 2;
    if (slice.starts == nullptr) {
      Tiles::template load_sums<Band>(slice.sums.row(row), slice.sums.row(row) + half,
                                      slice.sums.stride);
    } else {
      Tiles::template load_sums<Band>(slice.starts + row * half, slice.starts + row * half, half);
    }
  }

  /// A band is 16 rows by both halves of the panel. Two bands load one tile for each multiply, and
  /// keep four sums in flight, which covers its latency.
  template <std::size_t Bands, streamed Streamed>
  EGG_INLINE static void add_bands(const tile_strip slice, std::size_t row, slice_lookahead& next) {
    constexpr bool streams_rows = Streamed == streamed::rows;
    const strided<const std::int8_t> rows = slice.rows;
    const std::size_t second = row + strip_rows;
    start_band<0>(slice, row);
    if constexpr (Bands == 2) start_band<1>(slice, second);
    for (std::size_t k = 0; k < slice.depth; k += strip_depth) {
      Tiles::template load_panel<Streamed == streamed::panel>(slice.panel + k * Vnni::lanes);
      Tiles::template multiply_add<0, streams_rows>(rows.row(row) + k, rows.stride);
      if constexpr (Streamed != streamed::panel) next.fetch();
      if constexpr (Bands == 2) {
        Tiles::template multiply_add<1, streams_rows>(rows.row(second) + k, rows.stride);
      }
    }
    Tiles::template store_sums<0>(slice.sums.row(row), slice.sums.stride);
    if constexpr (Bands == 2)
      Tiles::template store_sums<1>(slice.sums.row(second), slice.sums.stride);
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

  /// `stride` is in bytes. tileloaddt1 loads the same, with the hint that L1 need not keep it.
  template <int Tile, bool Streams = false>
  EGG_INLINE static void load(const void* from, std::size_t stride) {
    if constexpr (Streams) {  // NOLINT(bugprone-branch-clone): the asm differs
      asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(Tile)
                   : "memory");
    } else {
      asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(Tile) : "memory");
    }
  }

  template <int Band>
  EGG_INLINE static void load_sums(const std::int32_t* low, const std::int32_t* high,
                                   std::size_t stride) {
    load<2 * Band>(low, stride * sizeof(*low));
    load<2 * Band + 1>(high, stride * sizeof(*high));
  }

  template <int Band>
  EGG_INLINE static void store_sums(void* sums, std::size_t stride) {
    asm volatile(
        "tilestored %%tmm%c2, (%0,%1,4)\n"
        "tilestored %%tmm%c3, 64(%0,%1,4)" ::"r"(sums),
        "r"(stride), "i"(2 * Band), "i"(2 * Band + 1)
        : "memory");
  }

  template <bool Streams>
  EGG_INLINE static void load_panel(const std::int8_t* panel) {
    load<6, Streams>(panel, both_halves);
    load<7, Streams>(panel + both_halves / 2, both_halves);
  }

  template <int Band, bool Streams>
  EGG_INLINE static void multiply_add(const std::int8_t* rows, std::size_t stride) {
    load<4 + Band, Streams>(rows, stride);
    asm volatile(
        "tdpbsud %%tmm6, %%tmm%c0, %%tmm%c1\n"
        "tdpbsud %%tmm7, %%tmm%c0, %%tmm%c2" ::"i"(4 + Band),
        "i"(2 * Band), "i"(2 * Band + 1)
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
