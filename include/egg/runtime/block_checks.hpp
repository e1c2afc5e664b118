// What every back end's block requires of its caller, so that all refuse alike.
#pragma once

#include <cstddef>
#include <span>

#include "egg/core/attention_task.hpp"
#include "egg/core/error.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail::inline EGG_TARGET {

inline void require_block_width(std::size_t features) {
  require(features % feature_unit == 0, "a block's widths must be multiples of 16");
}

inline void require_cache_window(std::size_t window) {
  require(window <= max_window, "a cache may have 4096 positions at most");
}

inline void require_noise_for_all(std::span<const noise_spec> noise, std::size_t parameters) {
  require(noise.empty() || noise.size() == parameters, "make a new block after adding a parameter");
}

inline void require_matrix_rows(std::size_t first, std::size_t count, std::size_t rows) {
  require(first % 32 == 0 && first + count <= rows, "product: the matrix has no such rows");
}

inline void require_cached_positions(std::size_t first, std::size_t count, std::size_t window) {
  require(first + count <= window, "attend: the position is past the cache's end");
}

}  // namespace egg::detail::inline EGG_TARGET
