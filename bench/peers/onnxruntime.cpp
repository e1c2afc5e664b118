// onnxruntime runs only models, so each layer becomes a model of one node. Its weights are
// constants there, which onnxruntime packs when it loads the model.

#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "bench/peers/peers.hpp"

namespace egg::bench {
namespace {

// Protocol Buffers' wire format. The numbers of the fields are those of onnx.proto.

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value > 127; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

std::string field(std::uint64_t number, std::uint64_t value) {
  return varint(number << 3) + varint(value);
}

std::string field(std::uint64_t number, std::string_view bytes) {
  return (varint(number << 3 | 2) + varint(bytes.size())).append(bytes);
}

template <class T>
constexpr auto onnx_type = static_cast<std::uint64_t>(Ort::TypeToTensorType<T>::type);

/// A graph of one node, from `x` to `y`. The node's inputs are in the order that they are added.
class one_node_model {
 public:
  explicit one_node_model(shape size)
      : size_(size),
        graph_(field(2, "layer") + field(11, value_info<std::uint8_t>("x", size.k))),
        node_(field(1, "x") + field(2, "y")) {}

  /// Without `dimensions` it is a scalar.
  template <class T>
  void add_constant(const T* values, const std::vector<std::size_t>& dimensions = {}) {
    const std::string name = "constant" + std::to_string(constants_++);
    std::string tensor = field(2, onnx_type<T>) + field(8, name);
    std::size_t bytes = sizeof(T);
    for (const std::size_t extent : dimensions) {
      tensor += field(1, extent);
      bytes *= extent;
    }
    tensor += field(9, {reinterpret_cast<const char*>(values), bytes});
    graph_ += field(5, tensor);
    node_ += field(1, name);
  }

  template <class Output>
  std::string finish(const char* domain, const char* operation) const {
    const std::string graph = graph_ + field(1, node_ + field(4, operation) + field(7, domain)) +
                              field(12, value_info<Output>("y", size_.n));
    const std::string operator_sets =
        field(8, field(2, 13)) + field(8, field(1, "com.microsoft") + field(2, 1));
    return field(1, 8) + operator_sets + field(7, graph);
  }

 private:
  template <class T>
  std::string value_info(const char* name, std::size_t cols) const {
    const std::string extents = field(1, field(1, size_.m)) + field(1, field(1, cols));
    return field(1, name) + field(2, field(1, field(1, onnx_type<T>) + field(2, extents)));
  }

  shape size_;
  std::string graph_;
  std::string node_;
  int constants_ = 0;
};

/// In bands of rows, since reading down whole columns would miss the cache at every weight.
std::vector<std::int8_t> transposed(matrix_view<const std::int8_t> w) {
  std::vector<std::int8_t> result(w.rows() * w.cols());
  for (std::size_t first = 0; first < w.rows(); first += 8) {
    for (std::size_t k = 0; k < w.cols(); ++k) {
      for (std::size_t n = first; n < std::min(first + 8, w.rows()); ++n) {
        result[k * w.rows() + n] = w(n, k);
      }
    }
  }
  return result;
}

/// QLinearMatMul has no bias, so onnxruntime's quantiser writes such a layer as its own QGemm.
std::string model_of(quantized_layer& layer, layer_output output) {
  const shape size = layer.size;
  const std::vector<std::int8_t> w = transposed(layer.w.view());
  one_node_model model(size);
  if (output == layer_output::sums) {
    model.add_constant(w.data(), {size.k, size.n});
    model.add_constant(&layer.x_zero_point);
    return model.finish<std::int32_t>("", "MatMulInteger");
  }
  model.add_constant(&layer.x_scale);
  model.add_constant(&layer.x_zero_point);
  model.add_constant(w.data(), {size.k, size.n});
  model.add_constant(layer.w_scales.data(), {size.n});
  model.add_constant(std::vector<std::int8_t>(size.n).data(), {size.n});
  model.add_constant(layer.bias.data(), {size.n});
  model.add_constant(&layer.y_scale);
  model.add_constant(&layer.y_zero_point);
  return model.finish<std::uint8_t>("com.microsoft", "QGemm");
}

Ort::SessionOptions on_threads(int threads) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads);
  return options;
}

class loaded_model {
 public:
  loaded_model(const std::string& model, int threads)
      : session_(environment_, model.data(), model.size(), on_threads(threads)) {}

  template <class T>
  void bind(matrix<std::uint8_t>& x, matrix<T>& y) {
    binding_.BindInput("x", tensor_of(x));
    binding_.BindOutput("y", tensor_of(y));
  }

  void run() { session_.Run(options_, binding_); }

 private:
  template <class T>
  static Ort::Value tensor_of(matrix<T>& values) {
    const std::array extents{static_cast<std::int64_t>(values.rows),
                             static_cast<std::int64_t>(values.cols)};
    return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU),
                                    values.values.data(), values.values.size(), extents.data(),
                                    extents.size());
  }

  Ort::Env environment_{ORT_LOGGING_LEVEL_ERROR};
  Ort::Session session_;
  Ort::IoBinding binding_{session_};
  Ort::RunOptions options_;
};

}  // namespace

std::function<void()> bind_onnxruntime(quantized_layer& layer, layer_output output, int threads) {
  const auto model = std::make_shared<loaded_model>(model_of(layer, output), threads);
  if (output == layer_output::sums) {
    model->bind(layer.x, layer.sums);
  } else {
    model->bind(layer.x, layer.bytes);
  }
  return [model] { model->run(); };
}

std::string onnxruntime_version() { return OrtGetApiBase()->GetVersionString(); }

}  // namespace egg::bench
