// What a device keeps for one parameter.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "egg/core/operands.hpp"
#include "egg/estimators/estimators.hpp"

namespace egg::detail::inline EGG_TARGET {

struct tensor_info {
  std::string name;
  std::size_t rows = 0;
  std::size_t cols = 0;
  bool is_vector = false;
  update_rule rule = update_rule::threshold;
  bool is_averaged = false;
  gradient_source source = gradient_source::noise;
};

/// The arrays of a parameter. update.hpp, projection.hpp and row_update.hpp in reference/ give
/// their units.
enum class slot : std::uint8_t {
  weights,
  master_bits,
  momentum,
  variance,
  average,
  input_mean,
  row_state
};

inline constexpr std::array all_slots = {slot::weights,  slot::master_bits, slot::momentum,
                                         slot::variance, slot::average,     slot::input_mean,
                                         slot::row_state};

struct slot_traits {
  const char* prefix;  ///< of the parameter's name, where it is stored
  std::size_t element_size;
};

inline const slot_traits& traits_of(slot part) {
  static constexpr std::array<slot_traits, all_slots.size()> traits = {
      {{"", 1},
       {"optimizer.fraction.", 2},
       {"optimizer.momentum.", 4},
       {"optimizer.variance.", 4},
       {"optimizer.average.", 4},
       {"optimizer.input_mean.", 2},
       {"optimizer.row_state.", 8}}};
  return traits[static_cast<std::size_t>(part)];
}

inline bool has_slot(const tensor_info& info, slot part) {
  switch (part) {
    case slot::master_bits:
      return info.rule != update_rule::threshold;
    case slot::momentum:
      return info.rule == update_rule::momentum || info.rule == update_rule::adamw;
    case slot::variance:
      return info.rule == update_rule::adamw;
    case slot::average:
      return info.is_averaged;
    case slot::input_mean:
      return has_source(info.source, gradient_source::inputs);
    case slot::row_state:
      return info.source == gradient_source::row_credits && info.rule != update_rule::threshold;
    default:
      return true;
  }
}

inline std::vector<std::uint64_t> slot_shape(const tensor_info& info, slot part) {
  if (part == slot::row_state) return {info.rows, 2};
  if (info.is_vector || part == slot::input_mean) return {info.cols};
  return {info.rows, info.cols};
}

/// Zero where the parameter has no such array.
inline std::size_t slot_bytes(const tensor_info& info, slot part) {
  if (!has_slot(info, part)) return 0;
  return (part == slot::input_mean ? 1 : info.rows) * (part == slot::row_state ? 2 : info.cols) *
         traits_of(part).element_size;
}

/// The int64 sums that ranks add up for a parameter: the gradient of each weight, then the sums of
/// the sampled inputs, and their count. A gradient that comes from the noise alone is among them
/// only `with_noise`, since any rank can make it from the fitness. A table's credits travel as
/// records.
inline std::size_t pooled_size(const tensor_info& info, bool with_noise) {
  if (info.source == gradient_source::noise && !with_noise) return 0;
  if (info.source == gradient_source::row_credits) return 0;
  return info.rows * info.cols + (has_slot(info, slot::input_mean) ? info.cols + 1 : 0);
}

}  // namespace egg::detail::inline EGG_TARGET
