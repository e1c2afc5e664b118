#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/overlap.hpp"
#include "egg/es/real/generation.hpp"
#include "egg/es/real/member_product.hpp"

namespace egg {

template <class Arch>
class real_optimizer;

/// One step's members of a `real_optimizer`, or a slice of them. Members 2p and 2p + 1 of the whole
/// are a pair, with opposite perturbations. It is cheap to copy, any thread may use it, and it
/// stays valid after its step has ended.
template <class Arch = arch::preferred>
class real_population {
 public:
  [[nodiscard]] EGG_PER_TARGET std::size_t size() const { return range_.count; }
  /// The number of its first member in the whole population.
  [[nodiscard]] EGG_PER_TARGET std::size_t first() const { return range_.first; }

  /// `count` of its members, from its member `start` on.
  [[nodiscard]] EGG_PER_TARGET real_population slice(std::size_t start, std::size_t count) const {
    detail::require(start <= size() && count <= size() - start,
                    "population: those members reach past the end");
    return {all_, {first() + start, count}};
  }

  /// Part `index` of `parts`, which are as nearly equal as whole pairs allow. It may be empty.
  [[nodiscard]] EGG_PER_TARGET real_population shard(std::size_t index, std::size_t parts) const {
    detail::require(index < parts && parts <= max_population,
                    "population: a shard's index must be below the number of parts");
    const auto start = [&](std::size_t part) {
      return std::min(2 * (detail::ceil_div(size(), 2) * part / parts), size());
    };
    return slice(start(index), start(index + 1) - start(index));
  }

  /// Writes each member's copy of a parameter to a row of `out`.
  EGG_PER_TARGET void weights(parameter_id id, matrix_view<float> out) const {
    detail::real_tensor& tensor = all_->at(id);
    detail::require_shape("population: out", out, size(), tensor.values.size());
    detail::float_noise<Arch> noise(tensor.noise);
    for (std::size_t m = 0; m < size(); ++m) noise.perturb(tensor, first() + m, out.row(m));
    const std::scoped_lock guard(all_->lock);
    tensor.uses.has_unseen_use = true;
  }

  /// One member's copy of a parameter, row-major.
  [[nodiscard]] EGG_PER_TARGET std::vector<float> weights(parameter_id id,
                                                          std::size_t member) const {
    std::vector<float> values(all_->at(id).values.size());
    slice(member, 1).weights(id, {values.data(), 1, values.size()});
    return values;
  }

  /// y = x wᵀ + bias with each member's own w and bias, as one product. `y` has equally many rows
  /// for each member, one member after another. `x` has as many, or those of one member, which all
  /// then share. The inputs are recorded, so that the step can use the projected estimator.
  EGG_PER_TARGET void linear(parameter_id matrix, matrix_view<const float> x, matrix_view<float> y,
                             std::optional<parameter_id> bias = {}) const {
    const detail::real_tensor& tensor = all_->at(matrix);
    const detail::real_tensor* added = bias ? &all_->at(*bias) : nullptr;
    detail::require(tensor.rows != 0, "linear: the parameter is a vector, and must be a matrix");
    detail::require(added == nullptr || (added->rows == 0 && added->cols() == tensor.rows),
                    "linear: the bias must be a vector, with a value for each row of the matrix");
    const std::size_t each = size() == 0 ? 0 : y.rows() / size();
    detail::require_shape("linear: y", y, size() * each, tensor.rows);
    if (size() == 0) return;
    detail::require_shape("linear: x", x, x.rows() == each ? each : y.rows(), tensor.cols());
    detail::require(!detail::overlap(y, x), "linear: y overlaps x: give it memory of its own");
    if (each != 0) detail::member_product<Arch>(*all_, matrix, added, range_, x, y).run();
  }

  /// For a forward pass of your own, with low-rank noise: the first member of its pair number
  /// `pair` adds a bᵀ to the matrix, and the second subtracts it.
  EGG_PER_TARGET void factors(parameter_id matrix, std::size_t pair, std::span<float> a,
                              std::span<float> b) const {
    const detail::real_tensor& tensor = all_->at(matrix);
    detail::require(tensor.is_low_rank, "factors: only a matrix with low-rank noise has them");
    detail::require(a.size() == tensor.rows && b.size() == tensor.cols(),
                    "factors: a needs a value for each row, and b for each column");
    detail::float_noise<Arch> noise(tensor.noise);
    noise.make_factors(pair_number(pair));
    std::copy_n(noise.a().data(), a.size(), a.begin());
    for (std::size_t k = 0; k < b.size(); ++k) b[k] = noise.b()(0, k) * tensor.multiplier;
  }

  /// Tells the projected estimator by which inputs such a pass multiplied that pair's noise, in
  /// place of any told before. Each row should be the sum of the two members' inputs.
  EGG_PER_TARGET void record(parameter_id matrix, std::size_t pair,
                             matrix_view<const float> inputs) const {
    detail::real_tensor& tensor = all_->at(matrix);
    detail::require_shape("record: inputs", inputs, inputs.rows(), tensor.cols());
    detail::pair_inputs seen{.count = inputs.rows()};
    for (std::size_t t = 0; t < seen.count && seen.count <= detail::max_projected_inputs; ++t)
      seen.rows.insert(seen.rows.end(), inputs.row(t), inputs.row(t) + inputs.cols());
    const std::scoped_lock guard(all_->lock);
    tensor.uses.inputs.resize(all_->population / 2);
    tensor.uses.inputs[pair_number(pair)] = std::move(seen);
  }

  /// These members as bytes, with the inputs that they have recorded, for another process that runs
  /// the same release.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::byte> save() const {
    return detail::write_sealed(magic, version, [&](detail::byte_writer& out) {
      out(all_->population);
      out(range_.first);
      out(range_.count);
      out.list(all_->tensors, [&](const auto& tensor) { detail::transfer_tensor(out, tensor); });
      write_uses(out);
    });
  }

  /// They run on one thread, since the processes that share a population fill the cores themselves.
  EGG_PER_TARGET static real_population restore(std::span<const std::byte> bytes) {
    real_population made(std::make_shared<detail::generation<Arch>>(), {});
    detail::generation<Arch>& all = *made.all_;
    detail::byte_reader in = detail::unsealed(magic, version, "a population", bytes);
    in(all.population);
    in(made.range_.first);
    in(made.range_.count);
    in.list(all.tensors, [&](auto& tensor) { detail::transfer_tensor(in, tensor); });
    made.read_uses(in);
    in.require_end();
    return made;
  }

  /// The inputs that these members have recorded, without the weights. `real_optimizer::observe`
  /// takes them in another process, which then makes the step that one process would have made.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::byte> observations() const {
    return detail::write_sealed(observations_magic, version, [&](detail::byte_writer& out) {
      out(all_->fingerprint());
      out(range_.first);
      out(range_.count);
      write_uses(out);
    });
  }

  EGG_COPYABLE(real_population);

 private:
  friend real_optimizer<Arch>;

  static constexpr std::string_view magic = "egg-pop\n";
  static constexpr std::string_view observations_magic = "egg-obs\n";
  static constexpr std::uint64_t version = 1;

  EGG_PER_TARGET real_population(std::shared_ptr<detail::generation<Arch>> all,
                                 detail::member_range range)
      : all_(std::move(all)), range_(range) {}

  /// The pairs of which it has both members.
  [[nodiscard]] EGG_PER_TARGET detail::member_range pairs() const {
    const std::size_t start = detail::ceil_div(first(), 2);
    return {start, std::max(range_.end() / 2, start) - start};
  }

  [[nodiscard]] EGG_PER_TARGET std::size_t pair_number(std::size_t pair) const {
    detail::require(pair < pairs().count, "population: there is no such pair among these members");
    return pairs().first + pair;
  }

  EGG_PER_TARGET void write_uses(detail::byte_writer& out) const {
    const std::scoped_lock guard(all_->lock);
    for (const detail::real_tensor& tensor : all_->tensors) {
      const detail::parameter_uses& uses = tensor.uses;
      out(uses.has_unseen_use);
      out(uses.inputs.empty());
      for (std::size_t p = pairs().first; p < pairs().end() && !uses.inputs.empty(); ++p) {
        out(uses.inputs[p].count);
        out(uses.inputs[p].rows);
      }
    }
  }

  EGG_PER_TARGET void read_uses(detail::byte_reader& in) const {
    detail::byte_reader::require_sound(first() <= all_->population &&
                                       size() <= all_->population - first());
    const std::scoped_lock guard(all_->lock);
    for (detail::real_tensor& tensor : all_->tensors) {
      detail::parameter_uses& uses = tensor.uses;
      uses.has_unseen_use = in.word() != 0 || uses.has_unseen_use;
      const bool has_inputs = in.word() == 0;
      if (has_inputs) uses.inputs.resize(all_->population / 2);
      for (std::size_t p = pairs().first; p < pairs().end() && !uses.inputs.empty(); ++p) {
        detail::pair_inputs seen{.count = has_inputs ? in.word() : 0};
        if (has_inputs) in(seen.rows);
        const std::size_t kept = seen.count > detail::max_projected_inputs ? 0 : seen.count;
        detail::byte_reader::require_sound(seen.rows.size() == kept * tensor.cols());
        uses.inputs[p] = std::move(seen);
      }
    }
  }

  /// Takes in what `observations` gave for any of the same members.
  EGG_PER_TARGET void observe(std::span<const std::byte> bytes) const {
    detail::byte_reader in = detail::unsealed(observations_magic, version, "observations", bytes);
    detail::require(in.text(in.word()) == all_->fingerprint(),
                    "tell: these members are of another step or optimiser: ask again, and "
                    "start every process with the same parameters and options");
    const std::size_t start = in.word();
    real_population(all_, {start, in.word()}).read_uses(in);
    in.require_end();
  }

  std::shared_ptr<detail::generation<Arch>> all_;
  detail::member_range range_;
};

}  // namespace egg
