#pragma once

#include <cstddef>
#include <string>

#include "egg/core/mix.hpp"
#include "egg/io/corpus.hpp"

namespace egg::bench {

/// The text that steps are timed on unless one is given: a mebibyte of 64 letters at random.
inline corpus letters() {
  std::string text(1 << 20, ' ');
  for (std::size_t i = 0; i < text.size(); ++i)
    text[i] = static_cast<char>(' ' + detail::mix(0, i) % 64);
  return corpus::from_bytes(text);
}

}  // namespace egg::bench
