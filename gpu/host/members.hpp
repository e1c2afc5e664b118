// What a block's members have of each parameter: its noise, and what they saw of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "egg/reference/projection.hpp"
#include "gpu/host/parameters.hpp"

namespace egg::detail::gpu {

/// Factors are made on their first use in a step, and kept: to read one costs less than its hash.
class block_noise {
 public:
  block_noise(parameters& shared, std::size_t pairs)
      : shared_(&shared), pairs_(pairs), kept_(shared.tensors.size()) {}

  void start(std::span<const noise_spec> noise, std::uint64_t first_pair) {
    require_noise_for_all(noise, kept_.size());
    specs_.assign(noise.begin(), noise.end());
    sent_.assign(shared_->work, noise);
    first_pair_ = first_pair;
    for (auto& parts : kept_) {
      for (part& each : parts) each.size = 0;
    }
  }

  [[nodiscard]] bool is_on() const { return !specs_.empty(); }
  [[nodiscard]] const noise_spec& spec(parameter_id id) const { return specs_[id.index]; }
  [[nodiscard]] noise_source source(parameter_id id) const {
    return {is_on() ? sent_.data() + id.index : nullptr, first_pair_};
  }

  /// A row for each pair, or null if the members are not perturbed. `size` is in whole units.
  rows_in factor_of(parameter_id id, factor side, std::size_t start, std::size_t size) {
    if (!is_on()) return {};
    const std::size_t row = spec(id).rank * size;
    part& kept = kept_[id.index][static_cast<std::size_t>(side)];
    if (kept.becomes(start, size)) {
      shared_->work.add(
          noise_task{source(id), kept.bytes.reserve(shared_->work, pairs_ * row), narrow(pairs_),
                     static_cast<u32>(side), narrow(start), narrow(size)},
          pairs_ * size / unit);
    }
    return {kept.bytes.data(), row};
  }

  /// A row for each member, or null for no vector.
  rows_in vector_of(const vector_part& wanted) {
    if (!wanted) return {};
    const auto [index, size, start] = static_cast<parameter_part>(wanted);
    const parameter_id id{index};
    require_within(wanted, shared_->tensors[index].info.cols);
    part& kept = kept_[id.index][0];
    if (kept.becomes(start, size)) {
      shared_->work.add(vector_task{source(id), shared_->tensors[id.index].weights(),
                                    kept.bytes.reserve(shared_->work, 2 * pairs_ * size), pairs_,
                                    narrow(start), narrow(size)},
                        pairs_ * size / unit);
    }
    return {kept.bytes.data(), size};
  }

 private:
  /// Of a head with several slices, only the latest is kept.
  struct part {
    array<std::int8_t> bytes;
    std::size_t start = 0;
    std::size_t size = 0;

    /// Whether that is a change.
    bool becomes(std::size_t new_start, std::size_t new_size) {
      const bool is_same = start == new_start && size == new_size;
      start = new_start;
      size = new_size;
      return !is_same;
    }
  };

  parameters* shared_;
  std::size_t pairs_;
  std::vector<std::array<part, 2>> kept_;
  std::vector<noise_spec> specs_;
  array<noise_spec> sent_;
  std::uint64_t first_pair_ = 0;
};

/// What one block's pairs have read since it began, until their fitness is known.
class block_observer {
 public:
  block_observer(parameters& shared, block_noise& noise, std::size_t pairs)
      : shared_(&shared), noise_(&noise), pairs_(pairs), records_(shared.tensors.size()) {}

  void start() {
    for (record& each : records_) each.inputs = each.look_ups = 0;
  }

  void see_rows(parameter_id id, const u32* tokens, std::size_t positions) {
    if (!wants(id, gradient_source::rows)) return;
    queue& work = shared_->work;
    record& seen = records_[id.index];
    const std::size_t before = 2 * pairs_ * seen.look_ups;
    const std::size_t added = 2 * pairs_ * positions;
    if (before + added > seen.tokens.size()) {
      array<u32> longer(work, max(2 * before, before + added));
      work.copy<u32>(longer.data(), seen.tokens.data(), before);
      seen.tokens = std::move(longer);
    }
    work.copy(seen.tokens.data() + before, tokens, added);
    seen.look_ups += positions;
  }

  void see_inputs(parameter_id id, rows_in in, std::size_t positions) {
    if (!wants(id, gradient_source::inputs)) return;
    queue& work = shared_->work;
    record& seen = records_[id.index];
    const tensor& matrix = shared_->tensors[id.index];
    const std::size_t stride = round_up(matrix.info.cols, unit);
    const std::size_t rank = noise_->spec(id).rank;
    const auto together =
        max<std::size_t>(projections_together / (rank * ceil_div(stride, 16 * unit)), 1);
    for (std::size_t done = 0; done < positions; done += together) {
      const std::size_t count = min(together, positions - done);
      const bool is_sampled =
          seen.inputs == 0 && noise_->source(id).first_pair < reference::sampled_pairs;
      work.add(
          project_task{
              {in.data + done * 2 * pairs_ * in.stride, in.stride},
              noise_->factor_of(id, factor::b, 0, stride).data,
              seen.sums.reserve(work, pairs_ * rank * stride),
              matrix.values<std::int16_t>(slot::input_mean),
              is_sampled ? seen.sample.reserve(work, reference::sampled_pairs * stride) : nullptr,
              narrow(pairs_),
              narrow(count),
              narrow(matrix.info.cols),
              narrow(rank),
              reference::projection_root(matrix.info.cols),
              seen.inputs == 0 ? 1U : 0U},
          pairs_ * lanes_for(narrow(stride)));
      seen.inputs += count;
    }
  }

  /// `fitness` is on the device.
  void accumulate(const std::int8_t* fitness, std::size_t pairs) {
    for (std::size_t i = 0; i < records_.size(); ++i) {
      const record& seen = records_[i];
      tensor& target = shared_->tensors[i];
      const noise_source source = noise_->source({i});
      const int weight = target.info.source == gradient_source::both ? tied_row_weight : 1;
      for (std::size_t first = 0; first < seen.look_ups; first += look_ups_together) {
        const std::size_t end = min(first + look_ups_together, seen.look_ups);
        shared_->work.add(row_gradient_task{source, seen.tokens.data(), fitness,
                                            shared_->gradient_of(target), narrow(first),
                                            narrow(end), narrow(2 * pairs_), narrow(pairs), weight},
                          (end - first) * 2 * pairs * unit);
      }
      if (seen.inputs == 0) continue;
      shared_->add_gradient(target,
                            {source, noise_->spec({i}).rank, pairs, fitness, seen.sums.data(),
                             reference::projection_scale(seen.inputs, target.info.cols)});
      if (source.first_pair >= reference::sampled_pairs) continue;
      const u32 sampled = narrow(min<u64>(pairs, reference::sampled_pairs - source.first_pair));
      shared_->work.add(sample_task{seen.sample.data(),
                                    target.input_sums.reserve(shared_->work, target.info.cols),
                                    sampled, narrow(target.info.cols)},
                        target.info.cols);
      target.inputs += sampled;
    }
  }

 private:
  /// Keeps a launch's threads within 32 bits.
  static constexpr std::size_t look_ups_together = 256;
  /// The units that one thread projects in a launch, one after another. Many more would outlast a
  /// watchdog, or the rounds that a software driver allows.
  static constexpr std::size_t projections_together = 1024;

  struct record {
    array<std::int16_t> sums;
    array<std::int8_t> sample;
    array<u32> tokens;
    std::size_t inputs = 0;
    std::size_t look_ups = 0;
  };

  [[nodiscard]] bool wants(parameter_id id, gradient_source use) const {
    return noise_->is_on() && is_observed(shared_->tensors[id.index].info.source, use);
  }

  parameters* shared_;
  block_noise* noise_;
  std::size_t pairs_;
  std::vector<record> records_;
};

}  // namespace egg::detail::gpu
