// The standard layers on floats, at the shapes of BERT-base and of a Llama's decoding.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "bench/kernel_rows.hpp"
#include "bench/matrix.hpp"

namespace egg::bench {
namespace {

matrix<float> random_reals(std::size_t rows, std::size_t cols, std::uint64_t seed) {
  matrix<float> made = random_matrix<float>(rows, cols, seed, 16);
  for (float& value : made.values) value /= 16;
  return made;
}

/// `other` is the keys and values, a gate's second operand, or a gain and a bias.
struct layer_problem {
  layer_problem(std::size_t rows, std::size_t cols, std::size_t other_rows, std::size_t other_cols)
      : x(random_reals(rows, cols, 1)),
        other(random_reals(other_rows, other_cols, 2)),
        y(rows, cols),
        bytes(rows, cols) {}

  std::span<const float> vector(std::size_t row) { return {other.view().row(row), other.cols}; }

  matrix<float> x;
  matrix<float> other;
  matrix<float> y;
  matrix<std::uint8_t> bytes;
  std::unique_ptr<bool[]> mask;
  detail::aligned_buffer<float> expected;
};

using layer_call = std::function<void(layer_problem&)>;

/// Every variant must give the reference's bits. `macs` of zero counts the outputs instead.
void add_cases(const settings& chosen, group& result,
               const std::function<std::shared_ptr<layer_problem>()>& make, const layer_call& run,
               double macs = 0) {
  const shared_lazily<layer_problem> shared([=] {
    const auto given = make();
    chosen_variant::current = &detail::find_kernels("reference");
    run(*given);
    given->expected = given->y.values;
    return given;
  });
  for (const detail::kernel_table* each : chosen.variants) {
    const auto prepare = [=] {
      const auto given = shared();
      const work pinned = chosen_variant::pinned(*each, [given, run] { run(*given); });
      std::ranges::fill(given->y.values, NAN);
      pinned();
      double wrong = 0;
      for (std::size_t i = 0; i < given->expected.size(); ++i)
        wrong += given->y.values[i] == given->expected[i] ? 0 : 1;
      const auto outputs = static_cast<double>(given->expected.size());
      return ready_case{pinned,
                        {{macs == 0 ? "items" : "macs", macs == 0 ? outputs : macs},
                         {"outputs", outputs},
                         {"wrong", wrong}}};
    };
    result.cases.push_back({each->name, prepare});
  }
}

group row_group(const settings& chosen, const char* name, const layer_call& run) {
  static constexpr std::size_t rows = 128;
  static constexpr std::size_t cols = 768;
  group result{name, std::to_string(rows) + "x" + std::to_string(cols), typical.name};
  add_cases(
      chosen, result, [] { return std::make_shared<layer_problem>(rows, cols, rows, cols); }, run);
  return result;
}

struct attention_case {
  const char* name;
  std::size_t queries;
  std::size_t keys;
  std::size_t heads;
  std::size_t kv_heads;
  std::size_t size;
  bool is_causal;  ///< or else a random mask hides a fifth of the keys
};

group attention_group(const settings& chosen, const attention_case& n, int threads) {
  const std::string label = std::to_string(n.queries) + "x" + std::to_string(n.keys) + "x" +
                            std::to_string(n.heads) + "x" + std::to_string(n.size);
  group result{n.name, label, typical.name, threads};
  const std::size_t width = n.kv_heads * n.size;
  const auto make = [=] {
    auto given = std::make_shared<layer_problem>(n.queries, n.heads * n.size, n.keys, 2 * width);
    given->mask = std::make_unique<bool[]>(n.queries * n.keys);
    for (std::size_t i = 0; i < n.queries * n.keys; ++i)
      given->mask[i] = detail::mix(3, i) % 5 != 0;
    return given;
  };
  const auto run = [=](layer_problem& in) {
    dot_product_options options{.causal = n.is_causal, .threads = threads};
    if (!n.is_causal) options.mask = {in.mask.get(), 1, 1, n.queries, n.keys};
    scaled_dot_product_attention<chosen_variant>(
        split_heads(in.x.view(), n.heads),
        split_heads(in.other.view().block(0, 0, n.keys, width), n.kv_heads),
        split_heads(in.other.view().block(0, width, n.keys, width), n.kv_heads),
        split_heads(in.y.view(), n.heads), options);
  };
  const std::size_t pairs =
      n.queries * n.keys - (n.is_causal ? n.queries * (n.queries - 1) / 2 : 0);
  add_cases(chosen, result, make, run, static_cast<double>(2 * pairs * n.heads * n.size));
  return result;
}

}  // namespace

void add_layer_groups(const settings& chosen, std::vector<group>& groups) {
  const auto add = [&](const char* name, const layer_call& run) {
    groups.push_back(row_group(chosen, name, run));
  };
  add("layer-norm-float", [](layer_problem& in) {
    layer_norm<chosen_variant>(in.x.view(), in.vector(0), in.vector(1), in.y.view());
  });
  add("rms-norm-float",
      [](layer_problem& in) { rms_norm<chosen_variant>(in.x.view(), in.vector(0), in.y.view()); });
  add("softmax-float",
      [](layer_problem& in) { softmax<chosen_variant>(in.x.view(), in.y.view()); });
  add("gelu-float", [](layer_problem& in) { gelu<chosen_variant>(in.x.view(), in.y.view()); });
  add("swiglu-float",
      [](layer_problem& in) { swiglu<chosen_variant>(in.x.view(), in.other.view(), in.y.view()); });
  add("quantize-and-back", [](layer_problem& in) {
    dequantize<chosen_variant>(dynamic_quantize<chosen_variant>(in.x.view(), in.bytes.view()),
                               in.y.view());
  });
  for (const int threads : chosen.threads) {
    groups.push_back(
        attention_group(chosen, {"attention-float", 128, 128, 12, 12, 64, false}, threads));
    if (chosen.quick) continue;
    for (const attention_case& each :
         {attention_case{"attention-float", 512, 512, 12, 12, 64, false},
          attention_case{"attention-float-causal", 512, 512, 12, 12, 64, true},
          attention_case{"attention-float-decode", 1, 4096, 32, 8, 128, true}}) {
      groups.push_back(attention_group(chosen, each, threads));
    }
  }
}

}  // namespace egg::bench
