// The 16-bit path just inside and just outside each of its bounds.

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "egg/kernels/bounded_block.hpp"
#include "kernels/formulas.hpp"

namespace egg::test {
namespace {

using namespace detail;
using bytes = std::vector<std::int8_t>;

constexpr std::size_t outputs = 16;

/// Whether a block's product, and gemm alike, take the 16-bit path. Every output has the weights
/// `row`, the last member has the activations `last`, and the others `rest`. Throws unless the
/// result is the reference's.
template <class Arch = arch::native>
bool takes_bounded_path(const bytes& row, const bytes& last, const bytes& rest) {
  if constexpr (has_bounded_atom<Arch>) {
    constexpr std::size_t members = block_sides * Arch::lanes;
    const std::size_t depth = row.size();
    bytes weights;
    bytes x;
    for (std::size_t n = 0; n < outputs; ++n) weights.insert(weights.end(), row.begin(), row.end());
    for (std::size_t m = 1; m < members; ++m) x.insert(x.end(), rest.begin(), rest.end());
    x.insert(x.end(), last.begin(), last.end());

    checked_device checked(backend_access::open(native_backend<Arch>()));
    checked.assign(checked.add({"weights", outputs, depth, false}, false), weights, {});
    const auto members_block = checked.make_block();
    const activations in = members_block->allocate(depth);
    members_block->begin({}, 0);
    members_block->write(in, {x.data(), members, depth});
    members_block->product(members_block->allocate(outputs), in, {0},
                           {.divisor = {3}, .keep_int16 = true});

    const packed_weights<dynamic, dynamic, Arch> packed({weights.data(), outputs, depth});
    std::vector<std::int32_t> y(members * outputs);
    gemm(const_bytes(x.data(), members, depth), packed,
         matrix_view<std::int32_t>(y.data(), members, outputs));
    CHECK(y.front() == exact_dot(rest.data(), row.data(), depth));
    CHECK(y.back() == exact_dot(last.data(), row.data(), depth));

    const weight_summary& summary = packed_access::bounded(packed).summary();
    std::vector<std::int16_t> planes(x.size());
    std::vector<std::int16_t> panels(x.size());
    write_block<Arch>(planes.data(), depth, {x.data(), depth}, members);
    const int offset = pack_bounded<Arch>(planes.data(), extent<>(depth), summary, panels.data());
    CHECK(offset_for_rows<Arch>({&x[(members - 2) * depth], depth}, 2, depth, summary) == offset);
    return offset != no_offset;
  }
  return false;
}

constexpr bool cannot_run = !has_bounded_atom<arch::native>;

TEST_CASE("a sum that could wrap takes the widening path" * doctest::skip(cannot_run)) {
  // Eight terms of 64 · 64 are 32,768, one more than 16 bits hold.
  const bytes sixty_fours(16, 64);
  const bytes zeros(16, 0);
  bytes smaller_in_both_sums = sixty_fours;
  smaller_in_both_sums[0] = 63;
  CHECK_FALSE(takes_bounded_path(sixty_fours, smaller_in_both_sums, zeros));
  smaller_in_both_sums[15] = 63;
  CHECK(takes_bounded_path(sixty_fours, smaller_in_both_sums, zeros));
  CHECK(takes_bounded_path(bytes(16, -64), smaller_in_both_sums, zeros));
  CHECK_FALSE(takes_bounded_path(sixty_fours, sixty_fours, zeros));
}

TEST_CASE("the bound holds for each segment of a deep product" * doctest::skip(cannot_run)) {
  // Weights of 25 get segments of 64, so a sum has 32 terms: 25 · 40 · 32 fits, and 25 · 41 · 32
  // not.
  const bytes weights(128, 25);
  bytes x(128, 40);
  CHECK(takes_bounded_path(weights, x, x));
  std::fill(x.begin() + 64, x.end(), 41);
  CHECK_FALSE(takes_bounded_path(weights, x, bytes(128, 0)));
}

TEST_CASE("a pair that could saturate takes the widening path" * doctest::skip(cannot_run)) {
  const auto pair_of = [](int value) {
    bytes values(16, 0);
    values[0] = values[1] = static_cast<std::int8_t>(value);
    return values;
  };
  CHECK(takes_bounded_path(pair_of(64), pair_of(127), pair_of(-127)));
  // 130 · 252 fits 16 bits, and 130 · 253 does not.
  for (const int weight : {65, -65}) {
    CHECK(takes_bounded_path(pair_of(weight), pair_of(127), pair_of(-125)));
    CHECK_FALSE(takes_bounded_path(pair_of(weight), pair_of(127), pair_of(-126)));
  }
}

}  // namespace
}  // namespace egg::test
