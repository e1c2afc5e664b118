// One step's members of real-valued parameters: the weights that they share, the keys of their
// noise, and what they have read. It needs nothing of its optimiser, so it may outlive the step, or
// go to another process as bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "egg/es/real/options.hpp"
#include "egg/es/saved.hpp"
#include "egg/ops/low_rank.hpp"
#include "egg/ops/noise.hpp"
#include "egg/ops/scaled_gemm.hpp"
#include "egg/runtime/executor.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A pair that multiplies a matrix by more inputs than this gains too little from a projection on
/// them to repay its cost.
inline constexpr std::size_t max_projected_inputs = max_combined_terms;

/// The inputs of one pair's products with one matrix. Each row is the sum of its two members', so
/// that the sign of the noise cannot bias it. No two are the same, so running a pair again changes
/// nothing.
struct pair_inputs {
  std::uint64_t count = 0;
  aligned_buffer<float> rows{};  ///< none beyond `max_projected_inputs`
};

/// What a step's members did with one parameter.
struct parameter_uses {
  std::vector<pair_inputs> inputs{};  ///< none until the first product
  /// A member's weights were used in a way that left no record, so their inputs are not all known.
  bool has_unseen_use = false;
};

struct real_tensor {
  std::string name{};
  std::size_t rows = 0;  ///< 0 for a vector
  bool is_int8 = false;
  bool is_low_rank = false;  ///< its noise is Σ a bᵀ, and not Σ a · b element by element
  float multiplier = 0;      ///< of that sum
  noise_spec noise{};
  aligned_buffer<float> values{};
  parameter_uses uses{};

  [[nodiscard]] std::size_t cols() const { return values.size() / max<std::size_t>(rows, 1); }
  [[nodiscard]] matrix_view<const float> matrix() const {
    return {values.data(), max<std::size_t>(rows, 1), cols()};
  }
};

template <class Archive, class Tensor>
void transfer_tensor(Archive& archive, Tensor& tensor) {
  auto& noise = tensor.noise;
  [&](auto&... fields) { (archive(fields), ...); }(
      tensor.name, tensor.rows, tensor.is_int8, tensor.is_low_rank, tensor.multiplier, noise.stream,
      noise.kind, noise.rank, noise.a_size, noise.b_size, tensor.values);
}

template <class Arch>
struct generation {
  std::size_t population = 0;
  int threads = 1;
  std::vector<real_tensor> tensors{};

  /// Guards the tensors' `uses`, and `packed`.
  std::mutex lock{};
  std::vector<std::unique_ptr<scaled_weights<dynamic, dynamic, Arch>>> packed{};

  [[nodiscard]] real_tensor& at(parameter_id id) {
    require(id.index < tensors.size(), "population: no such parameter");
    return tensors[id.index];
  }

  /// The same only for the same members, in whichever process.
  [[nodiscard]] std::string fingerprint() const {
    byte_writer out;
    out(population);
    for (const real_tensor& tensor : tensors) transfer_tensor(out, tensor);
    return checksum_of(out.bytes);
  }
};

/// One pair's noise for one parameter, as floats. Its first member adds it.
template <class Arch>
class float_noise {
 public:
  explicit float_noise(const noise_spec& spec)
      : spec_(spec), bytes_(spec.rank * (spec.a_size + spec.b_size)), values_(bytes_.size()) {}

  /// Makes `a` and `b`, of a matrix.
  void make_factors(std::size_t pair) {
    if (!make_bytes(pair)) return;
    run_kernel<widen_noise_op, Arch>(const_rows(bytes_.data(), 1, bytes_.size()), nullptr,
                                     values_.data());
  }
  [[nodiscard]] matrix_view<const float> a() const {
    return {values_.data(), spec_.rank, spec_.a_size};
  }
  [[nodiscard]] matrix_view<const float> b() const {
    return {values_.data() + a_count(), spec_.rank, spec_.b_size};
  }
  [[nodiscard]] const_rows a_bytes() const { return {bytes_.data(), spec_.rank, spec_.a_size}; }

  /// Makes the noise of each weight, where it is not of low rank.
  matrix_view<const float> make_dense(std::size_t pair, std::size_t rows) {
    if (make_bytes(pair))
      run_kernel<widen_noise_op, Arch>(a_bytes(), bytes_.data() + a_count(), values_.data());
    return {values_.data(), rows, spec_.b_size / rows};
  }

  /// Sets `out` to a member's copy of the parameter.
  void perturb(const real_tensor& tensor, std::size_t member, float* out) {
    const float multiplier = member % 2 == 0 ? tensor.multiplier : -tensor.multiplier;
    if (tensor.is_low_rank) {
      make_factors(member / 2);
      run_kernel<combine_rows_op, Arch>(combination{{out, tensor.rows, tensor.cols()},
                                                    {tensor.values.data(), tensor.cols()},
                                                    b(),
                                                    {values_.data(), 1, spec_.a_size},
                                                    multiplier});
    } else {
      run_kernel<combine_rows_op, Arch>(combination{{out, 1, tensor.values.size()},
                                                    {tensor.values.data(), 0},
                                                    make_dense(member / 2, 1),
                                                    {},
                                                    multiplier});
    }
    for (std::size_t i = 0; tensor.is_int8 && i < tensor.values.size(); ++i) {
      out[i] = (ordered{clip<float>(out[i], int8_limit)} + rounding_offset - rounding_offset).value;
    }
  }

 private:
  [[nodiscard]] std::size_t a_count() const { return spec_.rank * spec_.a_size; }

  /// False if it has that pair's already.
  bool make_bytes(std::size_t pair) {
    if (std::exchange(pair_, pair) == pair) return false;
    const std::uint64_t member = 2 * pair;
    run_kernel<noise_op, Arch>(spec_, factor::a, member, byte_rows(bytes_.data(), 1, a_count()),
                               std::size_t{0});
    run_kernel<noise_op, Arch>(spec_, factor::b, member,
                               byte_rows(bytes_.data() + a_count(), 1, bytes_.size() - a_count()),
                               std::size_t{0});
    return true;
  }

  noise_spec spec_;
  std::size_t pair_ = SIZE_MAX;
  aligned_buffer<std::int8_t> bytes_;
  aligned_buffer<float> values_;
};

}  // namespace egg::detail::inline EGG_TARGET
