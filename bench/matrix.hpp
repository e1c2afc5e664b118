// The benchmark matrix: groups of cases that do the same work, timed in interleaved rounds so that
// a machine's slow moments fall on all of them alike.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "egg/portable.hpp"
#include "egg/runtime/backend.hpp"

namespace egg {
class corpus;
struct train_options;
}  // namespace egg

namespace egg::bench {

struct settings {
  bool quick = false;
  bool with_software_gpus = false;
  std::vector<const detail::kernel_table*> variants;  ///< best first
  bool with_native = true;
  std::vector<int> threads;
  std::string text;
  std::vector<std::string> trained;
};

using work = std::function<void()>;

/// A case whose result has been checked. Counters are for one run of the work: `macs`, `items`,
/// the `outputs` that were compared, and how many were `wrong`.
struct ready_case {
  work run;
  std::map<std::string, double> counters;
};

struct bench_case {
  std::string implementation;
  std::function<ready_case()> prepare;
  bool is_peer = false;
  bool is_static = false;
  bool has_own_threads = false;  ///< a pool that is not OpenMP's
};

struct group {
  std::string kernel;
  std::string shape;
  std::string inputs;
  int threads = 1;
  bool is_slow = false;  ///< takes seconds, so gets fewer rounds
  std::vector<bench_case> cases{};
  /// Groups that name the same family share their rounds, since the report compares them.
  std::string family{};
  int most_rounds = 21;
};

/// A value that a group's cases share. It is made for the first of them that runs, and freed with
/// the last.
template <class T>
class shared_lazily {
 public:
  explicit shared_lazily(std::function<std::shared_ptr<T>()> make) : make_(std::move(make)) {}

  std::shared_ptr<T> operator()() const {
    std::shared_ptr<T> value = held_->lock();
    if (!value) *held_ = value = make_();
    return value;
  }

 private:
  std::function<std::shared_ptr<T>()> make_;
  std::shared_ptr<std::weak_ptr<T>> held_ = std::make_shared<std::weak_ptr<T>>();
};

inline backend backend_of(const detail::kernel_table& chosen, int threads) {
  return detail::backend_access::unchecked(chosen).with_threads(threads);
}

/// What steps read.
corpus step_text(const settings& chosen);
/// A short step, since the reference would take minutes over a whole one. Its members fill more
/// than two of a CPU's widest blocks.
train_options for_check(train_options options);
std::map<std::string, double> step_counters(const train_options& options,
                                            std::size_t member_tokens);

void add_gpu_groups(const settings& chosen, std::vector<group>& groups);
void add_peak_groups(const settings& chosen, std::vector<group>& groups);
void add_kernel_groups(const settings& chosen, std::vector<group>& groups);
void add_network_groups(const settings& chosen, std::vector<group>& groups);
void add_scaled_groups(const settings& chosen, std::vector<group>& groups);
void add_layer_groups(const settings& chosen, std::vector<group>& groups);
void add_attention_groups(const settings& chosen, std::vector<group>& groups);
void add_operation_groups(const settings& chosen, std::vector<group>& groups);
void add_step_groups(const settings& chosen, std::vector<group>& groups);

}  // namespace egg::bench
