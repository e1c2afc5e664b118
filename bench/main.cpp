// egg-bench: runs the matrix through Google Benchmark, whose own flags it passes on.

#include <benchmark/benchmark.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "bench/kernel_rows.hpp"
#include "bench/matrix.hpp"
#include "bench/peers/peers.hpp"

namespace egg::bench {
namespace {

using family = std::vector<const group*>;

std::vector<family> families_of(const std::vector<group>& groups) {
  std::vector<family> families;
  for (const group& each : groups) {
    const auto known = std::ranges::find_if(families, [&](const family& members) {
      return !each.family.empty() && members[0]->family == each.family &&
             members[0]->inputs == each.inputs && members[0]->threads == each.threads;
    });
    (known == families.end() ? families.emplace_back() : *known).push_back(&each);
  }
  return families;
}

/// Keeps the prepared cases of one family, through all of its rounds.
class case_timer {
 public:
  void time(benchmark::State& state, const family& owner, const bench_case& chosen) {
    if (owner_ != &owner) ready_.clear();
    owner_ = &owner;
    if (!ready_.contains(&chosen)) ready_[&chosen] = chosen.prepare();
    const ready_case& ready = ready_[&chosen];
    if (!chosen.is_peer && ready.counters.contains("wrong") && ready.counters.at("wrong") > 0) {
      state.SkipWithError("the result differs from the reference");
      failed_ = true;
      return;
    }
    // The last case has had the caches, and maybe the threads.
    if (!owner[0]->is_slow) ready.run();
    for ([[maybe_unused]] auto iteration : state) {
      ready.run();
      benchmark::ClobberMemory();
    }
    for (const auto& [name, value] : ready.counters) state.counters[name] = value;
    if (chosen.is_peer) state.counters["peer"] = 1;
  }

  bool failed() const { return failed_; }

 private:
  const family* owner_ = nullptr;
  std::map<const bench_case*, ready_case> ready_;
  bool failed_ = false;
};

std::string name_of(const group& owner, const bench_case& each) {
  return owner.kernel + "/" + owner.shape + "/" + owner.inputs + "/" + each.implementation +
         (each.is_static ? "/static" : "/dynamic") + "/threads:" + std::to_string(owner.threads);
}

struct schedule {
  int rounds;
  double seconds;  ///< of each case in a round, at least
};

constexpr int least_rounds = 3;

schedule schedule_of(const family& groups, bool quick) {
  if (quick) return {least_rounds, 0.004};
  // Beside a step of seconds, a peer's short sample would see only one moment of the machine.
  return groups[0]->is_slow ? schedule{5, 0.5} : schedule{21, 0.005};
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns what it registers
void register_family(const family& groups, bool quick, case_timer& timer) {
  const auto [rounds, seconds] = schedule_of(groups, quick);
  for (int round = 0; round < rounds; ++round) {
    for (const group* owner : groups) {
      for (const bench_case& each : owner->cases) {
        // These two are so slow that they would stretch every round.
        const bool lags = each.implementation == "reference" || each.implementation == "plain-loop";
        if (lags && round >= least_rounds) continue;
        benchmark::RegisterBenchmark(
            name_of(*owner, each).c_str(),
            [&](benchmark::State& state) { timer.time(state, groups, each); })
            ->MinTime(seconds)
            ->UseRealTime()
            ->Unit(benchmark::kMicrosecond);
      }
    }
  }
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

std::string processor_name() {
  std::ifstream facts("/proc/cpuinfo");
  std::map<std::string, std::string> values;
  for (std::string line; std::getline(facts, line) && line.find(':') != std::string::npos;) {
    values[CLI::detail::trim_copy(line.substr(0, line.find(':')))] =
        CLI::detail::trim_copy(line.substr(line.find(':') + 1));
  }
  if (!values.contains("model name")) return "unknown";
  return values["model name"] + " (family " + values["cpu family"] + ", model " + values["model"] +
         ")";
}

/// Leaves out the back ends before `widest`, and for a quick run the reference.
void choose_variants(settings& chosen, const std::string& widest) {
  chosen.variants = detail::usable_variants();
  if (!widest.empty()) {
    const auto first = std::ranges::find(chosen.variants, &detail::find_variant(widest));
    chosen.with_native = widest == native_name();
    chosen.variants.erase(chosen.variants.begin(), first);
    limit_peers(widest);
  }
  if (chosen.quick && chosen.variants.size() > 1) chosen.variants.pop_back();
}

int run(int argc, char** argv) {
  settings chosen;
  std::string widest;
  CLI::App app(
      "Times every kernel and training step on every back end, beside the installed peers. "
      "Google Benchmark's flags work too, such as --benchmark_out=FILE.json and "
      "--benchmark_filter=REGEX.");
  app.add_flag("--quick", chosen.quick, "Fewer and shorter rounds, without the slowest cases");
  app.add_option("--widest", widest, "Keep egg and its peers to this back end's instructions");
  app.add_option("--text", chosen.text, "What steps read, in place of random letters");
  app.add_option("--trained", chosen.trained,
                 "Checkpoints of presets, whose weights are timed too");
  app.allow_extras();
  CLI11_PARSE(app, argc, argv);
  std::vector<std::string> extras = app.remaining();
  std::vector<char*> arguments = {argv[0]};
  for (std::string& each : extras) arguments.push_back(each.data());
  auto count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return 2;

  choose_variants(chosen, widest);
  chosen.threads = {1};
  if (reference_backend().threads() > 1) chosen.threads.push_back(reference_backend().threads());
  std::vector<group> groups;
  add_peak_groups(chosen, groups);
  add_kernel_groups(chosen, groups);
  add_step_groups(chosen, groups);
  case_timer timer;
  const std::vector<family> families = families_of(groups);
  for (const family& each : families) register_family(each, chosen.quick, timer);

  benchmark::AddCustomContext("processor", processor_name());
  benchmark::AddCustomContext("compiler", EGG_COMPILER);
  benchmark::AddCustomContext("egg_version", EGG_VERSION);
  benchmark::AddCustomContext("mode", chosen.quick ? "quick" : "full");
  benchmark::AddCustomContext("widest_backend", widest.empty() ? "none" : widest);
  benchmark::AddCustomContext("native", native_name());
  benchmark::AddCustomContext("peers", peer_versions());
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return timer.failed() ? 1 : 0;
}

}  // namespace
}  // namespace egg::bench

int main(int argc, char** argv) try {
  return egg::bench::run(argc, argv);
} catch (const std::exception& failure) {
  std::cerr << "egg-bench: " << failure.what() << '\n';
  return 1;
}
