// egg-bench: runs the matrix through Google Benchmark, whose own flags it passes on.

#include <benchmark/benchmark.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <optional>
#include <regex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "bench/kernel_rows.hpp"
#include "bench/matrix.hpp"
#include "bench/peers/peers.hpp"
#include "egg/io/file_error.hpp"
#include "egg/portable.hpp"
#include "report/processor_name.hpp"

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

/// A pool's threads spin for a while after their work, and would take cores from another pool's.
void wait_for_idle_threads() {
  for (int tries = 0; tries < 200; ++tries) {
    const std::clock_t before = std::clock();
    // Linux may count another thread's time only at each tick of its timer.
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    if (std::clock() - before < CLOCKS_PER_SEC / 1000) return;
  }
}

/// Keeps the prepared cases of one family, through all of its rounds.
class case_timer {
 public:
  void time(benchmark::State& state, const family& owner, const bench_case& chosen) {
    if (owner_ != &owner) ready_.clear();
    owner_ = &owner;
    if (chosen.is_peer) state.counters["peer"] = 1;
    try {
      if (!ready_.contains(&chosen)) ready_[&chosen] = prepared(chosen);
    } catch (const std::exception& failure) {
      state.SkipWithError(failure.what());
      failed_ = failed_ || !chosen.is_peer;
      return;
    }
    const ready_case& ready = ready_[&chosen];
    if (std::exchange(on_own_threads_, chosen.has_own_threads) != chosen.has_own_threads) {
      wait_for_idle_threads();
    }
    // The last case has had the caches, and maybe the threads.
    if (!owner[0]->is_slow) ready.run();
    for ([[maybe_unused]] auto iteration : state) {
      ready.run();
      benchmark::ClobberMemory();
    }
    for (const auto& [name, value] : ready.counters) state.counters[name] = value;
  }

  bool failed() const { return failed_; }

 private:
  static ready_case prepared(const bench_case& chosen) {
    ready_case ready = chosen.prepare();
    detail::require(
        chosen.is_peer || !ready.counters.contains("wrong") || ready.counters.at("wrong") == 0,
        "the result differs from the reference");
    return ready;
  }

  const family* owner_ = nullptr;
  std::map<const bench_case*, ready_case> ready_;
  bool on_own_threads_ = false;
  bool failed_ = false;
};

std::string name_of(const group& owner, const bench_case& each) {
  return owner.kernel + "/" + owner.shape + "/" + owner.inputs + "/" + each.implementation +
         (each.is_static ? "/static" : "/dynamic") + "/threads:" + std::to_string(owner.threads);
}

struct timing {
  bool quick = false;
  bool halves_rounds = false;
  std::regex filter;
  std::optional<double> seconds;
};

struct schedule {
  int rounds;
  double seconds;  ///< of each case in a round, at least
};

constexpr int least_rounds = 3;

schedule schedule_of(const family& groups, const timing& chosen) {
  if (chosen.quick) return {least_rounds, 0.004};
  // Beside a step of seconds, a peer's short sample would see only one moment of the machine.
  schedule full = groups[0]->is_slow ? schedule{5, 0.5} : schedule{groups[0]->most_rounds, 0.005};
  if (chosen.halves_rounds) full.rounds = (full.rounds + 1) / 2;
  return full;
}

/// Returns how many cases it registered.
// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns what it registers
int register_family(const family& groups, const timing& chosen, case_timer& timer) {
  const auto [rounds, seconds] = schedule_of(groups, chosen);
  int count = 0;
  for (int round = 0; round < rounds; ++round) {
    for (const group* owner : groups) {
      for (const bench_case& each : owner->cases) {
        // These two are so slow that they would stretch every round.
        const bool lags = each.implementation == "reference" || each.implementation == "plain-loop";
        const std::string name = name_of(*owner, each);
        if ((lags && round >= least_rounds) || !std::regex_search(name, chosen.filter)) continue;
        ++count;
        benchmark::RegisterBenchmark(
            name.c_str(), [&](benchmark::State& state) { timer.time(state, groups, each); })
            ->MinTime(chosen.seconds.value_or(seconds))
            ->UseRealTime()
            ->Unit(benchmark::kMicrosecond);
      }
    }
  }
  return count;
}

void register_families(const std::vector<family>& families, const timing& chosen,
                       case_timer& timer) {
  int count = 0;
  for (std::size_t index = 0; index < families.size(); ++index) {
    count += register_family(families[index], chosen, timer);
    // The clock's speed drifts, so the peak, which comes first, is sampled all through the run.
    if (index % 16 == 15) register_family(families[0], chosen, timer);
  }
  if (count == 0) {
    throw option_error("--benchmark_filter matches no case: --benchmark_list_tests lists them");
  }
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

/// The caps that peers can be held to, each with the back ends that it leaves out.
std::map<std::string, std::set<std::string>> caps() {
  return {{"sse4", {"amx", "avx512-vnni", "avx512", "avx-vnni", "avx2"}},
          {"avx2", {"amx", "avx512-vnni", "avx512", "avx-vnni"}},
          {"avx-vnni", {"amx", "avx512-vnni", "avx512"}},
          {"avx512", {"amx", "avx512-vnni", "avx-vnni"}},
          {"avx512-vnni", {"amx"}}};
}

void choose_variants(settings& chosen, const std::string& widest) {
  std::set<std::string> left_out;
  if (!widest.empty()) {
    detail::find_kernels(widest);
    left_out = caps().at(widest);
  }
  chosen.with_native = !left_out.contains(native_name());
  const std::vector<std::string> names = usable_backends();
  if (chosen.quick && names.size() > 1) left_out.insert("reference");
  for (const std::string& name : names) {
    if (!left_out.contains(name)) chosen.variants.push_back(&detail::find_kernels(name));
  }
}

/// The back ends that get a process each, the best first. The reference shares the best one's.
std::vector<std::string> separate_backends(const settings& chosen) {
  std::vector<std::string> names;
  for (const detail::kernel_table* each : chosen.variants) {
    if (names.empty() || each->name != std::string("reference")) names.emplace_back(each->name);
  }
  return names;
}

/// Returns whether it is narrower than the best, which keeps the reference and `native`.
bool keep_only(settings& chosen, const std::string& only) {
  const std::vector<std::string> names = separate_backends(chosen);
  if (std::ranges::find(names, only) == names.end()) {
    throw option_error("--only names no back end of this run: --list-backends lists them");
  }
  const bool is_narrower = only != names.front();
  std::erase_if(chosen.variants, [&](const detail::kernel_table* each) {
    return each->name != only && (is_narrower || each->name != std::string("reference"));
  });
  if (is_narrower) chosen.with_native = false;
  return is_narrower;
}

/// Leaves out the peers that cannot be kept to that back end's instructions.
void drop_wider_peers(std::vector<group>& groups, const std::string& backend) {
  const bool has_cap = caps().contains(backend);
  for (group& each : groups) {
    std::erase_if(each.cases, [&](const bench_case& timed) {
      return timed.is_peer && (!has_cap || escapes_limit(timed.implementation, backend));
    });
  }
}

bool is_cut(const std::string& path) {
  std::ifstream file(path);
  std::string last;
  for (std::string line; std::getline(file, line);) last = line;
  return last != "}";
}

int run(int argc, char** argv) {
  settings chosen;
  timing timed;
  std::string widest;
  std::string only;
  bool lists_backends = false;
  std::string filter;
  std::string out;
  CLI::App app(
      "Times every kernel and training step on every back end, beside the installed peers. "
      "Google Benchmark's other flags work too.");
  app.set_version_flag("--version", "egg-bench " EGG_VERSION);
  app.add_flag("--quick", chosen.quick, "Fewer and shorter rounds, without the slowest cases");
  app.add_flag("--software-gpus", chosen.with_software_gpus, "Also time a software Vulkan device");
  app.add_option("--widest", widest, "Keep egg and its peers to this back end's instructions")
      ->check(CLI::IsMember(caps()));
  app.add_option("--only", only, "Time this back end alone, beside peers kept to its instructions");
  app.add_flag("--list-backends", lists_backends, "List the back ends that --only takes, and stop");
  app.add_option("--text", chosen.text, "What steps read, in place of random letters");
  app.add_option("--trained", chosen.trained,
                 "Checkpoints of presets, whose weights are timed too");
  app.add_option("--benchmark_filter", filter, "Only the cases whose names match this expression");
  app.add_option("--benchmark_min_time", timed.seconds, "The seconds of each sample, at least")
      ->check(CLI::Range(1e-6, 3600.0));
  app.add_option("--benchmark_out", out,
                 "A file for the samples, which `egg report` reads. One that exists is replaced");
  app.allow_extras();
  try {
    app.parse(argc, argv);
    timed.filter = filter;
    timed.quick = chosen.quick;
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& mistake) {
    throw option_error(mistake.what());
  } catch (const std::regex_error& mistake) {
    throw option_error(std::string("--benchmark_filter: ") + mistake.what());
  }
  std::vector<std::string> extras = app.remaining();
  if (!out.empty()) {
    extras.insert(extras.end(), {"--benchmark_out=" + out, "--benchmark_out_format=json"});
  }
  std::vector<char*> arguments = {argv[0]};
  for (std::string& each : extras) arguments.push_back(each.data());
  auto count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return 2;

  choose_variants(chosen, widest);
  if (lists_backends) {
    for (const std::string& name : separate_backends(chosen)) std::cout << name << '\n';
    return 0;
  }
  const bool is_narrower = !only.empty() && keep_only(chosen, only);
  // The narrower back ends are the slow ones, and each needs its peers timed again.
  timed.halves_rounds = is_narrower;
  const std::string cap = is_narrower ? only : widest;
  if (!cap.empty()) limit_peers(cap);
  chosen.threads = {1};
  if (reference_backend().threads() > 1) chosen.threads.push_back(reference_backend().threads());
  std::vector<group> groups;
  add_peak_groups(chosen, groups);
  add_kernel_groups(chosen, groups);
  add_network_groups(chosen, groups);
  add_scaled_groups(chosen, groups);
  add_layer_groups(chosen, groups);
  add_attention_groups(chosen, groups);
  add_operation_groups(chosen, groups);
  add_step_groups(chosen, groups);
  if (!is_narrower) add_gpu_groups(chosen, groups);
  if (!cap.empty() && cap != usable_backends().front()) drop_wider_peers(groups, cap);
  case_timer timer;
  const std::vector<family> families = families_of(groups);
  register_families(families, timed, timer);

  benchmark::AddCustomContext("processor", report::processor_name());
  benchmark::AddCustomContext("compiler", EGG_COMPILER);
  benchmark::AddCustomContext("egg_version", EGG_VERSION);
  benchmark::AddCustomContext("mode", chosen.quick ? "quick" : "full");
  benchmark::AddCustomContext("widest_backend", widest.empty() ? "none" : widest);
  if (!only.empty()) benchmark::AddCustomContext("backend", only);
  benchmark::AddCustomContext("native", native_name());
  benchmark::AddCustomContext("peers", peer_versions());
  benchmark::AddCustomContext("text", chosen.text.empty()
                                          ? "random letters"
                                          : std::filesystem::path(chosen.text).filename().string());
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  // Google Benchmark ignores a write that fails, so a full disk shows only as a cut file.
  if (std::filesystem::is_regular_file(out) && is_cut(out)) {
    detail::throw_file_error(out, "it was not written in full: free some space, and run again");
  }
  return timer.failed() ? 1 : 0;
}

}  // namespace
}  // namespace egg::bench

int main(int argc, char** argv) try {
  return egg::bench::run(argc, argv);
} catch (const std::exception& failure) {
  std::cerr << "egg-bench: " << failure.what() << '\n';
  return dynamic_cast<const egg::option_error*>(&failure) != nullptr ? 2 : 1;
}
