// Models of the GPU's instructions, from the layouts in NVIDIA's PTX ISA and AMD's CDNA3 ISA. They
// share no formula with gpu/kernels/atoms.hpp. Whatever is asynchronous spoils its destination at
// once, and takes effect only at the last moment that the documents allow.

#include <array>
#include <cstring>
#include <map>
#include <vector>

#include "egg/core/error.hpp"
#include "tests/gpu/executor/machine.hpp"

namespace egg::detail::gpu {
namespace {

namespace fibres = test::fibres;

constexpr std::int8_t garbage = 0x5b;
constexpr std::size_t line_bytes = 16;

struct pending_copy {
  std::size_t offset;
  std::size_t commit;
  std::array<std::int8_t, line_bytes> bytes;
};

/// A `wgmma`, whose first operand is a descriptor or, where that is 0, registers.
struct pending_matmul {
  std::span<int> sums;
  std::uint64_t a;
  std::array<const std::uint32_t*, 4> a_registers;
  std::uint64_t b;
  std::size_t commit;
};

struct mbarrier_state {
  std::uint32_t phase = 0;
  std::size_t offset = 0;  ///< of the bulk copy that will end the phase
  std::vector<std::int8_t> bytes;
};

struct thread_state {
  std::vector<pending_copy> copies;
  std::size_t commits = 0;
  std::vector<std::size_t> unpublished;
  std::vector<pending_matmul> matmuls;
  std::size_t matmul_commits = 0;
  bool is_fenced = false;
};

struct group_state {
  std::uint32_t index = 0;
  std::uint32_t wave_size = 0;
  int fault = 0;
  std::vector<std::int8_t> shared;
  std::vector<std::int8_t> published;  // shared memory as `wgmma` sees it
  std::map<const void*, mbarrier_state> mbarriers;
  std::array<thread_state, fibres::threads> threads;
};

group_state group;

thread_state& own() { return group.threads[fibres::thread()]; }

void expect(bool condition, const char* cause) {
  if (!condition) fibres::fail(cause);
}

std::size_t line_offset(const void* pointer) {
  const std::size_t offset = shared_address(pointer);
  expect(offset % line_bytes == 0 && offset + line_bytes <= group.shared.size(),
         "a line of shared memory is misaligned or out of bounds");
  return offset;
}

/// Has the wave meet, each lane with its `operands`, and calls `Act(lane -> operands)`.
template <auto Act, class Operands>
void as_wave(std::uint32_t wave_size, Operands& operands) {
  expect(group.wave_size == wave_size, "this instruction needs another size of wave");
  fibres::meet(
      wave_size,
      [](std::span<void* const> brought) {
        Act([&](std::size_t lane) -> Operands& { return *static_cast<Operands*>(brought[lane]); });
      },
      &operands);
}

template <std::size_t Size>
int dot(const std::int8_t* first, const std::int8_t* second) {
  int sum = 0;
  for (std::size_t k = 0; k < Size; ++k) sum += first[k] * second[k];
  return sum;
}

struct fragments {
  int* sums;
  std::array<std::uint32_t, 4> a;
  std::array<std::uint32_t, 2> b;
};

/// Row r of an operand whose depth runs along its rows lies r / 8 strides from the start. Without a
/// swizzle, eight rows' first 16 terms lie end to end, and their other 16 are the leading offset
/// further. With the 128-byte swizzle, those rows are 128 bytes apart, and bits 7 to 9 of the
/// address are then added to bits 4 to 6, without carries.
std::array<std::int8_t, 32> described_row(std::uint64_t descriptor, std::size_t row) {
  expect(descriptor >> 62 <= 1 && (descriptor >> 49) % 8 == 0,
         "only no swizzle and the 128-byte one are modelled, with no base offset");
  const std::size_t leading = (descriptor >> 16) % 16'384 * 16;
  const std::size_t stride = (descriptor >> 32) % 16'384 * 16;
  const std::size_t start = descriptor % 16'384 * 16 + row / 8 * stride;
  std::array<std::int8_t, 32> terms{};
  for (std::size_t half = 0; half < 2; ++half) {
    const std::size_t wide = start + row % 8 * 128 + half * line_bytes;
    const std::size_t address = descriptor >> 62 == 1
                                    ? wide ^ ((wide >> 7) % 8 << 4)
                                    : start + row % 8 * line_bytes + half * leading;
    expect(address < group.published.size(), "a descriptor reaches past shared memory");
    std::memcpy(&terms[half * line_bytes], &group.published[address], line_bytes);
  }
  return terms;
}

/// Does a warp's oldest `wgmma`. Warp w of the four has rows 16w to 16w + 15, as `mma`'s sums side
/// by side. Registers hold those rows as they do for `mma`.
template <class Lane>
void complete_matmul(const Lane& lane) {
  const pending_matmul& first = lane(0).matmuls.front();
  std::array<std::array<std::int8_t, 32>, 16> rows{};
  for (std::size_t row = 0; first.a != 0 && row < rows.size(); ++row) {
    rows[row] = described_row(first.a, fibres::thread() % 128 / 32 * 16 + row);
  }
  for (std::size_t i = 0; first.a == 0 && i < 32 * 4; ++i) {
    const std::size_t l = i / 4;
    const std::size_t r = i % 4;
    std::memcpy(&rows[l / 4 + r % 2 * 8][l % 4 * 4 + r / 2 * 16],
                lane(l).matmuls.front().a_registers[r], 4);
  }
  for (std::size_t n = 0; n < 2 * first.sums.size(); ++n) {
    const auto col = described_row(first.b, n);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      lane(row % 8 * 4 + n % 8 / 2).matmuls.front().sums[n / 8 * 4 + row / 8 * 2 + n % 2] +=
          dot<32>(rows[row].data(), col.data());
    }
  }
  lane(5).matmuls.front().sums[1] += group.fault;
  for (std::size_t l = 0; l < 32; ++l) lane(l).matmuls.erase(lane(l).matmuls.begin());
}

void start_matmul(pending_matmul matmul) {
  expect(group.wave_size == 32 && own().is_fenced, "wgmma needs a warp, and a fence before it");
  matmul.commit = own().matmul_commits;
  own().matmuls.push_back(matmul);
}

mbarrier_state& state_of(const std::uint64_t* mbarrier) {
  const auto found = group.mbarriers.find(mbarrier);
  expect(found != group.mbarriers.end(), "an mbarrier is used before it is initialised");
  return found->second;
}

}  // namespace

void prepare_group(std::uint32_t index, std::uint32_t wave_size, std::size_t shared_bytes,
                   bool is_faulty) {
  group.index = index;
  group.wave_size = wave_size;
  group.fault = is_faulty ? 1 << 12 : 0;
  group.shared = std::vector<std::int8_t>(shared_bytes, garbage);
  group.published = group.shared;
  group.mbarriers.clear();
  if (shared_bytes == 0) return;
  for (thread_state& each : group.threads) {
    each.copies.clear();
    each.unpublished.clear();
    each.matmuls.clear();
    each.is_fenced = false;
  }
}

void finish_group() {
  for (const auto& [address, state] : group.mbarriers) {
    require(state.bytes.empty(), "executor: a group ended before its bulk copy");
  }
  if (group.shared.empty()) return;
  for (const thread_state& each : group.threads) {
    require(each.matmuls.empty(), "executor: a group ended before its wgmma");
  }
}

std::uint32_t group_index() { return group.index; }
std::int8_t* shared_memory() { return group.shared.data(); }

std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(static_cast<const std::int8_t*>(pointer) - shared_memory());
}

void barrier() {
  fibres::meet(fibres::threads, [](std::span<void* const> /*brought*/) {}, nullptr);
}

int shuffle_xor(int value, std::uint32_t mask) {
  struct exchange {
    int given;
    std::uint32_t mask;
    int taken;
  } operands{value, mask, 0};
  expect(mask < group.wave_size, "a shuffle reaches outside its wave");
  as_wave<[](const auto& lane) {
    for (std::size_t l = 0; l < group.wave_size; ++l) lane(l).taken = lane(l ^ lane(l).mask).given;
  }>(group.wave_size, operands);
  return operands.taken;
}

void copy_async(void* to, const void* from, std::uint32_t size) {
  expect(reinterpret_cast<std::uintptr_t>(from) % line_bytes == 0, "a copy's source is misaligned");
  pending_copy copy{line_offset(to), own().commits, {}};
  std::memcpy(copy.bytes.data(), from, size);
  std::memset(&group.shared[copy.offset], garbage, line_bytes);
  std::memset(&group.published[copy.offset], garbage, line_bytes);
  own().copies.push_back(copy);
}

void commit_copies() { ++own().commits; }

void await_copies(std::size_t pending) {
  thread_state& self = own();
  std::erase_if(self.copies, [&](const pending_copy& copy) {
    if (copy.commit + pending >= self.commits) return false;
    std::memcpy(&group.shared[copy.offset], copy.bytes.data(), line_bytes);
    self.unpublished.push_back(copy.offset);
    return true;
  });
}

/// Each four lanes load a row, whose address comes from the lane of that row's number.
void load_matrices(std::uint32_t (&words)[4], const void* row) {
  struct load {
    std::uint32_t* words;
    std::size_t offset;
  } operands{words, line_offset(row)};
  as_wave<[](const auto& lane) {
    for (std::size_t l = 0; l < 32; ++l) {
      for (std::size_t matrix = 0; matrix < 4; ++matrix) {
        std::memcpy(&lane(l).words[matrix],
                    &group.shared[lane(8 * matrix + l / 4).offset + l % 4 * 4], 4);
      }
    }
  }>(32, operands);
}

/// With g = lane / 4 and t = lane mod 4: a's registers are terms 4t to 4t + 3 of rows g and g + 8,
/// and then the same 16 further; b's are those terms of column g; the sums are columns 2t and 2t +
/// 1 of row g, and then of row g + 8.
void mma_16x8x32(int* sums, const std::uint32_t (&a)[4], std::uint32_t b_low,
                 std::uint32_t b_high) {
  fragments operands{sums, std::to_array(a), {b_low, b_high}};
  as_wave<[](const auto& lane) {
    std::int8_t rows[16][32];
    std::int8_t cols[8][32];
    for (std::size_t l = 0; l < 32; ++l) {
      for (std::size_t r = 0; r < 4; ++r) {
        std::memcpy(&rows[l / 4 + r % 2 * 8][l % 4 * 4 + r / 2 * 16], &lane(l).a[r], 4);
        if (r < 2) std::memcpy(&cols[l / 4][l % 4 * 4 + r * 16], &lane(l).b[r], 4);
      }
    }
    for (std::size_t l = 0; l < 32; ++l) {
      for (std::size_t i = 0; i < 4; ++i) {
        lane(l).sums[i] += dot<32>(rows[l / 4 + i / 2 * 8], cols[l % 4 * 2 + i % 2]);
      }
    }
    lane(5).sums[1] += group.fault;
  }>(32, operands);
}

void publish_shared() {
  for (const std::size_t offset : own().unpublished) {
    std::memcpy(&group.published[offset], &group.shared[offset], line_bytes);
  }
  own().unpublished.clear();
}

void fence_wgmma() { own().is_fenced = true; }

void wgmma_64x128x32(int (&sums)[64], std::uint64_t a, std::uint64_t b) {
  start_matmul({sums, a, {}, b, 0});
}

void wgmma_64x64x32(int (&sums)[32], const std::uint32_t& a0, const std::uint32_t& a1,
                    const std::uint32_t& a2, const std::uint32_t& a3, std::uint64_t b) {
  start_matmul({sums, 0, {&a0, &a1, &a2, &a3}, b, 0});
}

void commit_wgmma() { ++own().matmul_commits; }

void await_wgmma(std::size_t pending) {
  thread_state& self = own();
  expect(self.matmuls.empty() || self.matmuls.back().commit < self.matmul_commits,
         "a wgmma was never committed");
  self.is_fenced = false;
  struct wait {
    std::vector<pending_matmul>& matmuls;
    std::size_t end;  ///< of the commits that it completes
  } operands{self.matmuls, self.matmul_commits - pending};
  as_wave<[](const auto& lane) {
    while (!lane(0).matmuls.empty() && lane(0).matmuls.front().commit < lane(0).end) {
      complete_matmul(lane);
    }
  }>(32, operands);
}

void sync_warp() {
  fibres::meet(32, [](std::span<void* const> /*brought*/) {}, nullptr);
}

void init_mbarrier(const std::uint64_t* mbarrier) { group.mbarriers[mbarrier] = {}; }

void copy_bulk(void* to, const void* from, std::uint32_t bytes, const std::uint64_t* mbarrier) {
  mbarrier_state& state = state_of(mbarrier);
  expect(state.bytes.empty(), "two bulk copies share a phase");
  expect((reinterpret_cast<std::uintptr_t>(from) | bytes) % line_bytes == 0 &&
             line_offset(to) + bytes <= group.shared.size(),
         "a bulk copy is misaligned or out of bounds");
  state.offset = line_offset(to);
  state.bytes.assign(static_cast<const std::int8_t*>(from),
                     static_cast<const std::int8_t*>(from) + bytes);
  std::memset(&group.shared[state.offset], garbage, bytes);
  std::memset(&group.published[state.offset], garbage, bytes);
  fibres::wake_sleepers();
}

void await_mbarrier(const std::uint64_t* mbarrier, std::uint32_t parity) {
  mbarrier_state& state = state_of(mbarrier);
  while (state.phase % 2 == parity && state.bytes.empty()) fibres::sleep();
  if (state.phase % 2 != parity) return;
  std::memcpy(&group.shared[state.offset], state.bytes.data(), state.bytes.size());
  std::memcpy(&group.published[state.offset], state.bytes.data(), state.bytes.size());
  state.bytes.clear();
  ++state.phase;
}

/// A[i][k] is byte k mod 8 of lane i + 16 · (k / 8), and B[k][j] the same with j. D[i][j] is
/// register i mod 4 of lane j + 16 · (i / 4).
void mfma_16x16x32(int* sums, const std::uint32_t* a, const std::uint32_t* b) {
  fragments operands{sums, {a[0], a[1]}, {b[0], b[1]}};
  as_wave<[](const auto& lane) {
    std::int8_t rows[16][32];
    std::int8_t cols[16][32];
    for (std::size_t i = 0; i < 16; ++i) {
      for (std::size_t k = 0; k < 32; k += 8) {
        std::memcpy(&rows[i][k], lane(i + 2 * k).a.data(), 8);
        std::memcpy(&cols[i][k], lane(i + 2 * k).b.data(), 8);
      }
    }
    for (std::size_t i = 0; i < 16; ++i) {
      for (std::size_t j = 0; j < 16; ++j)
        lane(j + i / 4 * 16).sums[i % 4] += dot<32>(rows[i], cols[j]);
    }
    lane(5).sums[1] += group.fault;
  }>(64, operands);
}

}  // namespace egg::detail::gpu
