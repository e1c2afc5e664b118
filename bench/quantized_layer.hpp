// A fully connected layer as ONNX quantises it: uint8 activations with a zero point, int8 weights
// with a scale for each channel, and an int32 bias.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <vector>

#include "bench/network_shapes.hpp"
#include "bench/operands.hpp"

namespace egg::bench {

enum class layer_inputs : std::uint8_t {
  calibrated,  ///< bell curves that fill their ranges as those of a quantised model do
  uniform,     ///< over all of uint8 and int8
};

enum class layer_output : std::uint8_t {
  sums,   ///< Σ (x − x_zero_point) · w
  bytes,  ///< round((sum + bias) · (x_scale · w_scale / y_scale)) + y_zero_point, ties to even
};

/// The value of each of 2^16 equally likely draws. A table keeps 45 million weights quick to make.
template <class T>
using quantiles = std::vector<T>;

template <class T>
quantiles<T> clipped_normal(double mean, double deviation, int lowest, int highest) {
  quantiles<T> table;
  for (int value = lowest; value < highest; ++value) {
    const double share = std::erfc((mean - value - 0.5) / deviation / std::numbers::sqrt2) / 2;
    table.resize(static_cast<std::size_t>(std::lround(share * 65'536)), static_cast<T>(value));
  }
  table.resize(65'536, static_cast<T>(highest));
  return table;
}

template <class T>
quantiles<T> every_byte() {
  quantiles<T> table(65'536);
  for (std::size_t i = 0; i < table.size(); ++i) table[i] = static_cast<T>(i);
  return table;
}

template <class T>
void draw(matrix<T>& drawn, const quantiles<T>& table, std::uint64_t seed) {
  const std::uint64_t key = detail::mix(0, seed);
  std::uint64_t bits = 0;
  for (std::size_t i = 0; T& value : drawn.values) {
    bits = i++ % 4 == 0 ? detail::mix(key, i) : bits >> 16;
    value = table[bits & 0xffffU];
  }
}

struct quantized_layer {
  quantized_layer(const network_shape& network, layer_inputs inputs) : size(network.size) {
    // The root mean square of (x − x_zero_point) · w.
    double product = 74 * 74;
    if (inputs == layer_inputs::uniform) {
      draw(x, every_byte<std::uint8_t>(), 1);
      draw(w, every_byte<std::int8_t>(), 2);
    } else {
      // Calibration puts the extremes, about five deviations out, at the ends of the range.
      if (network.follows_relu) x_zero_point = 0;
      draw(x, clipped_normal<std::uint8_t>(x_zero_point, network.follows_relu ? 50 : 25, 0, 255),
           1);
      // A channel's scale puts its largest weight, about 3.6 deviations out, at ±127.
      draw(w, clipped_normal<std::int8_t>(0, 35, -127, 127), 2);
      for (std::size_t n = 0; n < size.n; ++n) {
        w.view()(n, detail::mix(3, n) % size.k) = n % 2 == 0 ? 127 : -127;
      }
      product = network.follows_relu ? 35 * 35 : 25 * 35;
    }
    const double sum_deviation = product * std::sqrt(static_cast<double>(size.k));
    for (std::size_t n = 0; n < size.n; ++n) {
      const auto fraction = [n](std::uint64_t seed) {
        return static_cast<double>(detail::mix(seed, n) % 1000) / 1000;
      };
      w_scales.push_back(static_cast<float>(0.001 + 0.002 * fraction(4)));
      bias.push_back(static_cast<std::int32_t>(sum_deviation * (fraction(5) - 0.5)));
    }
    // Outputs then have a deviation of about 32 steps, so that saturation hides few errors.
    y_scale = static_cast<float>(0.002 * sum_deviation / 32) * x_scale;
  }

  shape size;
  matrix<std::uint8_t> x{size.m, size.k};
  float x_scale = 0.02F;
  std::uint8_t x_zero_point = 121;
  matrix<std::int8_t> w{size.n, size.k};
  std::vector<float> w_scales;
  std::vector<std::int32_t> bias;
  float y_scale = 1;
  std::uint8_t y_zero_point = 117;
  matrix<std::int32_t> sums{size.m, size.n};
  matrix<std::uint8_t> bytes{size.m, size.n};
};

}  // namespace egg::bench
