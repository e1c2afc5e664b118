// The 16-bit path just inside and just outside each of its bounds, on every back end that has one.

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/formulas.hpp"
#include "portable/registry.hpp"

namespace egg::test {
namespace {

using namespace detail;
using byte_row = std::vector<std::int8_t>;

constexpr std::size_t output_count = 16;

struct widest_lanes {
  static constexpr std::size_t lanes = 32;
};

std::vector<const kernel_table*> bounded_variants() {
  std::vector<const kernel_table*> found = usable_variants();
  std::erase_if(found, [](const kernel_table* each) { return !each->bounded_sums; });
  return found;
}

byte_row repeated(const byte_row& row, std::size_t times, const byte_row& last) {
  byte_row all;
  for (std::size_t i = 1; i < times; ++i) all.insert(all.end(), row.begin(), row.end());
  all.insert(all.end(), last.begin(), last.end());
  return all;
}

/// gemm with the roles that a block gives its operands: `rows` are broadcast, `lanes` packed.
void check_gemm(const kernel_table& kernels, const_bytes rows, const_bytes lanes) {
  aligned_buffer<std::int8_t> packed(kernels.on_rows<packed_size_op>()(lanes.rows(), lanes.cols()));
  kernels.on_rows<pack_op>()({operand_of(lanes), lanes.rows(), lanes.cols()}, packed.data());
  std::vector<std::int32_t> y(rows.rows() * lanes.rows());
  kernels.on_rows<gemm_op>()(
      whole_product(rows, packed.data(), lanes.rows(), {.sums = {y.data(), lanes.rows()}}));
  for (std::size_t i = 0; i < y.size(); ++i) {
    REQUIRE(y[i] == exact_sum(rows, lanes, nullptr, i / lanes.rows(), i % lanes.rows()));
  }
}

/// Whether a block's product takes the 16-bit path, where the last output has the weights `row` and
/// the last member the activations `x`, and all else is zero. Every result must be exact.
bool takes_bounded_path(const kernel_table& tested, const byte_row& row, const byte_row& x) {
  static decltype(tested.on_lanes<linear_op>()) matmul = nullptr;
  static bool bounded = false;
  matmul = tested.on_lanes<linear_op>();
  kernel_table watched = tested;
  watched.lane_entry<linear_op>::kernel = [](lane_values y, lane_values in, const block_weights& w,
                                             auto... rest) {
    return bounded = matmul(y, in, w, rest...);
  };

  const std::size_t members = 2 * watched.lanes;
  const std::size_t depth = row.size();
  const byte_row weights = repeated(byte_row(depth), output_count, row);
  const byte_row all_x = repeated(byte_row(depth), members, x);
  checked_device checked(std::make_unique<cpu_device>(watched, 1));
  checked.assign_weights(checked.add({"weights", output_count, depth}), weights);
  const auto members_block = checked.make_block({});
  const activations in = members_block->make_activations(depth);
  members_block->begin({}, 0);
  members_block->write(in, 0, {all_x.data(), members, depth});
  members_block->run(linear_op{members_block->make_activations(output_count, 1, buffer_kind::words),
                               in,
                               {{0, output_count}},
                               {3}},
                     {});

  // Enough lanes that gemm tries the bounds too.
  constexpr std::size_t lanes = 640;
  static_assert(are_bounds_worthwhile<widest_lanes>(1, lanes, depth_unit));
  const byte_row many_x = repeated(byte_row(depth), lanes, x);
  check_gemm(tested, {weights.data(), output_count, depth}, {many_x.data(), lanes, depth});
  check_gemm(tested, {row.data(), 1, depth}, {many_x.data(), lanes, depth});
  return bounded;
}

TEST_CASE("a sum that could wrap takes the widening path" *
          doctest::skip(bounded_variants().empty())) {
  for (const kernel_table* each : bounded_variants()) {
    CAPTURE(each->name);
    for (const std::size_t depth : {16U, 48U}) {
      // Eight terms of 64 · 64 are 32,768, one more than 16 bits hold.
      const byte_row sixty_fours(depth, 64);
      byte_row x = sixty_fours;
      CHECK_FALSE(takes_bounded_path(*each, sixty_fours, x));
      for (std::size_t k = 0; k < depth; k += 16) x[k] = 63;
      CHECK_FALSE(takes_bounded_path(*each, sixty_fours, x));
      for (std::size_t k = 15; k < depth; k += 16) x[k] = 63;
      CHECK(takes_bounded_path(*each, sixty_fours, x));
      CHECK(takes_bounded_path(*each, byte_row(depth, -64), x));
    }
  }
}

TEST_CASE("segments shorten before their sums could wrap" *
          doctest::skip(bounded_variants().empty())) {
  // Equal terms make Cauchy–Schwarz tight. With weights of 32, sums of 64, 32, 16 and 8 terms reach
  // 32,768 at activations of 16, 32, 64 and 128.
  for (const kernel_table* each : bounded_variants()) {
    for (const std::size_t depth : {128U, 208U}) {
      for (int value = -127; value <= 127; ++value) {
        INFO(each->name, ", ", value);
        CHECK(takes_bounded_path(*each, byte_row(depth, 32),
                                 byte_row(depth, static_cast<std::int8_t>(value))));
      }
    }
  }
}

TEST_CASE("a pair that could saturate is split, wherever it lies" *
          doctest::skip(bounded_variants().empty())) {
  for (const kernel_table* each : bounded_variants()) {
    // 255 · 128 fits 16 bits, and 255 · 129 does not.
    for (const int second : {64, 65, 127, -64, -65, -127}) {
      for (std::size_t k = 0; k < 144; k += 2) {
        INFO(each->name, ", ", second, " at ", k);
        byte_row row(k < 16 ? 16 : 144);
        byte_row x(row.size());
        row[k] = static_cast<std::int8_t>(second < 0 ? -64 : 64);
        row[k + 1] = static_cast<std::int8_t>(second);
        x[k] = x[k + 1] = 127;
        CHECK(takes_bounded_path(*each, row, x));
      }
    }
  }
}

}  // namespace
}  // namespace egg::test
