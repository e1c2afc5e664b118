// Standard attention on floats, as PyTorch's scaled_dot_product_attention. ops/attention.hpp has
// the causal int8 attention of egg's own models.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/heads_view.hpp"
#include "egg/core/scratch_pool.hpp"
#include "egg/core/workers.hpp"
#include "egg/ops/dot_product_attention/checks.hpp"
#include "egg/ops/dot_product_attention/kernel.hpp"
#include "egg/ops/float_rows.hpp"

namespace egg {

/// How attention multiplies. With `int16` or `float32`, a query's result has the same bits
/// whichever other queries are in the call.
enum class attention_products : std::uint8_t {
  automatic,  ///< float32 where up to 5 queries share a head of keys, else int16
  int16,
  float32
};

struct dot_product_options {
  /// batch × heads × queries × keys, where true attends. Any of the first three may be 1.
  heads_view<const bool> mask{};
  /// Added to the scaled scores, and shaped as the mask. −∞ hides a key.
  heads_view<const float> bias{};
  /// A query sees no key after its own position.
  bool causal = false;
  /// The position of the first query among the keys, where `causal`. By default the queries are the
  /// last positions, as against a KV cache. PyTorch's `is_causal` is 0.
  std::optional<std::size_t> first_position{};
  /// By default, 1 / √head size.
  std::optional<float> scale{};
  attention_products products = attention_products::automatic;
  workers threads{};
};

namespace detail::inline EGG_TARGET {

/// A call, cut into tasks.
class dot_product_call {
 public:
  dot_product_call(const heads_view<const float>& q, const heads_view<const float>& k,
                   const heads_view<const float>& v, const heads_view<float>& out,
                   const dot_product_options& options)
      : q_(q), k_(k), v_(v), out_(out), options_(&options) {
    check();
    if (out.is_empty()) return;
    group_ = q.heads() / k.heads();
    queries_ = group_ * q.positions();
    uses_int16_ = options.products == attention_products::automatic
                      ? queries_ > 5
                      : options.products == attention_products::int16;
    // Threads get about two tasks each where there are few heads, since causal tasks are unequal.
    const std::size_t heads = q.batch() * k.heads();
    const auto threads = static_cast<std::size_t>(options.threads.count());
    const std::size_t cuts =
        max(ceil_div(queries_, max_task_queries), threads == 1 ? 1 : ceil_div(2 * threads, heads));
    task_queries_ =
        min(queries_, round_up(ceil_div(queries_, cuts), uses_int16_ ? query_group : 1));
    tasks_ = heads * ceil_div(queries_, task_queries_);
  }

  [[nodiscard]] std::size_t tasks() const { return tasks_; }

  [[nodiscard]] std::size_t workspace_bytes() const {
    return attention_layout(task_queries_, q_.size(), v_.size(), uses_int16_).bytes;
  }

  /// A head's last queries come first, since they see the most keys.
  [[nodiscard]] dot_product_task task(std::size_t index, std::byte* workspace) const {
    const std::size_t cuts = ceil_div(queries_, task_queries_);
    const std::size_t first = (cuts - 1 - index % cuts) * task_queries_;
    const std::size_t head = index / cuts % k_.heads();
    const std::size_t entry = index / cuts / k_.heads();
    const auto keys = static_cast<std::ptrdiff_t>(k_.positions());
    std::ptrdiff_t first_position = keys;
    if (options_->first_position) {
      first_position = static_cast<std::ptrdiff_t>(min(*options_->first_position, k_.positions()));
    } else if (options_->causal) {
      first_position -= static_cast<std::ptrdiff_t>(q_.positions());
    }
    return {.q = rows_of(q_, entry, head * group_),
            .k = {k_.row(entry, head, 0), k_.strides().position},
            .v = {v_.row(entry, head, 0), v_.strides().position},
            .out = rows_of(out_, entry, head * group_),
            .mask = rows_of(options_->mask, entry, head * group_),
            .bias = rows_of(options_->bias, entry, head * group_),
            .heads = group_,
            .first_query = first,
            .queries = min(queries_ - first, task_queries_),
            .keys = k_.positions(),
            .size = q_.size(),
            .value_size = v_.size(),
            .first_position = first_position,
            .scale = options_->scale ? *options_->scale
                                     : divide(1.0F, square_root(static_cast<float>(q_.size()))),
            .uses_int16 = uses_int16_,
            .workspace = workspace};
  }

 private:
  /// A dimension of 1 is broadcast.
  template <class T>
  static grouped_rows<T> rows_of(const heads_view<T>& view, std::size_t entry, std::size_t head) {
    if (view.is_empty()) return {};
    return {view.row(view.batch() == 1 ? 0 : entry, view.heads() == 1 ? 0 : head, 0),
            view.heads() == 1 ? 0 : view.strides().head,
            view.positions() == 1 ? 0 : view.strides().position};
  }

  void check() const {
    const dot_product_options& options = *options_;
    if (q_.size() == 0) refuse_attention("the head size is zero");
    if (k_.heads() == 0 || q_.heads() % k_.heads() != 0) {
      refuse_attention("the " + std::to_string(k_.heads()) + " heads of k must divide the " +
                       std::to_string(q_.heads()) + " heads of q");
    }
    require_heads_shape("k", k_, {q_.batch(), k_.heads(), k_.positions(), q_.size()});
    require_heads_shape("v", v_, {q_.batch(), k_.heads(), k_.positions(), v_.size()});
    require_heads_shape("out", out_, {q_.batch(), q_.heads(), q_.positions(), v_.size()});
    const heads_shape scores{q_.batch(), q_.heads(), q_.positions(), k_.positions()};
    if (options.mask.data() != nullptr) require_heads_shape("the mask", options.mask, scores, true);
    if (options.bias.data() != nullptr) require_heads_shape("the bias", options.bias, scores, true);
    if (options.scale && !is_finite(*options.scale))
      refuse_attention("the scale is infinite or NaN");
    if (options.first_position && !options.causal)
      refuse_attention("first_position means nothing unless causal is set");
    if (out_.is_empty()) return;
    require_distinct_rows(out_);
    if (!is_same_view(out_, q_)) require_apart("q without being q itself", out_, q_);
    require_apart("k", out_, k_);
    require_apart("v", out_, v_);
    require_apart("the mask", out_, options.mask);
    require_apart("the bias", out_, options.bias);
  }

  heads_view<const float> q_;
  heads_view<const float> k_;
  heads_view<const float> v_;
  heads_view<float> out_;
  const dot_product_options* options_;
  std::size_t group_ = 0;    ///< the heads of q for each head of k
  std::size_t queries_ = 0;  ///< for each head of k
  std::size_t task_queries_ = 0;
  std::size_t tasks_ = 0;
  bool uses_int16_ = false;
};

/// A buffer of the scratch pool, or the heap's where that is too small or all are taken.
class attention_workspace {
 public:
  explicit attention_workspace(std::size_t bytes) : lease_(bytes <= sizeof(pool::buffer::values)) {
    if (lease_.data() == nullptr) heap_.resize(bytes);
  }

  [[nodiscard]] std::byte* data() {
    return lease_.data() == nullptr ? heap_.data() : reinterpret_cast<std::byte*>(lease_.data());
  }

 private:
  scratch_lease lease_;
  aligned_buffer<std::byte> heap_;
};

}  // namespace detail::inline EGG_TARGET

/// out = softmax(q kᵀ · scale + bias) v over the keys that each query sees, or zeros if it sees
/// none. k and v may have fewer heads than q, each of which then serves consecutive heads of q.
/// `out` may be q itself, and otherwise overlaps no input.
template <class Arch = arch::preferred, detail::float_type Query = const float,
          std::size_t Size = dynamic, detail::float_type Value = const float,
          std::size_t ValueSize = dynamic>
EGG_PER_TARGET void scaled_dot_product_attention(heads_view<Query, Size> q,
                                                 heads_view<const float> k,
                                                 heads_view<Value, ValueSize> v,
                                                 heads_view<float> out,
                                                 const dot_product_options& options = {}) {
  const detail::dot_product_call call(q, k, v, out, options);
  if (call.tasks() == 0) return;
  std::size_t taken = 0;
  const auto threads = static_cast<std::size_t>(options.threads.count());
  options.threads.share(detail::min(threads, call.tasks()), [&](std::size_t /*part*/) {
    detail::attention_workspace workspace(call.workspace_bytes());
    for (;;) {
      const std::size_t index = __atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED);
      if (index >= call.tasks()) return;
      detail::run_kernel<detail::dot_product_attention_op, Arch, Size, ValueSize>(
          call.task(index, workspace.data()));
    }
  });
}

}  // namespace egg
