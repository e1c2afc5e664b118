#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "egg/runtime/parameter_store.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Is told the name of each operation that matched the reference.
using parity_observer = std::function<void(const std::string& name)>;

/// Throws, naming the operation and the place, unless two row-major results are equal.
template <class Values>
void require_same(const std::string& name, const Values& actual, const Values& expected,
                  std::size_t cols, const parity_observer& observer) {
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  if (got != actual.end()) {
    const auto at = static_cast<std::size_t>(got - actual.begin());
    throw error(name + " differs from the reference at row " + std::to_string(at / cols) +
                ", column " + std::to_string(at % cols) + ": " + std::to_string(*got) +
                " instead of " + std::to_string(*wanted));
  }
  if (observer) observer(name);
}

/// Runs every operation on a block under test and on the reference, and compares what it wrote.
class checked_executor final : public block {
 public:
  checked_executor(std::unique_ptr<block> tested, std::unique_ptr<block> oracle,
                   const parameter_store& names, parity_observer observer)
      : tested_(std::move(tested)),
        oracle_(std::move(oracle)),
        names_(&names),
        observer_(std::move(observer)) {}

  [[nodiscard]] std::size_t members() const override { return tested_->members(); }
  [[nodiscard]] tiling tiles() const override { return tested_->tiles(); }
  [[nodiscard]] bool supports(const operation& op) const override { return tested_->supports(op); }
  [[nodiscard]] std::span<const std::int64_t> losses() override { return tested_->losses(); }

  std::size_t allocate(const buffer& shape) override {
    oracle_->allocate(shape);
    return tested_->allocate(shape);
  }

  void run(const operation& op, position_range at) override {
    on_both([&](block& each) { each.run(op, at); });
    compare(op, at);
  }

  [[nodiscard]] std::size_t run_fused(std::span<const operation> ops, position_range at) override {
    const std::size_t count = tested_->run_fused(ops, at);
    for (const operation& op : ops.first(count)) oracle_->run(op, at);
    for (const operation& op : ops.first(count)) compare(op, at);
    return count;
  }

  void write(activations to, std::size_t position, const_rows rows) override {
    on_both([&](block& each) { each.write(to, position, rows); });
    compare("write", to, {position, 1});
  }
  void write(token_rows to, position_range at, std::span<const std::uint32_t> ids) override {
    on_both([&](block& each) { each.write(to, at, ids); });
  }

  void read(activations from, std::size_t position, byte_rows rows) override {
    tested_->read(from, position, rows);
  }
  void read(activations from, std::size_t position, matrix_view<std::int16_t> rows) override {
    tested_->read(from, position, rows);
  }
  void read(token_rows from, position_range at, std::span<std::uint32_t> ids) override {
    tested_->read(from, at, ids);
  }

  // What these three record shows in the update.
  void observe(table_part table, token_rows tokens, position_range at) override {
    on_both([&](block& each) { each.observe(table, tokens, at); });
  }
  void observe(matrix_part weights, activations in, position_range at) override {
    on_both([&](block& each) { each.observe(weights, in, at); });
  }
  void accumulate(std::span<const std::int8_t> weights) override {
    on_both([&](block& each) { each.accumulate(weights); });
  }

  void credit(const layer_credit& given) override {
    on_both([&](block& each) { each.credit(given); });
  }

 private:
  void start() override {
    on_both([&](block& each) { each.begin(noise(), first_pair()); });
  }

  template <class Call>
  void on_both(const Call& call) {
    call(*tested_);
    call(*oracle_);
  }

  /// An operation goes by its own name and that of its first parameter.
  void compare(const operation& op, position_range at) {
    std::string name;
    for_each_operand<parameter_part>(op, [&](const parameter_part& part) {
      if (name.empty()) name = " " + names_->info({part.parameter}).name;
    });
    name.insert(0, name_of(op));
    const buffer out = output_of(op);
    if (out) compare(name, out, at);
    if (!out || std::holds_alternative<rivals_op>(op))
      require_same(name, tested_->losses(), oracle_->losses(), 1, observer_);
  }

  void compare(const std::string& name, const buffer& result, position_range at) {
    const std::size_t size = members() * result.features;
    const auto compare_as = [&]<class T>(T /*type*/, const auto& fetch) {
      aligned_buffer<T> actual(at.count * size);
      aligned_buffer<T> expected(actual.size());
      fetch(*tested_, std::span(actual));
      fetch(*oracle_, std::span(expected));
      require_same(name, actual, expected, result.features, observer_);
    };
    if (result.kind == buffer_kind::tokens) {
      compare_as(std::uint32_t{},
                 [&](block& each, auto ids) { each.read(token_rows{result}, at, ids); });
      return;
    }
    compare_as(std::int16_t{}, [&](block& each, auto words) {
      for (std::size_t t = 0; t < at.count; ++t) {
        each.read({result}, at.first + t,
                  matrix_view(&words[t * size], members(), result.features));
      }
    });
  }

  std::unique_ptr<block> tested_;
  std::unique_ptr<block> oracle_;
  const parameter_store* names_;
  parity_observer observer_;
};

}  // namespace egg::detail::inline EGG_TARGET
