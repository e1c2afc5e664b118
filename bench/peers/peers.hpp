// Other libraries' int8 products. Each gets its fastest form: whatever it lets a user prepare is
// prepared before the timing.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "bench/attention_operands.hpp"
#include "bench/operands.hpp"
#include "bench/quantized_layer.hpp"

namespace egg::bench {

struct peer {
  const char* name;
  /// The work sets `in.sums` to x wᵀ, or with `writes_bytes` sets `in.bytes` to that over
  /// 2^`byte_shift`.
  std::function<void()> (*bind)(operands& in, int threads);
  bool writes_bytes = false;
  /// It uses OpenMP's threads. A pool of its own would spin while the next case is timed.
  bool shares_threads = false;
};

struct attention_peer {
  const char* name;
  /// Sets `in.out`, and returns the work that computes the same again, on one thread.
  std::function<void()> (*bind)(attention_operands& in);
};

/// The work sets y to x wᵀ.
using bind_floats = std::function<void()>(matrix<float>& x, matrix<float>& w, matrix<float>& y,
                                          int threads);

struct float_peer {
  const char* name;
  bind_floats* bind;
};

/// The work sets that output of the layer.
using bind_quantized = std::function<void()>(quantized_layer& layer, layer_output output,
                                             int threads);

struct layer_peer {
  const char* name;
  bind_quantized* bind;
  bool has_own_threads = false;
};

/// Leaves most sums within int8, so that saturation hides few errors.
inline int byte_shift(input_kind inputs) { return inputs.x_deviation == 0 ? 12 : 9; }

/// For a library that takes unsigned bytes.
inline detail::aligned_buffer<std::uint8_t> plus_128(const matrix<std::int8_t>& signed_values) {
  detail::aligned_buffer<std::uint8_t> values(signed_values.values.begin(),
                                              signed_values.values.end());
  for (std::uint8_t& value : values) value ^= 0x80U;
  return values;
}

/// Those that were found when this program was built.
std::vector<peer> peers();
std::vector<attention_peer> attention_peers();
std::vector<float_peer> float_peers();
std::vector<layer_peer> layer_peers(layer_output output);

/// Keeps them to the instructions of that back end. Call it before any of them runs.
void limit_peers(const std::string& backend);
/// Whether that peer may use wider instructions even so.
bool escapes_limit(const std::string& peer_name, const std::string& backend);

std::string peer_versions();

// One file each.
std::function<void()> bind_onednn_gemm(operands& in, int threads);
std::function<void()> bind_onednn_matmul(operands& in, int threads);
bind_floats bind_onednn_floats;
std::vector<layer_peer> onednn_layers(layer_output output);
std::vector<attention_peer> onednn_attention();
void use_onednn_threads(int threads);
void limit_onednn(const std::string& backend);
std::string onednn_version();
bind_quantized bind_onnxruntime;
std::string onnxruntime_version();
std::function<void()> bind_xnnpack(operands& in, int threads);
void limit_xnnpack(const std::string& backend);
std::function<void()> bind_gemmlowp(operands& in, int threads);
std::function<void()> bind_plain_loop(operands& in, int threads);
/// On device memory and the default stream. The work only queues the product.
std::function<void()> bind_cublaslt(matrix_view<const std::int8_t> x,
                                    matrix_view<const std::int8_t> w, matrix_view<std::int32_t> y);
/// The sums over 256, to the nearest, and to even at a tie.
std::function<void()> bind_cublaslt_bytes(matrix_view<const std::int8_t> x,
                                          matrix_view<const std::int8_t> w,
                                          matrix_view<std::int8_t> y);

}  // namespace egg::bench
