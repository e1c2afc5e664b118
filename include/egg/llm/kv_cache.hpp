// The keys and values of sequences, in pages that their copies share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "egg/io/large_buffer.hpp"
#include "egg/ops/cached_attention.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Pages of one layer each, with a count of their holders. It is for one thread.
class page_pool {
 public:
  /// `other_bytes` is what the model takes besides.
  page_pool(std::size_t page_bytes, std::size_t other_bytes)
      : stride_(page_bytes + cache_line), taken_(other_bytes) {}

  [[nodiscard]] std::size_t page_bytes() const { return stride_; }

  /// With one holder.
  std::byte* take() {
    if (free_.empty()) grow();
    std::byte* const page = free_.back();
    free_.pop_back();
    holders(page) = 1;
    return page;
  }

  void release(std::byte* page) {
    if (--holders(page) == 0) free_.push_back(page);
  }

  static std::size_t& holders(std::byte* page) {
    return *reinterpret_cast<std::size_t*>(page - cache_line);
  }

 private:
  void grow() {
    const std::size_t count = ceil_div(std::size_t{8} << 20, stride_);
    if (taken_ + count * stride_ > limit_) {
      throw error("the weights and the KV cache need more than the " + format_bytes(limit_) +
                  " that this process may use: give shorter texts, or choose a smaller model");
    }
    // So that `release`, which destructors call, never allocates.
    free_.reserve((chunks_.size() + 1) * count);
    std::byte* const chunk = chunks_.emplace_back(count * stride_).data();
    taken_ += count * stride_;
    for (std::size_t i = count; i-- > 0;) free_.push_back(chunk + i * stride_ + cache_line);
  }

  std::size_t stride_;
  std::size_t taken_;
  std::uint64_t limit_ = usable_memory();
  std::vector<large_buffer> chunks_;
  std::vector<std::byte*> free_;
};

/// A copy shares the pages so far, and goes on in pages of its own. Layers grow apart, so that
/// sequences which differ only in the upper layers can each keep only those.
class sequence_cache {
 public:
  sequence_cache(std::shared_ptr<page_pool> pool, std::size_t layers)
      : pool_(std::move(pool)), layers_(layers) {}

  sequence_cache(const sequence_cache& other) : pool_(other.pool_), layers_(other.layers_) {
    for (const std::vector<kv_extent>& layer : layers_) {
      for (const kv_extent& extent : layer) ++page_pool::holders(extent.page);
    }
  }
  sequence_cache(sequence_cache&&) noexcept = default;
  sequence_cache& operator=(sequence_cache other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(layers_, other.layers_);
    return *this;
  }
  ~sequence_cache() { truncate(0); }

  [[nodiscard]] const std::vector<kv_extent>& extents(std::size_t layer) const {
    return layers_[layer];
  }

  [[nodiscard]] std::size_t size(std::size_t layer) const {
    std::size_t positions = 0;
    for (const kv_extent& extent : layers_[layer]) positions += extent.count;
    return positions;
  }

  /// Makes room for one more position, and gives what lies before it in its page.
  kv_extent append(std::size_t layer) {
    std::vector<kv_extent>& own = layers_[layer];
    if (own.empty() || own.back().count == page_positions ||
        page_pool::holders(own.back().page) > 1) {
      own.push_back({pool_->take(), 0});
    }
    return {own.back().page, own.back().count++};
  }

  void truncate(std::size_t positions) {
    for (std::vector<kv_extent>& layer : layers_) {
      std::size_t left = positions;
      for (kv_extent& extent : layer) {
        extent.count = std::min(extent.count, left);
        left -= extent.count;
      }
      for (; !layer.empty() && layer.back().count == 0; layer.pop_back())
        pool_->release(layer.back().page);
    }
  }

 private:
  std::shared_ptr<page_pool> pool_;
  std::vector<std::vector<kv_extent>> layers_;
};

}  // namespace egg::detail::inline EGG_TARGET
