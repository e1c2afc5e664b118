// One dot product for each output, vectorised by the compiler.

#include "bench/peers/peers.hpp"

namespace egg::bench {

std::function<void()> bind_plain_loop(operands& in, int /*threads*/) {
  return [x = in.x.view(), w = in.w.view(), y = in.sums.view()] {
    for (std::size_t m = 0; m < x.rows(); ++m) {
      for (std::size_t n = 0; n < w.rows(); ++n) {
        std::int32_t sum = 0;
        for (std::size_t k = 0; k < x.cols(); ++k) sum += x(m, k) * w(n, k);
        y(m, n) = sum;
      }
    }
  };
}

}  // namespace egg::bench
