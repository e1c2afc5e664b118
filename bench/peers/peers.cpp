#include "bench/peers/peers.hpp"

namespace egg::bench {

std::vector<peer> peers() {
  return {
#ifdef EGG_HAS_ONEDNN
      {.name = "onednn-gemm", .bind = bind_onednn_gemm, .shares_threads = true},
      {.name = "onednn-matmul", .bind = bind_onednn_matmul, .shares_threads = true},
#endif
#ifdef EGG_HAS_XNNPACK
      {.name = "xnnpack", .bind = bind_xnnpack, .writes_bytes = true},
#endif
#ifdef EGG_HAS_GEMMLOWP
      {.name = "gemmlowp", .bind = bind_gemmlowp},
#endif
      {.name = "plain-loop", .bind = bind_plain_loop}};
}

std::vector<attention_peer> attention_peers() {
#ifdef EGG_HAS_ONEDNN
  return onednn_attention();
#else
  return {};
#endif
}

std::vector<float_peer> float_peers() {
#ifdef EGG_HAS_ONEDNN
  return {{"onednn-float32", bind_onednn_floats}};
#else
  return {};
#endif
}

std::vector<layer_peer> layer_peers([[maybe_unused]] layer_output output) {
  std::vector<layer_peer> found;
#ifdef EGG_HAS_ONEDNN
  found = onednn_layers(output);
#endif
#ifdef EGG_HAS_ONNXRUNTIME
  found.push_back({.name = "onnxruntime", .bind = bind_onnxruntime, .has_own_threads = true});
#endif
  return found;
}

void limit_peers([[maybe_unused]] const std::string& backend) {
#ifdef EGG_HAS_ONEDNN
  limit_onednn(backend);
#endif
#ifdef EGG_HAS_XNNPACK
  limit_xnnpack(backend);
#endif
}

bool escapes_limit(const std::string& peer_name, const std::string& backend) {
  if (peer_name.starts_with("onnxruntime")) return true;
  return backend == "sse4" &&
         (peer_name == "xnnpack" || peer_name == "gemmlowp" || peer_name == "plain-loop");
}

std::string peer_versions() {
  std::string names;
  for (const peer& each : peers()) names += (names.empty() ? "" : ", ") + std::string(each.name);
#ifdef EGG_HAS_ONEDNN
  names += " (oneDNN " + onednn_version() + ")";
#endif
#ifdef EGG_HAS_ONNXRUNTIME
  names += ", onnxruntime " + onnxruntime_version();
#endif
  return names;
}

}  // namespace egg::bench
