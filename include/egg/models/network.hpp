// What the trainer, evaluation and sampling need of a language model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "egg/models/layers.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Is shown what a layer has computed.
using layer_watcher = std::function<void(std::size_t layer, const char* part, activations values,
                                         std::size_t features)>;

/// The positions that pass through a layer together, so that its weights, keys and values are
/// fetched once for all of them. Under 384 KiB, all of a model's weights stay near anyway.
inline std::size_t run_length(const model_options& options) {
  return options.layers * options.width * options.width < 32'768 ? 1 : 16;
}

/// A block's members as they read a text: their activations, and what they remember of it.
class reader {
 public:
  virtual ~reader() = default;

  /// Reads the first position, or as many as suit the model and the block, and returns the head's
  /// input for each. `watch` may be empty.
  virtual activations read(token_rows tokens, const layer_watcher& watch) = 0;
  virtual void forget() = 0;
  /// What a member carries from one training step to the next: one for each layer, or none, and
  /// then it starts each step afresh.
  [[nodiscard]] virtual std::span<const activations> states() const = 0;
};

class network {
 public:
  virtual ~network() = default;

  /// The network and the block must outlive it.
  [[nodiscard]] virtual std::unique_ptr<reader> make_reader(block& members) const = 0;
  [[nodiscard]] virtual const output_head& head() const = 0;
  /// What a member remembers of the text.
  [[nodiscard]] virtual std::size_t memory_bytes() const = 0;
  /// As in `block_request`.
  [[nodiscard]] virtual std::size_t fused_width() const { return 0; }
};

}  // namespace egg::detail::inline EGG_TARGET
