#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "egg/runtime/cpu_device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Runs an operation that a block has no kernel for: copies its operands to the host, runs its
/// scalar formula there, and copies the result back. It warns once for each kind of operation.
inline void run_on_host(const parameter_store& store, block& members, operation op,
                        position_range at) {
  std::visit(
      []<class Op>(const Op& /*each*/) {
        static std::atomic<bool> has_warned = false;
        if (has_warned.exchange(true)) return;
        std::fprintf(stderr,
                     "egg: warning: this back end has no kernel for '%s', so that runs slowly, on "
                     "the host\n",
                     Op::name);
      },
      op);
  const buffer result = output_of(op);
  require(static_cast<bool>(result), "only an operation with an output can run on the host");

  cpu_device host(reference_kernels(), 1);
  std::vector<noise_spec> noise;
  for_each_operand<parameter_part>(op, [&](parameter_part& part) {
    const tensor_info& info = store.info({part.parameter});
    require(info.source == gradient_source::noise || members.noise().empty(),
            "an operation on the host cannot record what its members read: choose estimator plain");
    const parameter_id copy = host.add({info.name, info.rows, info.cols, info.is_vector});
    host.assign_weights(copy, store.weights({part.parameter}));
    if (!members.noise().empty()) noise.push_back(members.noise()[part.parameter]);
    part.parameter = copy.index;
  });
  const std::unique_ptr<block> mirror = host.make_rows(members.members());
  mirror->begin(noise, members.first_pair());

  const auto copy = [&](block& to, const buffer& into, block& from, const buffer& held) {
    if (held.kind == buffer_kind::tokens) {
      std::vector<std::uint32_t> ids(held.positions * members.members());
      from.read(token_rows{held}, {0, held.positions}, ids);
      to.write(token_rows{into}, {0, held.positions}, ids);
      return;
    }
    require(held.kind == buffer_kind::bytes,
            "only int8 values and tokens can be copied to the host");
    std::vector<std::int8_t> values(members.members() * held.features);
    const byte_rows rows(values.data(), members.members(), held.features);
    for (std::size_t t = at.first; t < at.end(); ++t) {
      from.read({held}, t, rows);
      to.write({into}, t, rows);
    }
  };
  for_each_operand<buffer>(op, [&](buffer& operand) {
    const buffer held = operand;
    operand.index = mirror->allocate(held);
    copy(*mirror, operand, members, held);
  });
  mirror->run(op, at);
  copy(members, result, *mirror, output_of(op));
}

/// Runs the first few operations as one kernel, or else the first alone, and returns how many.
inline std::size_t run_leading(const parameter_store& store, block& members,
                               std::span<const operation> ops, position_range at,
                               bool is_supported) {
  if (const std::size_t count = members.run_fused(ops, at); count > 0) return count;
  if (is_supported) {
    members.run(ops.front(), at);
  } else {
    run_on_host(store, members, ops.front(), at);
  }
  return 1;
}

}  // namespace egg::detail::inline EGG_TARGET
