// What a model's layers do as it reads a text.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "egg/es/statistics.hpp"
#include "egg/io/corpus.hpp"
#include "egg/train/model_runner.hpp"

namespace egg {
namespace experimental {

struct activity {
  std::string name;
  value_statistics values;  ///< over all features and tokens
  double variation = 0;  ///< a feature's deviation from token to token; near 0 it carries nothing
};

}  // namespace experimental

namespace detail::inline EGG_TARGET {

using experimental::activity;

inline constexpr std::size_t activity_tokens = 256;

/// The root of the mean variance of the columns.
inline double variation_of(matrix_view<const std::int8_t> rows) {
  double variance = 0;
  std::vector<std::int8_t> column(rows.rows());
  for (std::size_t k = 0; k < rows.cols(); ++k) {
    for (std::size_t t = 0; t < rows.rows(); ++t) column[t] = rows(t, k);
    variance += std::pow(statistics_of(column).deviation, 2);
  }
  return std::sqrt(variance / static_cast<double>(rows.cols()));
}

/// One unperturbed reader takes the text's first tokens, and wraps if there are few.
inline std::vector<activity> measure_activity(model_runner& reader, const corpus& text) {
  require(text.size() > 0, "activity: the text is empty");
  std::vector<std::uint32_t> inputs(activity_tokens);
  std::vector<std::uint32_t> targets(activity_tokens);
  text.read(0, inputs, targets);
  std::vector<activity> found;
  std::vector<std::vector<std::int8_t>> seen;
  for (std::size_t t = 0; t < activity_tokens; ++t) {
    std::size_t next = 0;
    reader.read_same({&inputs[t], 1}, [&](const std::string& label, activations values,
                                          std::size_t position) {
      const std::size_t features = values.features;
      if (t == 0) {
        found.push_back({label, {}});
        seen.emplace_back(activity_tokens * features);
      }
      reader.members().read(values, position, byte_rows(&seen[next++][t * features], 1, features));
    });
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    found[i].values = statistics_of(seen[i]);
    found[i].variation =
        variation_of({seen[i].data(), activity_tokens, seen[i].size() / activity_tokens});
  }
  return found;
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
