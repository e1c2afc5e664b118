// `--stats`, and the warnings about layers that have stopped carrying information.
#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "egg/es/statistics.hpp"
#include "egg/train/language_model.hpp"

namespace egg::cli {

using weight_copies = std::vector<std::vector<std::int8_t>>;

inline weight_copies copy_weights(const optimizer& owner) {
  weight_copies copies;
  for (std::size_t i = 0; i < owner.parameters().size(); ++i) {
    const matrix_view<const std::int8_t> weights = owner.weights({i});
    copies.emplace_back(weights.data(), weights.data() + weights.rows() * weights.cols());
  }
  return copies;
}

class layer_report {
 public:
  /// `before` is the weights one step ago, or empty.
  layer_report(const language_model& model, const corpus& text, const weight_copies& before)
      : activities_(model.activities(text)), text_varies_(varies(text)) {
    const weight_copies now = copy_weights(model.optimizer());
    for (std::size_t i = 0; i < now.size(); ++i) {
      const parameter& spec = model.optimizer().parameters()[i];
      tensors_.push_back({spec.name, statistics_of(now[i]), spec.kind == parameter_kind::vector});
      if (!before.empty()) tensors_.back().moved = share_moved(before[i], now[i]);
    }
  }

  [[nodiscard]] std::string table() const {
    const auto heading = [](const char* first, const char* last) {
      return fmt::format("  {:<32}{:>8}{:>11}{:>9}{:>12}{:>11}", first, "mean", "deviation",
                         "entropy", "saturation", last);
    };
    const auto row = [](const std::string& name, const value_statistics& values,
                        const std::string& last) {
      return fmt::format("\n  {:<32}{:>8.2f}{:>11.2f}{:>9.2f}{:>11.1f}%{:>11}", name, values.mean,
                         values.deviation, values.entropy, 100 * values.saturation, last);
    };
    std::string text = heading("weights", "moved");
    for (const tensor& each : tensors_) {
      text +=
          row(each.name, each.values, each.moved ? fmt::format("{:.1f}%", 100 * *each.moved) : "-");
    }
    text += "\n" + heading("activations", "variation");
    for (const experimental::activity& each : activities_) {
      text += row(each.name, each.values, fmt::format("{:.2f}", each.variation));
    }
    return text;
  }

  [[nodiscard]] nlohmann::json json() const {
    const auto object = [](const value_statistics& values) {
      return nlohmann::json{{"mean", values.mean},
                            {"deviation", values.deviation},
                            {"entropy", values.entropy},
                            {"saturation", values.saturation}};
    };
    nlohmann::json result;
    for (const tensor& each : tensors_) {
      nlohmann::json& entry = result["weights"][each.name] = object(each.values);
      if (each.moved) entry["moved"] = *each.moved;
    }
    for (const experimental::activity& each : activities_) {
      nlohmann::json& entry = result["activations"][each.name] = object(each.values);
      entry["variation"] = each.variation;
    }
    return result;
  }

  /// By the name of the layer. A bias may rest at its limit, so vectors are left out.
  [[nodiscard]] std::map<std::string, std::string> warnings() const {
    std::map<std::string, std::string> found;
    const auto check_saturation = [&](const std::string& name, double share, double limit) {
      if (share <= limit) return;
      found[name] = fmt::format(
          "{} saturates, with {:.0f}% of its values at the limit: lower --lr, or raise "
          "--weight-decay or --population",
          name, 100 * share);
    };
    for (const tensor& each : tensors_) {
      if (!each.is_vector)
        check_saturation(each.name, each.values.saturation, most_saturated_weights);
    }
    for (const experimental::activity& each : activities_) {
      if (text_varies_ && each.variation < least_variation) {
        found[each.name] = each.name +
                           " has collapsed, and no longer depends on the text: lower --lr or "
                           "--weight-decay";
      }
      check_saturation(each.name, each.values.saturation, most_saturated_activations);
    }
    return found;
  }

 private:
  static constexpr double most_saturated_weights = 0.1;
  static constexpr double most_saturated_activations = 0.5;
  /// Rounding alone gives 0.29.
  static constexpr double least_variation = 0.5;

  /// On a run of one token, such as a file's padding, even a sound layer is still.
  static bool varies(const corpus& text) {
    std::vector<std::uint32_t> inputs(detail::activity_tokens);
    std::vector<std::uint32_t> targets(inputs.size());
    text.read(0, inputs, targets);
    std::size_t changes = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) changes += inputs[i] == targets[i] ? 0U : 1U;
    return 4 * changes > inputs.size();
  }

  struct tensor {
    std::string name;
    value_statistics values;
    bool is_vector;
    std::optional<double> moved{};
  };

  std::vector<tensor> tensors_;
  std::vector<experimental::activity> activities_;
  bool text_varies_;
};

}  // namespace egg::cli
