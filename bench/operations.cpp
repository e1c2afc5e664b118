// A row for every descriptor of ops/list.hpp, on lanes: the last call of its self-test, on
// perturbed members. The others of that list are the public kernels, which kernel_rows.hpp sets
// beside peers.

#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "bench/matrix.hpp"

namespace egg::bench {
namespace {

/// The operation's widths are this, or five times this.
constexpr std::size_t unit = 64;

template <class Op>
class repeated_op {
 public:
  explicit repeated_op(std::unique_ptr<detail::device> place)
      : device_(std::move(place)), inputs_(*device_, unit) {
    inputs_.members = device_->make_block({});
    inputs_.members->begin(inputs_.noise(noise_kind::sign), 0);
    Op::self_test(inputs_);
  }

  void run() const { inputs_.members->run(inputs_.last, inputs_.last_at); }

  /// The values of its first operand, for all members.
  [[nodiscard]] double items() const {
    std::size_t features = 0;
    detail::for_each_operand<detail::buffer>(inputs_.last, [&](const detail::buffer& each) {
      if (features == 0) features = each.features;
    });
    return static_cast<double>(features * inputs_.members->members() * inputs_.last_at.count);
  }

 private:
  std::unique_ptr<detail::device> device_;
  detail::descriptor_inputs inputs_;
};

template <class Op>
ready_case prepared(const backend& where) {
  double wrong = 0;
  try {
    const repeated_op<Op> checked(
        std::make_unique<detail::checked_device>(detail::backend_access::open(where)));
  } catch (const error&) {
    wrong = 1;
  }
  const auto timed = std::make_shared<repeated_op<Op>>(detail::backend_access::open(where));
  return {[timed] { timed->run(); }, {{"items", timed->items()}, {"outputs", 1}, {"wrong", wrong}}};
}

}  // namespace

void add_operation_groups(const settings& chosen, std::vector<group>& groups) {
  detail::model_ops::for_each([&]<class Op>(std::type_identity<Op> /*op*/) {
    group& added = groups.emplace_back(group{std::string("op-") + Op::name, "block", "full-range"});
    for (const detail::kernel_table* each : chosen.variants) {
      added.cases.push_back({each->name, [each] { return prepared<Op>(backend_of(*each, 1)); }});
    }
  });
}

}  // namespace egg::bench
