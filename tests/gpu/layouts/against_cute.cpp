// The executor's matrix instructions against CuTe, NVIDIA's own definition of their layouts.
//
// The kernels and the executor each follow a reading of the PTX manual, so they could share a
// mistake. Here CuTe alone says where every operand and sum lies, and the result must be the
// product.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <cute/tensor.hpp>
#include <exception>
#include <functional>
#include <random>
#include <utility>
#include <vector>

#include "tests/gpu/executor/machine.hpp"

namespace {

namespace gpu = egg::detail::gpu;
namespace gmma = cute::SM90::GMMA;

constexpr int depth = 32;

struct problem {
  problem(int a_rows, int b_rows) : rows(a_rows), a(random(a_rows)), b(random(b_rows)) {}

  static std::vector<std::int8_t> random(int count) {
    static std::mt19937 source(1);  // NOLINT(bugprone-random-generator-seed): a repeatable test
    std::vector<std::int8_t> values(count * depth);
    for (std::int8_t& value : values) value = static_cast<std::int8_t>(source());
    return values;
  }

  /// CuTe numbers a matrix's elements down its columns.
  [[nodiscard]] int sum(int index) const {
    const auto cols = static_cast<int>(b.size()) / depth;
    int total = 0;
    for (int k = 0; k < depth; ++k)
      total += a[index % rows + k * rows] * b[index / rows + k * cols];
    return total;
  }

  int rows;
  std::vector<std::int8_t> a;
  std::vector<std::int8_t> b;
};

int thread() { return static_cast<int>(gpu::thread_index()); }

template <class Layout, std::size_t Words>
void fill_fragment(std::uint32_t (&words)[Words], const std::vector<std::int8_t>& matrix) {
  for (int i = 0; std::cmp_less(i, 4 * Words); ++i) {
    reinterpret_cast<std::int8_t*>(words)[i] = matrix[Layout{}(thread(), i)];
  }
}

template <class Traits, std::size_t Count>
int wrong_sums(const int (&sums)[Count], const problem& given) {
  int wrong = 0;
  for (int i = 0; std::cmp_less(i, Count); ++i) {
    wrong += sums[i] != given.sum(typename Traits::CLayout{}(thread(), i)) ? 1 : 0;
  }
  return wrong;
}

/// Puts a matrix in shared memory as CuTe would, as terms 32 to 63 of a tile that is 128 deep, and
/// returns CuTe's descriptor for it. Each thread does all of this.
template <class Atom, int Rows>
std::uint64_t staged(const std::vector<std::int8_t>& matrix, std::uint32_t offset) {
  using shape = cute::Shape<cute::Int<Rows>, cute::_128>;
  // CuTe swizzles the bits of a host's address here, so this must be aligned as shared memory is.
  alignas(1024) static std::int8_t image[Rows * 128];
  auto tile =
      cute::make_tensor(cute::make_smem_ptr(&image[0]), cute::tile_to_shape(Atom{}, shape{}));
  auto part =
      cute::local_tile(tile, cute::Shape<cute::Int<Rows>, cute::_32>{}, cute::make_coord(0, 1));
  for (int i = 0; i < Rows * depth; ++i) part(i) = matrix[i];
  for (std::uint32_t at = 16 * gpu::thread_index(); at < sizeof(image); at += 16 * 256) {
    gpu::copy_async(gpu::shared_memory() + offset + at, image + at, 16);
  }
  gpu::commit_copies();
  gpu::await_copies<0>();
  gpu::publish_shared();
  gpu::barrier();
  // On a host, CuTe complains on standard output that it has no address, and takes 0.
  static cute::GmmaDescriptor descriptor = gmma::make_gmma_desc<gmma::Major::K>(part);
  descriptor.bitfield.start_address_ = (offset + (&part(0) - image)) / 16;
  return descriptor;
}

int check_mma() {
  using traits = cute::MMA_Traits<cute::SM80_16x8x32_S32S8S8S32_TN>;
  static const problem given(16, 8);
  if (thread() >= 32) return 0;
  std::uint32_t a[4];
  std::uint32_t b[2];
  fill_fragment<traits::ALayout>(a, given.a);
  fill_fragment<traits::BLayout>(b, given.b);
  int sums[4] = {};
  gpu::mma_16x8x32(sums, a, b[0], b[1]);
  return wrong_sums<traits>(sums, given);
}

int check_ldmatrix() {
  using traits = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
  static const std::vector<std::int8_t> bytes = problem::random(16);
  if (thread() >= 32) return 0;
  std::int8_t* row = gpu::shared_memory() + 48 * thread();
  std::memcpy(row, &bytes[traits::SrcLayout{}(thread(), 0) / 8], 16);
  std::uint32_t words[4];
  gpu::load_matrices(words, row);
  int wrong = 0;
  for (int i = 0; i < 4; ++i) {
    wrong +=
        std::memcmp(&words[i], &bytes[traits::DstLayout{}(thread(), 32 * i) / 8], 4) != 0 ? 1 : 0;
  }
  return wrong;
}

int check_wgmma_from_shared_memory() {
  using atom = gmma::Layout_K_SW128_Atom<std::int8_t>;
  static const problem given(64, 128);
  const std::uint64_t a = staged<atom, 64>(given.a, 0);
  const std::uint64_t b = staged<atom, 128>(given.b, 8192);
  if (thread() >= 128) return 0;
  int sums[64] = {};
  gpu::fence_wgmma();
  gpu::wgmma_64x128x32(sums, a, b);
  gpu::commit_wgmma();
  gpu::await_wgmma<0>();
  return wrong_sums<cute::MMA_Traits<cute::SM90_64x128x32_S32S8S8_SS_TN>>(sums, given);
}

int check_wgmma_from_registers() {
  using traits = cute::MMA_Traits<cute::SM90_64x64x32_S32S8S8_RS_TN>;
  static const problem given(64, 64);
  const std::uint64_t b = staged<gmma::Layout_K_INTER_Atom<std::int8_t>, 64>(given.b, 1024);
  if (thread() >= 128) return 0;
  std::uint32_t a[4];
  fill_fragment<traits::ALayout>(a, given.a);
  int sums[32] = {};
  gpu::fence_wgmma();
  gpu::wgmma_64x64x32(sums, a[0], a[1], a[2], a[3], b);
  gpu::commit_wgmma();
  gpu::await_wgmma<0>();
  return wrong_sums<traits>(sums, given);
}

bool agrees(const char* name, int (*check)()) {
  int wrong = 0;
  gpu::prepare_group(0, 32, 32 << 10, false);
  egg::test::fibres::run_group(
      [&] {
        const int own = check();
        wrong += own;
      },
      false);
  std::fprintf(stderr, "%s: %d values differ from CuTe's\n", name, wrong);
  return wrong == 0;
}

}  // namespace

int main() {
  try {
    const bool all[] = {agrees("mma", check_mma), agrees("ldmatrix", check_ldmatrix),
                        agrees("wgmma from shared memory", check_wgmma_from_shared_memory),
                        agrees("wgmma from registers", check_wgmma_from_registers)};
    return std::ranges::all_of(all, std::identity{}) ? 0 : 1;
  } catch (const std::exception& cause) {
    std::fprintf(stderr, "%s\n", cause.what());
    return 1;
  }
}
