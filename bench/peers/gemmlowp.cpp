// gemmlowp multiplies unsigned bytes with an offset, and packs both operands in every call.

#include <gemmlowp/public/gemmlowp.h>

#include <memory>
#include <tuple>

#include "bench/peers/peers.hpp"

namespace egg::bench {

/// As w xᵀ, whose orders are those that it is tuned for.
std::function<void()> bind_gemmlowp(operands& in, int /*threads*/) {
  using gemmlowp::MapOrder;
  using gemmlowp::MatrixMap;
  return [&in, x = plus_128(in.x), w = plus_128(in.w),
          context = std::make_shared<gemmlowp::GemmContext>()] {
    const auto m = static_cast<int>(in.size.m);
    const auto n = static_cast<int>(in.size.n);
    const auto k = static_cast<int>(in.size.k);
    const MatrixMap<const std::uint8_t, MapOrder::RowMajor> left(w.data(), n, k);
    const MatrixMap<const std::uint8_t, MapOrder::ColMajor> right(x.data(), k, m);
    MatrixMap<std::int32_t, MapOrder::ColMajor> result(in.sums.values.data(), n, m);
    gemmlowp::GemmWithOutputPipeline<std::uint8_t, std::int32_t,
                                     gemmlowp::DefaultL8R8BitDepthParams>(
        context.get(), left, right, &result, -128, -128, std::tuple<>());
  };
}

}  // namespace egg::bench
