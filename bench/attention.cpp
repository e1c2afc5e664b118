// Attention on rows, for whole windows and for one token, and in a block, as training runs it.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "bench/attention_operands.hpp"
#include "bench/kernel_rows.hpp"
#include "bench/matrix.hpp"
#include "bench/peers/peers.hpp"

namespace egg::bench {
namespace {

/// A peer rounds its own way, so its outputs may be this far from egg's.
constexpr int peer_tolerance = 3;

std::string label_of(attention_shape size) {
  return std::to_string(size.sequences) + "x" + std::to_string(size.heads) + "x" +
         std::to_string(size.keys) + "x" + std::to_string(size.head_size);
}

struct attention_problem {
  explicit attention_problem(attention_shape size) : in{size} {
    bind_attention<arch::scalar>(in)();
    expected = in.out.values;
  }

  attention_operands in;
  detail::aligned_buffer<std::int8_t> expected;
};

ready_case compared(const std::shared_ptr<attention_problem>& given, const work& run,
                    int tolerance) {
  double wrong = 0;
  for (std::size_t i = 0; i < given->expected.size(); ++i) {
    wrong += std::abs(given->in.out.values[i] - given->expected[i]) > tolerance ? 1 : 0;
  }
  return {[given, run] { run(); },
          {{"macs", given->in.size.macs()},
           {"outputs", static_cast<double>(given->expected.size())},
           {"wrong", wrong}}};
}

group row_group(const settings& chosen, attention_shape size) {
  group result{size.queries == 1 ? "attention-decode" : "attention", label_of(size), typical.name};
  const shared_lazily<attention_problem> shared(
      [=] { return std::make_shared<attention_problem>(size); });
  const auto checked = [=](auto bind) {
    return [=] {
      const auto given = shared();
      given->in.out.values.assign(given->expected.size(), 0);
      const work run = bind(given->in);
      run();
      return compared(given, run, 0);
    };
  };
  for (const detail::kernel_table* each : chosen.variants) {
    result.cases.push_back({each->name, checked([each](attention_operands& in) {
                              return chosen_variant::pinned(*each,
                                                            bind_attention<chosen_variant>(in));
                            })});
  }
  for (const bool is_static : {false, true}) {
    if (!chosen.with_native || (is_static && size.head_size != static_head_size)) continue;
    const auto bind = [=](attention_operands& in) { return native_attention(in, is_static); };
    result.cases.push_back({"native", checked(bind), false, is_static});
  }
  for (const attention_peer& each : attention_peers()) {
    const auto prepare = [=] {
      const auto given = shared();
      return compared(given, each.bind(given->in), peer_tolerance);
    };
    result.cases.push_back({each.name, prepare, true});
  }
  return result;
}

/// Every member reads a window, a position at a time. It is the same token each time,
/// since writing a new one into the block would take longer than attending to it.
class block_window {
 public:
  block_window(attention_shape size, const backend& where)
      : size_(size),
        device_(detail::backend_access::open(where)),
        members_(device_->make_block({})),
        qkv_(members_->make_activations(3 * size.width())),
        attend_(detail::attend_op{members_->make_activations(size.width()), qkv_,
                                  members_->make_cache(size.keys, size.width()), size.heads}) {
    members_->write(qkv_, 0, random_matrix(members_->members(), 3 * size.width(), 1, 16).view());
  }

  void run() {
    for (std::size_t done = 0; done < size_.sequences; done += members_->members()) {
      for (std::size_t position = 0; position < size_.keys; ++position) {
        members_->run(attend_, {position, 1});
      }
    }
  }

  /// The first two members' last outputs, from inputs that differ at every position.
  std::vector<std::int8_t> sample() {
    for (std::size_t position = 0; position < size_.keys; ++position) {
      members_->write(qkv_, 0, random_matrix(2, 3 * size_.width(), position, 16).view());
      members_->run(attend_, {position, 1});
    }
    std::vector<std::int8_t> rows(2 * size_.width());
    members_->read({output_of(attend_)}, 0,
                   matrix_view<std::int8_t>(rows.data(), 2, size_.width()));
    return rows;
  }

 private:
  attention_shape size_;
  std::unique_ptr<detail::device> device_;
  std::unique_ptr<detail::block> members_;
  detail::activations qkv_;
  detail::operation attend_;
};

group block_group(const settings& chosen, attention_shape size) {
  group result{"attention-block", label_of(size), typical.name};
  for (const detail::kernel_table* each : chosen.variants) {
    const auto prepare = [=]() -> ready_case {
      const auto window = std::make_shared<block_window>(size, backend_of(*each, 1));
      const bool is_right = window->sample() == block_window(size, reference_backend()).sample();
      return {[window] { window->run(); },
              {{"macs", size.macs()}, {"outputs", 1}, {"wrong", is_right ? 0 : 1}}};
    };
    result.cases.push_back({each->name, prepare});
  }
  return result;
}

}  // namespace

void add_attention_groups(const settings& chosen, std::vector<group>& groups) {
  // The d-eggs preset's, the small transformer's, and a long window.
  constexpr attention_shape d_eggs{64, 4, 64, 64, 64};
  constexpr attention_shape small{256, 2, 16, 16, 16};
  constexpr attention_shape longer{1, 4, 1024, 1024, 64};
  groups.push_back(row_group(chosen, d_eggs));
  groups.push_back(row_group(chosen, {64, 4, 1, 64, 64}));
  groups.push_back(block_group(chosen, d_eggs));
  if (chosen.quick) return;
  groups.push_back(row_group(chosen, small));
  groups.push_back(row_group(chosen, longer));
  groups.push_back(row_group(chosen, {1, 12, 1, 1024, 64}));
  groups.push_back(block_group(chosen, small));
}

}  // namespace egg::bench
