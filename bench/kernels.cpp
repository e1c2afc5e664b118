// The groups for the public kernels: each row of kernel_rows.hpp, by shapes, inputs and threads.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "bench/kernel_rows.hpp"
#include "bench/matrix.hpp"
#include "bench/peers/peers.hpp"
#include "bench/small_shapes.hpp"

namespace egg::bench {
namespace {

template <class Op, class Result, class... Arguments>
auto forwarder(Result (* /*like*/)(Arguments...)) -> Result (*)(Arguments...) {
  return [](Arguments... arguments) -> Result {
    return chosen_variant::current->on_rows<Op>()(arguments...);
  };
}

work bound_to(const detail::kernel_table& chosen, const kernel_row& kernel, operands& in,
              int threads) {
  chosen_variant::current = &chosen;
  return chosen_variant::pinned(chosen, kernel.bind(in, backend_of(chosen, threads)));
}

/// A group's operands, and what the reference makes of them.
struct problem {
  problem(const kernel_row& row, shape size, input_kind inputs) : kernel(row), in(size, inputs) {
    in.reset_outputs();
    bound_to(detail::find_kernels("reference"), kernel, in, 1)();
    expected = outputs();
  }

  std::vector<std::int32_t> outputs() const {
    if (kernel.writes_sums) return {in.sums.values.begin(), in.sums.values.end()};
    return {in.bytes.values.begin(), in.bytes.values.end()};
  }

  /// With a `byte_shift`, the bytes must be the sums over 2^shift, rounded either way at a tie.
  double wrong_outputs(int byte_shift) const {
    const std::vector<std::int32_t> actual = outputs();
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const double scaled = std::clamp(std::ldexp(expected[i], -byte_shift), -128.0, 127.0);
      wrong += static_cast<std::size_t>(
          byte_shift == 0 ? actual[i] != expected[i] : std::abs(in.bytes.values[i] - scaled) > 0.5);
    }
    return static_cast<double>(wrong);
  }

  kernel_row kernel;
  operands in;
  std::vector<std::int32_t> expected;
};

ready_case checked(const std::shared_ptr<problem>& given, const work& run, int byte_shift = 0) {
  given->in.reset_outputs();
  run();
  const shape size = given->in.size;
  const auto outputs = static_cast<double>(size.m * (size.n - size.n % given->kernel.column_unit));
  ready_case ready{[given, run] { run(); },
                   {{"outputs", outputs}, {"wrong", given->wrong_outputs(byte_shift)}}};
  if (given->kernel.macs_per_weight > 0) {
    ready.counters["macs"] = given->kernel.macs_per_weight * outputs * static_cast<double>(size.k);
  } else {
    ready.counters["items"] = outputs;
  }
  return ready;
}

group kernel_group(const settings& chosen, std::size_t index, shape size, input_kind inputs,
                   int threads) {
  const kernel_row kernel = kernel_rows<chosen_variant>()[index];
  const std::string label = kernel.covers == coverage::rows ? size.rows_label() : size.label();
  group result{kernel.name, label, inputs.name, threads, size.m * size.n * size.k > 1U << 31};
  if (kernel.covers == coverage::model_products) result.family = label;
  const shared_lazily<problem> shared(
      [=] { return std::make_shared<problem>(kernel, size, inputs); });

  for (const detail::kernel_table* each : chosen.variants) {
    result.cases.push_back({each->name, [=] {
                              const auto given = shared();
                              return checked(given, bound_to(*each, kernel, given->in, threads));
                            }});
  }
  for (const bool is_static : {false, true}) {
    const std::vector<kernel_row> rows = is_static ? static_rows(size) : native_rows();
    if (!chosen.with_native || index >= rows.size()) continue;
    const auto prepare = [=, bind = rows[index].bind] {
      const auto given = shared();
      return checked(given, bind(given->in, directly_included_backend().with_threads(threads)));
    };
    result.cases.push_back(
        {.implementation = "native", .prepare = prepare, .is_static = is_static});
  }
  for (const peer& each : peers()) {
    if (kernel.covers != coverage::every_product || (threads > 1 && !each.shares_threads)) continue;
    const auto prepare = [=] {
      const auto given = shared();
      return checked(given, each.bind(given->in, threads),
                     each.writes_bytes ? byte_shift(inputs) : 0);
    };
    result.cases.push_back({.implementation = each.name, .prepare = prepare, .is_peer = true});
  }
  return result;
}

group small_group(const small_shape& small) {
  using on_reference = small_kernels<chosen_variant>;
  const kernel_row kernel = small.is_gru ? kernel_row{"small-gru", coverage::rows, 4 * small_calls,
                                                      false, on_reference::gru}
                                         : kernel_row{"small-gemm", coverage::model_products,
                                                      small_calls, true, on_reference::product};
  group result{kernel.name, small.is_gru ? small.size.rows_label() : small.size.label(),
               typical.name};
  const shared_lazily<problem> shared(
      [=] { return std::make_shared<problem>(kernel, small.size, typical); });
  for (const bool is_static : {false, true}) {
    const auto prepare = [=, bind = is_static ? small.bind_static : small.bind_dynamic] {
      const auto given = shared();
      return checked(given, bind(given->in, directly_included_backend()));
    };
    result.cases.push_back(
        {.implementation = "native", .prepare = prepare, .is_static = is_static});
  }
  return result;
}

constexpr shape model_shapes[] = {
    {1024, 256, 256}, {1024, 1024, 256}, {1024, 256, 1024}, {256, 2048, 512}};
constexpr shape other_products[] = {{64, 64, 64},    {128, 128, 128},    {256, 256, 256},
                                    {512, 512, 512}, {1024, 1024, 1024}, {2048, 2048, 2048},
                                    {1, 256, 256},   {1, 1024, 1024},    {1, 3072, 768},
                                    {7, 33, 19},     {97, 101, 103},     {333, 255, 777}};
constexpr shape row_shapes[] = {{1024, 256, 256}, {1024, 64, 64}, {334, 101, 101}};

void add_groups_of(const settings& chosen, std::size_t index, coverage covers, int threads,
                   std::vector<group>& groups) {
  const auto add = [&](shape size, input_kind inputs) {
    groups.push_back(kernel_group(chosen, index, size, inputs, threads));
  };
  if (covers == coverage::rows) {
    for (const shape size : row_shapes) add(size, typical);
    return;
  }
  const bool in_full = covers == coverage::every_product && threads == 1;
  for (const input_kind inputs : {typical, spread, full_range}) {
    if (!in_full && chosen.quick && inputs.w_deviation != typical.w_deviation) continue;
    for (const shape size : model_shapes) add(size, inputs);
    for (const shape size : other_products) {
      if (in_full && (!chosen.quick || size.m < 2048)) add(size, inputs);
    }
  }
}

}  // namespace

/// Callers keep the kernel that they are given, so it is one that forwards to the current
/// variant's.
auto chosen_variant::find_kernel(const char* operation) -> void (*)() {
  void (*found)() = nullptr;
  detail::all_ops::for_each([&]<class Op>(std::type_identity<Op> /*op*/) {
    if constexpr (detail::has_row_kernel<Op>) {
      if (std::string_view(Op::name) != operation) return;
      found = reinterpret_cast<void (*)()>(forwarder<Op>(decltype(current->on_rows<Op>()){}));
    }
  });
  if (found == nullptr) throw error(std::string("no variant has a kernel named ") + operation);
  return found;
}

void add_kernel_groups(const settings& chosen, std::vector<group>& groups) {
  const std::vector<kernel_row> rows = kernel_rows<chosen_variant>();
  for (const int threads : chosen.threads) {
    for (std::size_t index = 0; index < rows.size(); ++index) {
      // The noise of a slice is made by the thread that asks for it.
      if (threads > 1 && std::string(rows[index].name).starts_with("noise")) continue;
      add_groups_of(chosen, index, rows[index].covers, threads, groups);
    }
  }
  if (!chosen.with_native) return;
  for (const small_shape& small : native_small_shapes()) groups.push_back(small_group(small));
}

}  // namespace egg::bench
