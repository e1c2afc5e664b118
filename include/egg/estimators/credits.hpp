// What node perturbation adds to the gradients. A table's credits are kept as records of the rows
// that were read, so that nothing costs in proportion to the table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/error.hpp"
#include "egg/ops/kernel_table.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The credits of some examples, for one use of a parameter.
struct layer_credit {
  enum use_kind : std::uint8_t {
    outputs,  ///< of a matrix with these `inputs`, or of a bias; a row of credits for each example
    looked_up,  ///< the same of the sum of some tables' `rows`, which have a row for each table
    chosen      ///< as `outputs`, but each credit is for the output in its place of `rows`. Both
                ///< have a column for each example
  };

  use_kind use;
  std::span<const std::size_t> parameters;  ///< one, unless they are looked up
  word_rows credits;
  const_rows inputs{};  ///< none for a bias, whose input is a constant one
  matrix_view<const std::uint32_t> rows{};
};

/// A tied matrix's products are divided by this, and its rows are not.
constexpr std::int32_t tied_row_factor(std::size_t cols) {
  return static_cast<std::int32_t>(q4_one * integer_sqrt(cols));
}

inline void require_looked_up(const layer_credit& given) {
  require(
      given.use == layer_credit::looked_up,
      "estimator nodes needs an embedding to be looked up: for weights that are multiplied too, "
      "choose the kind tied");
}

/// Adds to the dense gradient of `given.parameters[index]`.
inline void add_credits(const kernel_table& kernels, const layer_credit& given, std::size_t index,
                        matrix_view<std::int64_t> gradient) {
  const word_rows& credits = given.credits;
  const auto add_row = [&](std::size_t to, std::size_t example, std::int64_t factor) {
    for (std::size_t k = 0; k < credits.cols(); ++k)
      gradient(to, k) += factor * credits(example, k);
  };
  const bool is_bias = given.inputs.rows() == 0;
  if (given.use == layer_credit::looked_up) {
    const std::int64_t factor = tied_row_factor(gradient.cols());
    for (std::size_t e = 0; e < credits.rows(); ++e) add_row(given.rows(index, e), e, factor);
  } else if (given.use == layer_credit::outputs && is_bias) {
    for (std::size_t e = 0; e < credits.rows(); ++e) add_row(0, e, q4_one);
  } else if (given.use == layer_credit::outputs) {
    kernels.on_rows<outer_gradient_op>()(credits, given.inputs, gradient.data());
  } else {
    for (std::size_t j = 0; j < credits.rows(); ++j) {
      if (!is_bias) {
        kernels.on_rows<scattered_gradient_op>()(given.rows.row(j), credits.row(j), given.inputs,
                                                 gradient.data());
      }
      for (std::size_t e = 0; is_bias && e < credits.cols(); ++e)
        gradient(0, given.rows(j, e)) += std::int64_t{q4_one} * credits(j, e);
    }
  }
}

/// Records end to end, as ranks exchange them. Each is 32-bit words: its counts of tables, examples
/// and columns; the tables' numbers; each table's rows; and the examples' credits, two to a word.
using row_records = aligned_buffer<std::uint32_t>;

/// Appends the record of `tables`, which are places in `given.parameters`.
inline void append_rows(row_records& records, const layer_credit& given,
                        std::span<const std::size_t> tables) {
  const std::size_t examples = given.credits.rows();
  const std::size_t cols = given.credits.cols();
  for (const std::size_t count : {tables.size(), examples, cols})
    records.push_back(static_cast<std::uint32_t>(count));
  for (const std::size_t i : tables)
    records.push_back(static_cast<std::uint32_t>(given.parameters[i]));
  for (const std::size_t i : tables)
    records.insert(records.end(), given.rows.row(i), given.rows.row(i) + examples);
  const std::size_t first = records.size();
  records.resize(first + ceil_div(examples * cols, 2));
  auto* const bytes = reinterpret_cast<std::byte*>(records.data() + first);
  for (std::size_t e = 0; e < examples; ++e)
    std::memcpy(bytes + 2 * e * cols, given.credits.row(e), 2 * cols);
}

/// Calls `visit(table, its rows, their credits)` for each table of each record.
template <class Visit>
void for_each_record(std::span<const std::uint32_t> records, const Visit& visit) {
  const auto take = [&](std::size_t count) {
    require(count <= records.size(), "a record of a table's credits is cut short");
    const std::span<const std::uint32_t> front = records.first(count);
    records = records.subspan(count);
    return front;
  };
  while (!records.empty()) {
    const std::span<const std::uint32_t> counts = take(3);
    const std::size_t examples = counts[1];
    const std::span<const std::uint32_t> tables = take(counts[0]);
    const std::span<const std::uint32_t> rows = take(tables.size() * examples);
    const word_rows credits(
        reinterpret_cast<const std::int16_t*>(take(ceil_div(examples * counts[2], 2)).data()),
        examples, counts[2]);
    for (std::size_t i = 0; i < tables.size(); ++i)
      visit(std::size_t{tables[i]}, rows.subspan(i * examples, examples), credits);
  }
}

}  // namespace egg::detail::inline EGG_TARGET
