// Attention from oneDNN's batched products and its softmax. Its operands are laid out a head at a
// time before the timing, with the keys transposed.

#include <algorithm>
#include <cmath>
#include <dnnl.hpp>
#include <memory>
#include <numeric>
#include <vector>

#include "bench/peers/peers.hpp"

namespace egg::bench {

#if DNNL_VERSION_MAJOR >= 3
namespace {

class batched_attention {
 public:
  explicit batched_attention(attention_operands& in) : size_(in.size) {
    for (std::size_t head = 0; head < heads_; ++head) lay_out(in, head);
    for (std::size_t i = 0; i < size_.queries; ++i) {
      for (std::size_t j = 0; j < size_.keys; ++j) {
        mask_.push_back(j + size_.queries > size_.keys + i ? -1e30F : 0);
      }
    }
    plan();
  }

  void run() {
    use_onednn_threads(1);
    for (std::size_t first = 0; first < heads_; first += batch_) {
      scoring_[DNNL_ARG_SRC].set_data_handle(&q_[first * size_.queries * size_.head_size]);
      scoring_[DNNL_ARG_WEIGHTS].set_data_handle(&k_[first * size_.keys * size_.head_size]);
      mixing_[DNNL_ARG_WEIGHTS].set_data_handle(&v_[first * size_.keys * size_.head_size]);
      mixing_[DNNL_ARG_DST].set_data_handle(&out_[first * size_.queries * size_.head_size]);
      score_.execute(queue_, scoring_);
      softmax_.execute(queue_, weighing_);
      mix_.execute(queue_, mixing_);
    }
    queue_.wait();
  }

  void copy_result(attention_operands& in) const {
    for (std::size_t i = 0; i < out_.size(); ++i) {
      const std::size_t row = i / size_.head_size;
      rows_of(in.out, row / size_.queries, size_.queries)(row % size_.queries,
                                                          i % size_.head_size) = out_[i];
    }
  }

 private:
  using memory = dnnl::memory;
  using type = memory::data_type;
  using arguments = std::unordered_map<int, memory>;

  matrix_view<std::int8_t> rows_of(matrix<std::int8_t>& all, std::size_t head,
                                   std::size_t count) const {
    return all.view().block(head / size_.heads * count, head % size_.heads * size_.head_size, count,
                            size_.head_size);
  }

  void lay_out(attention_operands& in, std::size_t head) {
    const std::size_t depth = size_.head_size;
    const auto q = rows_of(in.q, head, size_.queries);
    const auto k = rows_of(in.k, head, size_.keys);
    const auto v = rows_of(in.v, head, size_.keys);
    for (std::size_t i = 0; i < size_.queries * depth; ++i) {
      q_.push_back(q(i / depth, i % depth));
    }
    for (std::size_t i = 0; i < size_.keys * depth; ++i) {
      k_.push_back(k(i % size_.keys, i / size_.keys));
      v_.push_back(v(i / depth, i % depth));
    }
  }

  memory tensor(std::size_t batch, std::size_t rows, std::size_t cols, type kind,
                void* data = DNNL_MEMORY_ALLOCATE) const {
    const auto dim = [](std::size_t value) { return static_cast<dnnl_dim_t>(value); };
    return {{{dim(batch), dim(rows), dim(cols)}, kind, memory::format_tag::abc}, cpu_, data};
  }

  memory factor(float& value) const {
    return {{{1}, type::f32, memory::format_tag::a}, cpu_, &value};
  }

  void plan() {
    const memory scores = tensor(batch_, size_.queries, size_.keys, type::f32);
    const memory weights = tensor(batch_, size_.queries, size_.keys, type::u8);
    const memory mask = tensor(1, size_.queries, size_.keys, type::f32, mask_.data());
    scoring_ = {
        {DNNL_ARG_SRC, tensor(batch_, size_.queries, size_.head_size, type::s8, q_.data())},
        {DNNL_ARG_WEIGHTS, tensor(batch_, size_.head_size, size_.keys, type::s8, k_.data())},
        {DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC, factor(to_nats_)},
        {DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, mask},
        {DNNL_ARG_DST, scores}};
    weighing_ = {{DNNL_ARG_SRC, scores},
                 {DNNL_ARG_ATTR_SCALES | DNNL_ARG_DST, factor(weight_unit_)},
                 {DNNL_ARG_DST, weights}};
    mixing_ = {
        {DNNL_ARG_SRC, weights},
        {DNNL_ARG_WEIGHTS, tensor(batch_, size_.keys, size_.head_size, type::s8, v_.data())},
        {DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC, factor(weight_unit_)},
        {DNNL_ARG_DST, tensor(batch_, size_.queries, size_.head_size, type::s8, out_.data())}};
    const auto scaled = [](int argument) {
      dnnl::primitive_attr attributes;
      attributes.set_scales_mask(argument, 0);
      return attributes;
    };
    dnnl::primitive_attr masked = scaled(DNNL_ARG_SRC);
    dnnl::post_ops after;
    if (size_.queries > 1) after.append_binary(dnnl::algorithm::binary_add, mask.get_desc());
    masked.set_post_ops(after);
    score_ = dnnl::matmul({cpu_, scoring_[DNNL_ARG_SRC].get_desc(),
                           scoring_[DNNL_ARG_WEIGHTS].get_desc(), scores.get_desc(), masked});
    softmax_ = dnnl::softmax_forward({cpu_, dnnl::prop_kind::forward_inference,
                                      dnnl::algorithm::softmax_accurate, scores.get_desc(),
                                      weights.get_desc(), 2, scaled(DNNL_ARG_DST)});
    mix_ = dnnl::matmul({cpu_, weights.get_desc(), mixing_[DNNL_ARG_WEIGHTS].get_desc(),
                         mixing_[DNNL_ARG_DST].get_desc(), scaled(DNNL_ARG_SRC)});
  }

  attention_shape size_;
  std::size_t heads_ = size_.sequences * size_.heads;
  /// As many as keep their scores within 256 KiB, and so in cache between the three calls.
  std::size_t batch_ =
      std::gcd(std::clamp<std::size_t>(65'536 / (size_.queries * size_.keys), 1, heads_), heads_);
  float to_nats_ = 1 / (256 * std::sqrt(static_cast<float>(size_.head_size)));
  float weight_unit_ = 1.0F / 255;
  detail::aligned_buffer<std::int8_t> q_;
  detail::aligned_buffer<std::int8_t> k_;
  detail::aligned_buffer<std::int8_t> v_;
  detail::aligned_buffer<std::int8_t> out_ =
      detail::aligned_buffer<std::int8_t>(heads_ * size_.queries * size_.head_size);
  std::vector<float> mask_;
  dnnl::engine cpu_{dnnl::engine::kind::cpu, 0};
  dnnl::stream queue_{cpu_};
  dnnl::primitive score_;
  dnnl::primitive softmax_;
  dnnl::primitive mix_;
  arguments scoring_;
  arguments weighing_;
  arguments mixing_;
};

std::function<void()> bind_batched(attention_operands& in) {
  use_onednn_threads(1);
  const auto made = std::make_shared<batched_attention>(in);
  made->run();
  made->copy_result(in);
  return [made] { made->run(); };
}

}  // namespace

std::vector<attention_peer> onednn_attention() { return {{"onednn-attention", bind_batched}}; }
#else
// Before version 3, scales and the softmax have another interface.
std::vector<attention_peer> onednn_attention() { return {}; }
#endif

}  // namespace egg::bench
