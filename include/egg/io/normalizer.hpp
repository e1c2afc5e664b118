// A tokeniser's normaliser, which rewrites a text before it is cut into words.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "egg/io/nfc.hpp"

namespace egg::detail::inline EGG_TARGET {

/// SentencePiece writes a space as U+2581.
inline constexpr std::string_view space_mark = "\xe2\x96\x81";

inline std::string with_all_replaced(std::string_view text, std::string_view from,
                                     std::string_view to) {
  std::string made;
  made.reserve(text.size());
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    made.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  made.append(text);
  return made;
}

enum class normalizer_step : std::uint8_t { nfc, prepend_mark, mark_spaces };

class normalizer {
 public:
  normalizer() = default;
  normalizer(std::vector<normalizer_step> steps, const nfc_function& to_nfc)
      : steps_(std::move(steps)) {
    for (const normalizer_step step : steps_) {
      if (step == normalizer_step::nfc) nfc_.emplace(to_nfc);
    }
  }

  /// Returns `text` itself, or a view of `storage`.
  [[nodiscard]] std::string_view apply(std::string_view text, std::string& storage) const {
    for (const normalizer_step step : steps_) {
      if (step == normalizer_step::prepend_mark) {
        storage = std::string(space_mark).append(text);
      } else if (step == normalizer_step::mark_spaces) {
        storage = with_all_replaced(text, " ", space_mark);
      } else if (nfc_) {
        storage = nfc_->apply(text);
      }
      text = storage;
    }
    return text;
  }

 private:
  std::vector<normalizer_step> steps_;
  std::optional<nfc_normalizer> nfc_;
};

}  // namespace egg::detail::inline EGG_TARGET
