// Runs an MLP that onnxruntime has quantised, and gives onnxruntime's outputs bit for bit.
//
//   python examples/export_mlp.py quantized.onnx model.bin
//   egg-example-quantized_mlp model.bin inputs.bin outputs.bin
//
// Inputs and outputs are rows of float32, as NumPy's `tofile` writes them.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <egg/nn.hpp>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <utility>
#include <vector>

namespace {

template <class T>
std::vector<T> read(std::istream& file, std::size_t count) {
  std::vector<T> values(count);
  file.read(reinterpret_cast<char*>(values.data()),
            static_cast<std::streamsize>(count * sizeof(T)));
  if (!file) throw egg::error("a file is missing, or ends too soon");
  return values;
}

/// uint8 activations, and what they stand for.
struct activations {
  explicit activations(std::istream& file)
      : width(read<std::uint32_t>(file, 1)[0]),
        scale(read<float>(file, 1)[0]),
        zero_point(read<std::int32_t>(file, 1)[0]) {}

  egg::quantized<std::uint8_t> rows(std::size_t count) {
    values.resize(count * width);
    return {egg::matrix_view(values.data(), count, width), scale, zero_point};
  }

  std::size_t width;
  float scale;
  std::int32_t zero_point;
  std::vector<std::uint8_t> values;
};

struct layer {
  egg::packed_weights<> weights;
  std::vector<std::int32_t> bias;
};

class mlp {
 public:
  explicit mlp(std::istream& file) {
    const std::uint32_t count = read<std::uint32_t>(file, 1)[0];
    between_.emplace_back(file);
    while (layers_.size() < count) {
      const std::size_t k = between_.back().width;
      const std::size_t n = between_.emplace_back(file).width;
      const auto scales = read<float>(file, n);
      const auto zero_points = read<std::int32_t>(file, n);
      auto bias = read<std::int32_t>(file, n);
      const auto w = read<std::int8_t>(file, k * n);
      layers_.push_back(
          {{egg::matrix_view(w.data(), k, n), {scales, zero_points, egg::weight_layout::k_by_n}},
           std::move(bias)});
    }
  }

  [[nodiscard]] std::size_t inputs() const { return between_.front().width; }
  [[nodiscard]] std::size_t outputs() const { return between_.back().width; }

  /// A ReLU needs no step of its own: its output's zero point is 0, the least uint8.
  void run(egg::matrix_view<const float> x, egg::matrix_view<float> y) {
    const std::size_t rows = x.rows();
    egg::quantize(x, between_.front().rows(rows));
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      egg::gemm(between_[i].rows(rows), layers_[i].weights, between_[i + 1].rows(rows),
                {.bias = layers_[i].bias});
    }
    egg::dequantize(between_.back().rows(rows), y);
  }

 private:
  std::vector<activations> between_;
  std::vector<layer> layers_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cout << "Skipped: give MODEL INPUTS OUTPUTS, where export_mlp.py wrote MODEL\n";
    return argc == 1 ? 0 : 2;
  }
  std::ifstream model_file(argv[1], std::ios::binary);
  mlp model(model_file);
  std::ifstream input_file(argv[2], std::ios::binary);
  const auto x = read<float>(input_file, std::filesystem::file_size(argv[2]) / sizeof(float));
  if (model.inputs() == 0 || x.size() % model.inputs() != 0)
    throw egg::error("the inputs are not whole rows");
  const std::size_t rows = x.size() / model.inputs();
  std::vector<float> y(rows * model.outputs());

  std::chrono::duration<double, std::micro> best = std::chrono::hours(1);
  for (int round = 0; round < 200; ++round) {
    const auto start = std::chrono::steady_clock::now();
    model.run({x.data(), rows, model.inputs()}, {y.data(), rows, model.outputs()});
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  std::cout << best.count() << " microseconds for " << rows << " rows\n";

  std::ofstream output_file(argv[3], std::ios::binary);
  output_file.write(reinterpret_cast<const char*>(y.data()),
                    static_cast<std::streamsize>(y.size() * sizeof(float)));
  if (!output_file.flush()) throw egg::error("the outputs could not be written");
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
