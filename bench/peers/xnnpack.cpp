// XNNPACK's signed fully connected operator, which gives only requantised outputs.

#include <cpuinfo.h>
#include <xnnpack.h>

#include <cmath>
#include <memory>

#include "bench/peers/peers.hpp"

namespace egg::bench {
namespace {

void require_success(xnn_status status) {
  detail::require(status == xnn_status_success, "XNNPACK refused the product");
}

}  // namespace

std::function<void()> bind_xnnpack(operands& in, int /*threads*/) {
  require_success(xnn_initialize(nullptr));
  const shape size = in.size;
  xnn_operator_t made = nullptr;
  require_success(xnn_create_fully_connected_nc_qs8(
      size.k, size.n, size.k, size.n, 0, 1, 1, in.w.values.data(), nullptr, 0,
      std::ldexp(1.0F, byte_shift(in.kind)), -128, 127, 0, &made));
  const std::shared_ptr<xnn_operator> product(made, xnn_delete_operator);
  const auto x = std::make_shared<detail::aligned_buffer<std::int8_t>>(in.x.values);
  x->resize(x->size() + XNN_EXTRA_BYTES);
  require_success(
      xnn_setup_fully_connected_nc_qs8(made, size.m, x->data(), in.bytes.values.data(), nullptr));
  return [product, x] { require_success(xnn_run_operator(product.get(), nullptr)); };
}

/// It has no switch of its own, and chooses from these flags when it is initialised.
void limit_xnnpack([[maybe_unused]] const std::string& backend) {
#ifdef __x86_64__
  cpuinfo_initialize();
  if (backend == "avx2" || backend == "avx-vnni") cpuinfo_isa.avx512f = false;
#endif
}

}  // namespace egg::bench
