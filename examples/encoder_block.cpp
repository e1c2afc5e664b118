// torch.nn.TransformerEncoderLayer, from egg's standard layers and int8 products.
//
//   encoder_block           runs a block of random weights
//   encoder_block IN OUT    reads raw float32 from IN, and writes the block's result to OUT
//
// IN holds the seven `settings`, then the layer's state_dict in its own order, then the input.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <egg/gemm.hpp>
#include <egg/ops/dot_product_attention.hpp>
#include <egg/ops/float_activation.hpp>
#include <egg/ops/float_norm.hpp>
#include <egg/ops/quantize.hpp>
#include <exception>
#include <fstream>
#include <functional>
#include <iostream>
#include <memory>
#include <random>
#include <span>
#include <vector>

namespace {

using floats = std::vector<float>;
using rows = egg::matrix_view<float>;
/// Gives the next `count` floats.
using source = std::function<floats(std::size_t count)>;

struct settings {
  std::size_t tokens = 48;
  std::size_t width = 128;
  std::size_t heads = 4;
  std::size_t hidden = 512;
  std::size_t padding = 8;  ///< the last tokens, to which nothing attends
  bool norm_first = false;
  bool is_gpt2 = false;  ///< causal, and with GELU's tanh form
};

/// Every 32 values have a scale of their own, which suits states with outliers.
struct linear {
  linear(const source& next, std::size_t outputs, std::size_t inputs)
      : weights({next(outputs * inputs).data(), outputs, inputs}), bias(next(outputs)) {}

  void operator()(rows x, rows y, bool accumulate = false) const {
    egg::gemm(egg::scaled_rows(x), weights, y, {.bias = bias, .accumulate = accumulate});
  }

  egg::scaled_weights<> weights;
  floats bias;
};

/// A matrix in int8, with a scale and a zero point for each row.
class int8_term {
 public:
  /// Takes from x all that int8 can hold, and leaves the rest there.
  explicit int8_term(rows x)
      : bytes_(x.rows() * x.cols()),
        scales_(x.rows()),
        zeros_(x.rows()),
        held_(egg::dynamic_quantize(x, egg::matrix_view(bytes_.data(), x.rows(), x.cols()), scales_,
                                    zeros_)) {
    floats taken(bytes_.size());
    egg::dequantize(held_, {taken.data(), x.rows(), x.cols()});
    for (std::size_t i = 0; i < taken.size(); ++i) x(i / x.cols(), i % x.cols()) -= taken[i];
  }
  int8_term(const int8_term&) = delete;
  int8_term& operator=(const int8_term&) = delete;

  [[nodiscard]] const egg::quantized<std::int8_t>& held() const { return held_; }
  [[nodiscard]] egg::packed_weights<> packed() const {
    return {held_.values, {.scale = held_.scale, .zero_point = held_.zero_point}};
  }

 private:
  std::vector<std::int8_t> bytes_;
  floats scales_;
  std::vector<std::int8_t> zeros_;
  egg::quantized<std::int8_t> held_;
};

/// About 16 bits from three int8 products: (x₁ + x₂)(w₁ + w₂)ᵀ without its smallest part.
struct precise_linear {
  precise_linear(const source& next, std::size_t outputs, std::size_t inputs) {
    floats w = next(outputs * inputs);
    for (int i = 0; i < 2; ++i) weights.push_back(int8_term({w.data(), outputs, inputs}).packed());
    bias = next(outputs);
  }

  /// x is contiguous.
  void operator()(rows x, rows y) const {
    floats rest(x.data(), x.row(x.rows()));
    const int8_term first({rest.data(), x.rows(), x.cols()});
    const int8_term second({rest.data(), x.rows(), x.cols()});
    egg::gemm(first.held(), weights[0], y, {.bias = bias});
    egg::gemm(first.held(), weights[1], y, {.accumulate = true});
    egg::gemm(second.held(), weights[0], y, {.accumulate = true});
  }

  std::vector<egg::packed_weights<>> weights;
  floats bias;
};

using projection = std::function<void(rows x, rows y)>;

/// Without a norm before it, the projection may meet states so large that the softmax is nearly a
/// choice of one key, which 8 bits would often get wrong.
projection qkv_projection(const settings& is, const source& next) {
  if (is.norm_first) return linear(next, 3 * is.width, is.width);
  return precise_linear(next, 3 * is.width, is.width);
}

struct norm {
  norm(const source& next, std::size_t width) : gain(next(width)), bias(next(width)) {}

  void operator()(rows x, rows y) const { egg::layer_norm(x, gain, bias, y); }

  floats gain;
  floats bias;
};

class encoder_block {
 public:
  encoder_block(const settings& chosen, const source& next)
      : is_(chosen),
        in_proj_(qkv_projection(is_, next)),
        out_proj_(next, is_.width, is_.width),
        linear1_(next, is_.hidden, is_.width),
        linear2_(next, is_.width, is_.hidden),
        norm1_(next, is_.width),
        norm2_(next, is_.width) {}

  /// In place. `attended` has a flag for each token.
  void operator()(rows x, const bool* attended) const {
    const std::size_t tokens = x.rows();
    const std::size_t width = is_.width;
    floats memory(tokens * (4 * width + is_.hidden));
    const rows normed(memory.data(), tokens, width);
    const rows qkv(memory.data() + tokens * width, tokens, 3 * width);
    const rows hidden(memory.data() + tokens * 4 * width, tokens, is_.hidden);
    const auto heads = [&](std::size_t part) {
      return egg::split_heads(qkv.block(0, part * width, tokens, width), is_.heads);
    };
    const rows input = is_.norm_first ? normed : x;

    if (is_.norm_first) norm1_(x, normed);
    in_proj_(input, qkv);
    // The result replaces the queries. One row of the mask serves every head and query.
    egg::scaled_dot_product_attention(heads(0), heads(1), heads(2), heads(0),
                                      {.mask = {attended, 1, 1, 1, tokens}, .causal = is_.is_gpt2});
    out_proj_(qkv.block(0, 0, tokens, width), x, true);
    if (!is_.norm_first) norm1_(x, x);

    if (is_.norm_first) norm2_(x, normed);
    linear1_(input, hidden);
    egg::gelu(hidden, hidden, is_.is_gpt2 ? egg::gelu_form::tanh : egg::gelu_form::erf);
    linear2_(hidden, x, true);
    if (!is_.norm_first) norm2_(x, x);
  }

 private:
  settings is_;
  projection in_proj_;
  linear out_proj_;
  linear linear1_;
  linear linear2_;
  norm norm1_;
  norm norm2_;
};

floats run(const settings& is, const encoder_block& block, floats x) {
  const auto attended = std::make_unique<bool[]>(is.tokens);
  std::fill_n(attended.get(), is.tokens - std::min(is.padding, is.tokens), true);
  block({x.data(), is.tokens, is.width}, attended.get());
  return x;
}

void run_on_files(const char* from, const char* to) {
  std::ifstream in;
  std::ofstream out;
  in.exceptions(std::ios::failbit);
  out.exceptions(std::ios::failbit | std::ios::badbit);
  in.open(from, std::ios::binary);
  const source next = [&](std::size_t count) {
    floats values(count);
    in.read(reinterpret_cast<char*>(values.data()),
            static_cast<std::streamsize>(count * sizeof(float)));
    return values;
  };
  const auto number = [&] { return static_cast<std::size_t>(next(1)[0]); };
  const settings is{number(), number(), number(), number(), number(), number() != 0, number() != 0};
  const encoder_block block(is, next);
  const floats y = run(is, block, next(is.tokens * is.width));
  out.open(to, std::ios::binary);
  out.write(reinterpret_cast<const char*>(y.data()),
            static_cast<std::streamsize>(y.size() * sizeof(float)));
  out.close();
}

}  // namespace

int main(int count, char** arguments) try {
  if (count == 3) {
    run_on_files(arguments[1], arguments[2]);
    return 0;
  }
  std::minstd_rand random(std::random_device{}());
  const source next = [&](std::size_t size) {
    floats values(size);
    for (float& value : values) value = std::uniform_real_distribution(-0.2F, 0.2F)(random);
    return values;
  };
  const settings is;
  const encoder_block block(is, next);
  floats x = next(is.tokens * is.width);
  const floats y = run(is, block, x);

  const std::size_t real = (is.tokens - is.padding) * is.width;
  std::ranges::fill(std::span(x).subspan(real), 1000.0F);
  const bool is_same = std::ranges::equal(std::span(y).first(real),
                                          std::span<const float>(run(is, block, x)).first(real));
  std::cout << "the first output is " << y[0] << ", and the padding changes "
            << (is_same ? "no bit" : "some") << " of the other tokens' outputs\n";
  return is_same ? 0 : 1;
} catch (const std::exception& cause) {
  std::cerr << cause.what() << '\n';
  return 1;
}
