// The standard quantised product at the shapes of real networks, beside the peers' fused layers.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "bench/kernel_rows.hpp"
#include "bench/matrix.hpp"
#include "bench/network_shapes.hpp"
#include "bench/peers/peers.hpp"
#include "bench/quantized_layer.hpp"

namespace egg::bench {
namespace {

/// The first, the last, and the rest at random, so that they fall anywhere in a tile.
std::set<std::size_t> some_indices(std::size_t extent, std::size_t count) {
  std::set<std::size_t> indices = {0, extent - 1};
  for (std::uint64_t i = 0; indices.size() < std::min(count, extent); ++i) {
    indices.insert(detail::mix(extent, i) % extent);
  }
  return indices;
}

/// A layer, and its exact outputs by plain loops. All of them would take longer than the timing, so
/// these are a few whole rows and whole columns.
class sampled_layer {
 public:
  sampled_layer(const network_shape& network, layer_inputs inputs) : layer(network, inputs) {
    const std::set<std::size_t> rows = some_indices(layer.size.m, 4);
    const std::set<std::size_t> cols = some_indices(layer.size.n, 16);
    for (std::size_t m = 0; m < layer.size.m; ++m) {
      if (rows.contains(m)) {
        for (std::size_t n = 0; n < layer.size.n; ++n) add_sample(m, n);
      } else {
        for (const std::size_t n : cols) add_sample(m, n);
      }
    }
  }

  /// The cases share their outputs, so each sample is made wrong before the work runs.
  ready_case checked(layer_output output, const work& run) {
    for (const sample& each : samples_) {
      layer.sums.values[each.index] = ~each.sum;
      layer.bytes.values[each.index] = static_cast<std::uint8_t>(~each.byte);
    }
    run();
    const auto wrong = std::ranges::count_if(samples_, [&](const sample& each) {
      return output == layer_output::sums ? layer.sums.values[each.index] != each.sum
                                          : layer.bytes.values[each.index] != each.byte;
    });
    return {run,
            {{"macs", static_cast<double>(layer.size.m * layer.size.n * layer.size.k)},
             {"outputs", static_cast<double>(samples_.size())},
             {"wrong", static_cast<double>(wrong)}}};
  }

  quantized_layer layer;

 private:
  struct sample {
    std::size_t index;
    std::int32_t sum;
    std::uint8_t byte;
  };

  void add_sample(std::size_t m, std::size_t n) {
    const std::uint8_t* x = layer.x.view().row(m);
    const std::int8_t* w = layer.w.view().row(n);
    std::int32_t sum = 0;
    for (std::size_t k = 0; k < layer.size.k; ++k) sum += (x[k] - layer.x_zero_point) * w[k];
    const float scale = layer.x_scale * layer.w_scales[n] / layer.y_scale;
    const long steps = std::lrint(static_cast<float>(sum + layer.bias[n]) * scale);
    samples_.push_back(
        {m * layer.size.n + n, sum,
         static_cast<std::uint8_t>(std::clamp(steps + layer.y_zero_point, 0L, 255L))});
  }

  std::vector<sample> samples_;
};

work bind_layer(const detail::kernel_table& kernels, quantized_layer& in, layer_output output,
                int threads) {
  using packed = packed_weights<dynamic, dynamic, chosen_variant>;
  chosen_variant::current = &kernels;
  const auto w = std::make_shared<packed>(in.w.view(), weight_options{.scale = in.w_scales});
  const quantized x{in.x.view(), in.x_scale, in.x_zero_point};
  if (output == layer_output::sums) {
    return chosen_variant::pinned(
        kernels, [=, y = in.sums.view()] { gemm(x, *w, y, {.threads = threads}); });
  }
  const quantized y{in.bytes.view(), in.y_scale, in.y_zero_point};
  return chosen_variant::pinned(
      kernels, [=, &in] { gemm(x, *w, y, {.bias = in.bias, .threads = threads}); });
}

/// Only the widest back end is timed, since the peers use the same instructions as it does.
void add_groups_at(const settings& chosen, const network_shape& network, layer_inputs inputs,
                   int threads, std::vector<group>& groups) {
  const shared_lazily<sampled_layer> shared(
      [=] { return std::make_shared<sampled_layer>(network, inputs); });
  for (const layer_output output : {layer_output::sums, layer_output::bytes}) {
    group& added = groups.emplace_back(
        group{.kernel = output == layer_output::sums ? "network-int32" : "network-uint8",
              .shape = network.label(),
              .inputs = inputs == layer_inputs::calibrated ? "calibrated" : full_range.name,
              .threads = threads,
              .family = network.label(),
              .most_rounds = 9});
    const auto checked = [=](auto bind) {
      return [=] {
        const std::shared_ptr<sampled_layer> given = shared();
        return given->checked(output,
                              [given, run = bind(given->layer, output, threads)] { run(); });
      };
    };
    const detail::kernel_table* widest = chosen.variants.front();
    added.cases.push_back({widest->name, checked(std::bind_front(bind_layer, std::cref(*widest)))});
    for (const layer_peer& each : layer_peers(output)) {
      added.cases.push_back({.implementation = each.name,
                             .prepare = checked(each.bind),
                             .is_peer = true,
                             .has_own_threads = each.has_own_threads && threads > 1});
    }
  }
}

}  // namespace

void add_network_groups(const settings& chosen, std::vector<group>& groups) {
  for (const int threads : chosen.threads) {
    for (const network_shape& network : network_shapes) {
      if (chosen.quick && network.size.n * network.size.k > 1U << 22) continue;
      add_groups_at(chosen, network, layer_inputs::calibrated, threads, groups);
      if (threads == 1 && !chosen.quick) {
        add_groups_at(chosen, network, layer_inputs::uniform, threads, groups);
      }
    }
  }
}

}  // namespace egg::bench
