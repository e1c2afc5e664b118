// Each back end's multiply-add, from registers alone. Assembly keeps the compiler from hoisting the
// products, and lets baseline code hold every instruction set.

#include <array>
#include <cstddef>
#include <string>

#include "bench/matrix.hpp"

namespace egg::bench {
namespace {

constexpr int rounds = 10'000;
/// A round adds to this many independent sums.
constexpr int sums = 12;

struct sequence {
  const char* backend;
  const char* shape;
  int macs;  ///< for each sum
  void (*run)();
};

#ifdef __x86_64__

#define EGG_SEQUENCE(instructions, afterwards)                                                   \
  [] {                                                                                           \
    for (int round = 0; round < rounds; ++round) {                                               \
      asm volatile(".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n" instructions "\n.endr" ::  \
                       : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                         "xmm9", "xmm10", "xmm11", "xmm12");                                     \
    }                                                                                            \
    asm volatile(afterwards);                                                                    \
  }
#define EGG_MULTIPLY_THEN_ADD(multiply, add, mm)                                         \
  EGG_SEQUENCE(multiply " %%" mm "14, %%" mm "15, %%" mm "12\n" add " %%" mm "12, %%" mm \
                        "\\sum, %%" mm "\\sum",                                          \
               "vzeroupper")

/// There are only eight tiles, so a round adds twice to each of six.
void multiply_tiles() {
  alignas(64) std::array<unsigned char, 64> layout{1};
  for (std::size_t tile = 0; tile < 8; ++tile) {
    layout[16 + 2 * tile] = 64;  // bytes in a row
    layout[48 + tile] = 16;      // rows
  }
  asm volatile("ldtilecfg %0" ::"m"(layout));
  for (int round = 0; round < rounds; ++round) {
    asm volatile(
        ".irp sum, 0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5\ntdpbsud %%tmm6, %%tmm7, "
        "%%tmm\\sum\n.endr" ::);
  }
  asm volatile("tilerelease");
}

constexpr sequence sequences[] = {
    {"amx", "registers", 16 * 16 * 64, multiply_tiles},
    {"sse4", "registers", 16,
     EGG_SEQUENCE("movdqa %%xmm14, %%xmm12\npmaddubsw %%xmm15, %%xmm12\npaddw %%xmm12, %%xmm\\sum",
                  "")},
    {"avx2", "registers", 32, EGG_MULTIPLY_THEN_ADD("vpmaddubsw", "vpaddw", "ymm")},
    {"avx2", "registers-widening", 16, EGG_MULTIPLY_THEN_ADD("vpmaddwd", "vpaddd", "ymm")},
    {"avx512", "registers", 64, EGG_MULTIPLY_THEN_ADD("vpmaddubsw", "vpaddw", "zmm")},
    {"avx-vnni", "registers", 32,
     EGG_SEQUENCE("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\sum", "vzeroupper")},
    {"avx512-vnni", "registers", 64,
     EGG_SEQUENCE("vpdpbusd %%zmm14, %%zmm15, %%zmm\\sum", "vzeroupper")}};

#elif defined(__aarch64__)

#define EGG_SEQUENCE(extension, instructions)                                                  \
  [] {                                                                                         \
    for (int round = 0; round < rounds; ++round) {                                             \
      asm volatile(".arch armv8.2-a" extension                                                 \
                   "\n.irp sum, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27\n" instructions \
                   "\n.endr" ::                                                                \
                       : "v2", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24",  \
                         "v25", "v26", "v27");                                                 \
    }                                                                                          \
  }

constexpr sequence sequences[] = {
    {"neon", "registers", 8,
     EGG_SEQUENCE("", "smull v2.8h, v0.8b, v1.8b\nsadalp v\\sum\\().4s, v2.8h")},
    {"neon-dotprod", "registers", 16,
     EGG_SEQUENCE("+dotprod", "sdot v\\sum\\().4s, v0.16b, v1.16b")},
    {"neon-i8mm", "registers", 32, EGG_SEQUENCE("+i8mm", "smmla v\\sum\\().4s, v0.16b, v1.16b")}};

#else

constexpr std::array<sequence, 0> sequences{};

#endif

}  // namespace

void add_peak_groups(const settings& chosen, std::vector<group>& groups) {
  for (const std::string shape : {"registers", "registers-widening"}) {
    group peaks{"peak", shape, "typical"};
    for (const detail::kernel_table* variant : chosen.variants) {
      for (const sequence& each : sequences) {
        if (each.backend != std::string(variant->name) || each.shape != shape) continue;
        peaks.cases.push_back(
            {each.backend,
             [each] { return ready_case{each.run, {{"macs", 1.0 * rounds * sums * each.macs}}}; }});
      }
    }
    groups.push_back(peaks);
  }
}

}  // namespace egg::bench
