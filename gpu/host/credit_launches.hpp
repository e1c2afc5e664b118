// Adds credits that lie on the device to the gradients, as `add_credits` does on a CPU. A frozen
// parameter takes none.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "gpu/host/parameters.hpp"

namespace egg::detail::gpu {

class credit_launches {
 public:
  explicit credit_launches(parameters& shared) : shared_(&shared), work_(&shared.work) {}

  /// A row of `outputs` credits for each example. The shape's columns are those of the inputs.
  void add_outputs(std::size_t parameter, const example_shape& shape, const std::int16_t* credits,
                   std::size_t outputs, const std::int8_t* inputs) {
    std::int64_t* gradient = dense_gradient(parameter);
    const u64 weights = outputs * shape.cols;
    // Keeps a launch's threads within 32 bits.
    const u64 together = max<u64>((u64{1} << 30) / weights, 1) * outer_examples;
    for (u64 first = 0; gradient != nullptr && first < shape.examples; first += together) {
      const u64 end = min<u64>(first + together, shape.examples);
      work_->add(outer_task{shape, credits, inputs, gradient, outputs, narrow(first), narrow(end)},
                 ceil_div(end - first, outer_examples) * weights);
    }
  }

  /// The rows and their credits are both choices × examples.
  void add_chosen(std::size_t parameter, const example_shape& shape, const std::int16_t* credits,
                  std::size_t choices, const u32* rows, const std::int8_t* inputs) {
    if (std::int64_t* gradient = dense_gradient(parameter)) {
      work_->add(scatter_task{shape, rows, credits, inputs, gradient, narrow(choices), 0},
                 u64{shape.examples} * unit);
    }
  }

  /// The credits of the sum of a row from each table.
  void add_looked_up(std::span<const std::size_t> tables, std::span<const u32* const> ids,
                     example_shape shape, const std::int16_t* credits) {
    std::vector<std::size_t> recorded;
    std::vector<const u32*> sources;
    for (std::size_t i = 0; i < tables.size(); ++i) {
      if (std::int64_t* gradient = dense_gradient(tables[i])) {
        work_->add(
            scatter_task{shape, ids[i], credits, nullptr, gradient, 0, tied_row_factor(shape.cols)},
            u64{shape.examples} * unit);
      }
      if (!shared_->tensors[tables[i]].is_table()) continue;
      recorded.push_back(tables[i]);
      sources.push_back(ids[i]);
    }
    if (recorded.empty()) return;
    const table_records::record& made = shared_->records.add(recorded, shape.examples, shape.cols);
    work_->copy(made.credits.data(), credits, made.examples * made.cols);
    shape.cols = narrow(sources.size());
    work_->add(gather_task{shape, work_->stage<const u32*>(sources), made.rows.data()},
               made.examples * sources.size());
  }

  /// Any of those, from the host's memory.
  void add(const layer_credit& given) {
    const std::size_t parameter = given.parameters.front();
    if (shared_->tensors[parameter].is_table()) require_looked_up(given);
    const std::int16_t* credits = upload(credits_, given.credits);
    const u32* rows = upload(rows_, given.rows);
    const bool is_bias = given.inputs.rows() == 0;
    const std::int8_t* inputs = is_bias ? nullptr : upload(inputs_, given.inputs);
    const bool is_chosen = given.use == layer_credit::chosen;
    const u32 examples = narrow(is_chosen ? given.credits.cols() : given.credits.rows());
    const example_shape shape{examples, examples, examples,
                              is_bias ? 1 : narrow(given.inputs.cols())};
    if (is_chosen) {
      add_chosen(parameter, shape, credits, given.credits.rows(), rows, inputs);
    } else if (given.use == layer_credit::outputs) {
      add_outputs(parameter, shape, credits, given.credits.cols(), inputs);
    } else {
      std::vector<const u32*> ids(given.parameters.size());
      for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = rows + i * examples;
      add_looked_up(given.parameters, ids,
                    {examples, examples, examples, narrow(given.credits.cols())}, credits);
    }
  }

 private:
  std::int64_t* dense_gradient(std::size_t parameter) {
    tensor& target = shared_->tensors[parameter];
    return target.info.source == gradient_source::credits ? shared_->gradient_of(target) : nullptr;
  }

  template <class T>
  const T* upload(array<T>& to, const matrix_view<const T>& from) {
    std::vector<T> packed(from.rows() * from.cols());
    for (std::size_t row = 0; row < from.rows(); ++row)
      std::copy_n(from.row(row), from.cols(), packed.data() + row * from.cols());
    return to.assign(*work_, packed);
  }

  parameters* shared_;
  queue* work_;
  array<std::int16_t> credits_;
  array<u32> rows_;
  array<std::int8_t> inputs_;
};

}  // namespace egg::detail::gpu
