// cuBLASLt's int8 product, with the fastest of the algorithms that it proposes.

#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include <array>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <type_traits>

#include "bench/peers/peers.hpp"
#include "egg/io/stopwatch.hpp"

namespace egg::bench {
namespace {

/// Both libraries' success is zero.
template <class Status>
void check_status(Status status, const char* call) {
  if (status == Status{}) return;
  throw error(std::string(call) + " failed with status " +
              std::to_string(static_cast<int>(status)));
}

/// What `create(&handle, arguments...)` makes, and `destroy` ends.
template <class Handle, class... Parameters, class Destroy, class... Arguments>
auto created(cublasStatus_t (*create)(Handle*, Parameters...), Destroy destroy,
             Arguments... arguments) {
  Handle handle = nullptr;
  check_status(create(&handle, arguments...), "a cuBLASLt constructor");
  return std::shared_ptr<std::remove_pointer_t<Handle>>(handle, destroy);
}

/// Its matrices are column-major, so each of these rows is a column.
template <class T>
auto layout_of(matrix_view<T> rows, cudaDataType type) {
  return created(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, type, rows.cols(),
                 rows.rows(), static_cast<std::int64_t>(rows.stride()));
}

double seconds_of(const std::function<void()>& start) {
  start();
  check_status(cudaStreamSynchronize(nullptr), "cudaStreamSynchronize");
  const detail::stopwatch clock;
  for (int i = 0; i < 20; ++i) start();
  check_status(cudaStreamSynchronize(nullptr), "cudaStreamSynchronize");
  return clock.seconds();
}

/// yᵀ = w xᵀ, with the first operand transposed, which is the form that tensor cores take.
template <class Out, class Factor>
std::function<void()> bind_product(matrix_view<const std::int8_t> x,
                                   matrix_view<const std::int8_t> w, matrix_view<Out> y,
                                   Factor factor) {
  constexpr bool writes_bytes = sizeof(Out) == 1;
  static constexpr std::size_t workspace_bytes = 32 << 20;
  static constexpr cublasOperation_t transposed = CUBLAS_OP_T;
  static constexpr Factor zero = 0;
  void* memory = nullptr;
  check_status(cudaMalloc(&memory, workspace_bytes), "cudaMalloc");
  const std::shared_ptr<void> workspace(memory, cudaFree);
  const auto library = created(cublasLtCreate, cublasLtDestroy);
  const auto product = created(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy,
                               CUBLAS_COMPUTE_32I, writes_bytes ? CUDA_R_32F : CUDA_R_32I);
  check_status(cublasLtMatmulDescSetAttribute(product.get(), CUBLASLT_MATMUL_DESC_TRANSA,
                                              &transposed, sizeof(transposed)),
               "cublasLtMatmulDescSetAttribute");
  const auto wishes = created(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
  check_status(
      cublasLtMatmulPreferenceSetAttribute(wishes.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                           &workspace_bytes, sizeof(workspace_bytes)),
      "cublasLtMatmulPreferenceSetAttribute");
  const auto of_w = layout_of(w, CUDA_R_8I);
  const auto of_x = layout_of(x, CUDA_R_8I);
  const auto of_y = layout_of(y, writes_bytes ? CUDA_R_8I : CUDA_R_32I);

  std::array<cublasLtMatmulHeuristicResult_t, 8> proposals{};
  int count = 0;
  check_status(cublasLtMatmulAlgoGetHeuristic(library.get(), product.get(), of_w.get(), of_x.get(),
                                              of_y.get(), of_y.get(), wishes.get(),
                                              proposals.size(), proposals.data(), &count),
               "cublasLtMatmulAlgoGetHeuristic");
  detail::require(count > 0, "cuBLASLt has no algorithm for this product");
  std::function<void()> fastest;
  double least = std::numeric_limits<double>::infinity();
  for (const auto& proposal : std::span(proposals).first(static_cast<std::size_t>(count))) {
    const auto start = [=] {
      check_status(
          cublasLtMatmul(library.get(), product.get(), &factor, w.data(), of_w.get(), x.data(),
                         of_x.get(), &zero, y.data(), of_y.get(), y.data(), of_y.get(),
                         &proposal.algo, workspace.get(), workspace_bytes, nullptr),
          "cublasLtMatmul");
    };
    if (const double seconds = seconds_of(start); seconds < least) {
      least = seconds;
      fastest = start;
    }
  }
  return fastest;
}

}  // namespace

std::function<void()> bind_cublaslt(matrix_view<const std::int8_t> x,
                                    matrix_view<const std::int8_t> w, matrix_view<std::int32_t> y) {
  return bind_product(x, w, y, 1);
}

std::function<void()> bind_cublaslt_bytes(matrix_view<const std::int8_t> x,
                                          matrix_view<const std::int8_t> w,
                                          matrix_view<std::int8_t> y) {
  return bind_product(x, w, y, 1.0F / 256);
}

}  // namespace egg::bench
