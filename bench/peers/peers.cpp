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

void limit_peers([[maybe_unused]] const std::string& backend) {
#ifdef EGG_HAS_ONEDNN
  limit_onednn(backend);
#endif
#ifdef EGG_HAS_XNNPACK
  limit_xnnpack(backend);
#endif
}

std::string peer_versions() {
  std::string names;
  for (const peer& each : peers()) names += (names.empty() ? "" : ", ") + std::string(each.name);
#ifdef EGG_HAS_ONEDNN
  names += " (oneDNN " + onednn_version() + ")";
#endif
  return names;
}

}  // namespace egg::bench
