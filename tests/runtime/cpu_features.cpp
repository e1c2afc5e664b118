#include <doctest/doctest.h>

#include <fstream>
#include <string>

#include "egg/arch/cpu.hpp"

#ifdef __x86_64__

namespace egg::test::cpu_features {
namespace {

using detail::cpu::features;

TEST_CASE("an instruction set needs all its feature bits, and registers that the system saves") {
  const features all = {~0U, ~0U, ~0U, ~0U, ~0U, ~0U};
  CHECK((all.sse4() && all.avx2() && all.avx_vnni() && all.avx512() && all.avx512_vnni()));
  const auto without = [&](unsigned features::* word, int bit) {
    features found = all;
    found.*word &= ~(1U << bit);
    return found;
  };
  CHECK_FALSE(without(&features::basic, 19).sse4());
  for (const int bit : {12, 28}) CHECK_FALSE(without(&features::basic, bit).avx2());
  CHECK_FALSE(without(&features::extended_b, 5).avx2());
  CHECK_FALSE(without(&features::extended_1a, 4).avx_vnni());
  CHECK_FALSE(without(&features::extended_c, 11).avx512_vnni());
  for (const int bit : {16, 17, 28, 30, 31})
    CHECK_FALSE(without(&features::extended_b, bit).avx512());

  const features no_ymm = without(&features::saved_states, 2);
  CHECK((no_ymm.sse4() && !no_ymm.avx2() && !no_ymm.avx_vnni() && !no_ymm.avx512()));
  for (const int bit : {5, 6, 7}) {
    const features no_zmm = without(&features::saved_states, bit);
    CHECK((no_zmm.avx2() && !no_zmm.avx512() && !no_zmm.avx512_vnni()));
  }
}

#ifdef __linux__
TEST_CASE("the processor has the instruction sets that Linux lists") {
  std::ifstream file("/proc/cpuinfo");
  std::string flags;
  while (std::getline(file, flags) && !flags.starts_with("flags")) continue;
  const auto lists = [&](const std::string& name) {
    return (flags + " ").find(" " + name + " ") != std::string::npos;
  };
  CHECK(detail::cpu::has_sse4() == lists("sse4_1"));
  CHECK(detail::cpu::has_avx2() == (lists("avx2") && lists("fma")));
  CHECK(detail::cpu::has_avx512() == (lists("avx512bw") && lists("avx512vl")));
  CHECK(detail::cpu::has_avx512_vnni() == lists("avx512_vnni"));
}
#endif

}  // namespace
}  // namespace egg::test::cpu_features

#endif
