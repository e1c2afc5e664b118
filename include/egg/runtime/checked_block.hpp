#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Is told the name of each operation that matched the reference.
using parity_observer = std::function<void(const std::string& operation)>;

/// Throws, naming the operation and the place, unless two row-major results are equal.
template <class Values>
void require_same(const std::string& operation, const Values& actual, const Values& expected,
                  std::size_t cols, const parity_observer& observer) {
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  if (got != actual.end()) {
    const auto at = static_cast<std::size_t>(got - actual.begin());
    throw error(operation + " differs from the reference at row " + std::to_string(at / cols) +
                ", column " + std::to_string(at % cols) + ": " + std::to_string(*got) +
                " instead of " + std::to_string(*wanted));
  }
  if (observer) observer(operation);
}

/// Runs every operation on a block under test and on as many reference blocks as cover the same
/// members, and compares what it wrote.
class checked_block final : public block {
 public:
  checked_block(std::unique_ptr<block> tested, const device& oracle,
                std::vector<tensor_info> tensors, parity_observer observer)
      : tested_(std::move(tested)), tensors_(std::move(tensors)), observer_(std::move(observer)) {
    for (std::size_t covered = 0; covered < members(); covered += oracles_.back()->members()) {
      oracles_.push_back(oracle.make_block({}));
    }
  }

  [[nodiscard]] std::size_t members() const override { return tested_->members(); }

  [[nodiscard]] std::size_t positions_together() const override {
    return tested_->positions_together();
  }

  activations allocate_run(std::size_t features, std::size_t positions) override {
    on_all([&](block& each, std::size_t /*first*/) { each.allocate_run(features, positions); });
    features_.push_back(features);
    return {features_.size() - 1, 0, positions};
  }

  token_rows allocate_tokens(std::size_t positions) override {
    token_rows made;
    on_all([&](block& each, std::size_t /*first*/) { made = each.allocate_tokens(positions); });
    return made;
  }

  kv_cache allocate_cache(std::size_t window, std::size_t width) override {
    kv_cache made;
    on_all([&](block& each, std::size_t /*first*/) { made = each.allocate_cache(window, width); });
    return made;
  }

  void start(std::span<const noise_spec> noise, std::uint64_t first_pair) override {
    on_all([&](block& each, std::size_t first) { each.begin(noise, first_pair + first / 2); });
  }

  void write(activations to, matrix_view<const std::int8_t> rows) override {
    on_all([&](block& each, std::size_t first) {
      if (first >= rows.rows()) return;
      each.write(to,
                 rows.block(first, 0, std::min(each.members(), rows.rows() - first), rows.cols()));
    });
    compare("write", to);
  }

  void read(activations from, matrix_view<std::int8_t> rows) override { tested_->read(from, rows); }
  void read(activations from, matrix_view<std::int16_t> rows) override {
    tested_->read(from, rows);
  }

  // What these four write shows where it is used.
  void write(token_rows to, std::span<const std::uint32_t> tokens) override {
    on_all([&](block& each, std::size_t first) {
      for (std::size_t t = 0; t < to.positions; ++t) {
        each.write(to.at(t), tokens.subspan(t * members() + first, each.members()));
      }
    });
  }

  void copy(token_rows to, token_rows from) override {
    on_all([&](block& each, std::size_t /*first*/) { each.copy(to, from); });
  }

  void number(token_rows out, std::size_t first) override {
    on_all([&](block& each, std::size_t /*first*/) { each.number(out, first); });
  }

  void transform(token_rows out, token_rows ids, const token_rule& rule) override {
    on_all([&](block& each, std::size_t /*first*/) { each.transform(out, ids, rule); });
  }

  void embed(activations out, parameter_id table, token_rows tokens) override {
    on_all([&](block& each, std::size_t /*first*/) { each.embed(out, table, tokens); });
    compare("embed " + tensors_[table.index].name, out);
  }

  void normalize(activations out, activations in, parameter_id gain,
                 std::optional<parameter_id> bias) override {
    on_all([&](block& each, std::size_t /*first*/) { each.normalize(out, in, gain, bias); });
    compare("normalize " + tensors_[gain.index].name, out);
  }

  void product(activations out, activations in, parameter_id weights,
               const matmul_options& options) override {
    on_all([&](block& each, std::size_t /*first*/) { each.product(out, in, weights, options); });
    compare("product " + tensors_[weights.index].name, out);
    if (options.gate) compare("gate", options.gate->gated);
    if (!options.blend) return;
    compare("blend state", options.blend->state);
    compare("blend residual", options.blend->residual);
  }

  void reset(activations state, token_rows tokens) override {
    on_all([&](block& each, std::size_t /*first*/) { each.reset(state, tokens); });
    compare("reset", state);
  }

  void add(activations out, activations in) override {
    on_all([&](block& each, std::size_t /*first*/) { each.add(out, in); });
    compare("add", out);
  }

  void rescale(activations values, std::size_t size, int peak) override {
    on_all([&](block& each, std::size_t /*first*/) { each.rescale(values, size, peak); });
    compare("rescale", values);
  }

  void rope(activations qkv, const rope_table& angles, std::size_t first) override {
    on_all([&](block& each, std::size_t /*first*/) { each.rope(qkv, angles, first); });
    compare("rope", qkv);
  }

  void attend(activations out, activations qkv, kv_cache cache, std::size_t first,
              std::size_t heads) override {
    on_all([&](block& each, std::size_t /*first*/) { each.attend(out, qkv, cache, first, heads); });
    compare("attend", out);
  }

  void cross_entropy(activations logits, const class_range& classes, token_rows targets) override {
    on_all(
        [&](block& each, std::size_t /*first*/) { each.cross_entropy(logits, classes, targets); });
    std::vector<std::int64_t> expected;
    for (const auto& oracle : oracles_) {
      expected.insert(expected.end(), oracle->losses().begin(), oracle->losses().end());
    }
    require_same<std::span<const std::int64_t>>("cross_entropy", losses(), expected, 1, observer_);
  }

  [[nodiscard]] std::span<const std::int64_t> losses() override { return tested_->losses(); }

  // What these three record shows in the update.
  void observe(parameter_id table, token_rows tokens) override {
    on_all([&](block& each, std::size_t /*first*/) { each.observe(table, tokens); });
  }

  void observe(parameter_id weights, activations in) override {
    on_all([&](block& each, std::size_t /*first*/) { each.observe(weights, in); });
  }

  void accumulate(std::span<const std::int8_t> fitness) override {
    on_all([&](block& each, std::size_t first) {
      if (first / 2 >= fitness.size()) return;
      each.accumulate(
          fitness.subspan(first / 2, std::min(each.members() / 2, fitness.size() - first / 2)));
    });
  }

 private:
  /// Calls `operation(block, its first member)`.
  template <class Operation>
  void on_all(const Operation& operation) {
    operation(*tested_, 0);
    for (std::size_t i = 0; i < oracles_.size(); ++i) {
      operation(*oracles_[i], i * oracles_[i]->members());
    }
  }

  void compare(const std::string& operation, activations result) {
    const std::size_t cols = features_[result.index];
    std::vector<std::int16_t> actual(result.positions * members() * cols);
    std::vector<std::int16_t> expected(actual.size());
    on_all([&](block& each, std::size_t first) {
      std::int16_t* rows = (&each == tested_.get() ? actual : expected).data() + first * cols;
      for (std::size_t t = 0; t < result.positions; ++t, rows += members() * cols) {
        each.read(result.at(t), matrix_view<std::int16_t>(rows, each.members(), cols));
      }
    });
    require_same(operation, actual, expected, cols, observer_);
  }

  std::unique_ptr<block> tested_;
  std::vector<std::unique_ptr<block>> oracles_;
  std::vector<tensor_info> tensors_;
  std::vector<std::size_t> features_;
  parity_observer observer_;
};

}  // namespace egg::detail::inline EGG_TARGET
