#include "report/benchmark_run.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <span>
#include <string_view>
#include <utility>

#include "egg/io/input_file.hpp"
#include "egg/io/strict_json.hpp"

namespace egg::report {
namespace {

using nlohmann::json;

// Far above a full run's needs, and low enough that any file is judged within seconds.
constexpr std::size_t mebibyte_limit = 64;
constexpr int depth_limit = 32;
constexpr std::size_t case_limit = 20000;
constexpr std::size_t implementation_limit = 64;
constexpr std::size_t name_limit = 256;

std::string read_text(detail::input_file& file) {
  std::string text;
  std::vector<char> buffer(1 << 16);
  for (std::span<char> part;
       text.size() <= mebibyte_limit << 20 && !(part = file.read(buffer)).empty();) {
    text.append(part.data(), part.size());
  }
  return text;
}

/// Google Benchmark writes NaN and Infinity, which JSON lacks, for statistics such as the relative
/// deviation of a counter that is always zero. They become null.
std::string without_non_finite(std::string_view text) {
  std::string valid;
  for (bool in_string = false; !text.empty();) {
    std::size_t length = in_string && text.front() == '\\' ? 2 : 1;
    std::string_view written = text.substr(0, length);
    if (written == "\"") in_string = !in_string;
    for (const std::string_view word : {"NaN", "-NaN", "Infinity", "-Infinity"}) {
      if (in_string || word.front() != text.front() || !text.starts_with(word)) continue;
      length = word.size();
      written = "null";
    }
    valid += written;
    text.remove_prefix(std::min(length, text.size()));
  }
  return valid;
}

std::string text_field(const json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

/// A missing number is 0. The bounds keep every rate and ratio finite.
double number_field(const json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end()) return 0;
  const double value = found->is_number() ? found->get<double>() : -1;
  if (value != 0 && (value < 1e-20 || value > 1e20)) {
    throw error(fmt::format("`{}` is neither 0 nor a number from 1e-20 to 1e20", key));
  }
  return value;
}

double seconds_of(const json& sample) {
  const std::map<std::string, double> units{{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}};
  const auto unit = units.find(text_field(sample, "time_unit"));
  detail::require(unit != units.end(), "`time_unit` is not ns, us, ms or s");
  const double time = number_field(sample, "real_time");
  detail::require(time > 0, "`real_time` is missing or zero");
  return time * unit->second;
}

std::pair<workload, std::string> parse_name(const std::string& name) {
  if (name.size() > name_limit) {
    throw error(fmt::format("a name is longer than {} bytes", name_limit));
  }
  std::vector<std::string> parts(1);
  for (const char byte : name) {
    if (byte == '/') {
      parts.emplace_back();
    } else {
      parts.back() += byte;
    }
  }
  constexpr std::string_view prefix = "threads:";
  if (parts.size() >= 6 && (parts[4] == "dynamic" || parts[4] == "static") &&
      parts[5].starts_with(prefix)) {
    int threads = 0;
    const char* end = parts[5].data() + parts[5].size();
    if (std::from_chars(parts[5].data() + prefix.size(), end, threads).ptr == end && threads > 0) {
      return {{parts[0], parts[1], parts[2], threads},
              parts[4] == "static" ? parts[3] + "/static" : parts[3]};
    }
  }
  throw error("the name '" + name +
              "' is not KERNEL/SHAPE/INPUTS/IMPLEMENTATION/dynamic|static/threads:N");
}

/// Only what describes the machine and the build; never the host's name or the program's path.
std::map<std::string, std::string> read_context(const json& context) {
  std::map<std::string, std::string> facts;
  for (const char* key : {"date", "processor", "compiler", "egg_version", "mode", "widest_backend",
                          "native", "peers", "text"}) {
    facts[key] = text_field(context, key);
  }
  for (const char* key : {"num_cpus", "mhz_per_cpu"}) {
    const double value = number_field(context, key);
    if (value > 0) facts[key] = fmt::format("{:.0f}", value);
  }
  if (const auto caches = context.find("caches"); caches != context.end()) {
    std::string& text = facts["caches"];
    for (const json& cache : *caches) {
      text += fmt::format("{}L{:.0f} {} {:.0f} KiB", text.empty() ? "" : ", ",
                          number_field(cache, "level"), text_field(cache, "type"),
                          number_field(cache, "size") / 1024);
    }
  }
  std::erase_if(facts, [](const auto& fact) { return fact.second.empty(); });
  return facts;
}

class run_builder {
 public:
  /// The samples that follow come from a later process, which timed that back end and its peers.
  void start_process(std::string backend) {
    detail::require(!backend.empty() && backend.size() <= name_limit,
                    "an entry after the first names no `backend`");
    backend_ = std::move(backend);
    ++run_.processes;
  }

  void add(const json& sample) {
    auto [work, name] = parse_name(text_field(sample, "name"));
    if (!backend_.empty() && name != backend_) name += '@' + backend_;
    if (!run_.cases.contains(work)) run_.workloads.push_back(work);
    measurement& result = run_.cases[work][name];
    std::vector<double>& times = seconds_[&result];
    if (seconds_.size() > case_limit) {
      throw error(fmt::format("it has more than {} cases", case_limit));
    }

    // A failed sample has no counters, so being a peer is learnt from the others.
    implementation& owner = implementation_named(name);
    if (number_field(sample, "peer") > 0) owner.peer = true;
    const double wrong = number_field(sample, "wrong");
    if (wrong > 0) owner.exact = false;
    result.wrong = std::max(result.wrong, wrong);
    result.outputs = std::max({result.outputs, wrong, number_field(sample, "outputs")});

    if (const auto failed = sample.find("error_occurred");
        failed != sample.end() && *failed == true) {
      result.failure = text_field(sample, "error_message");
      return;
    }
    times.push_back(seconds_of(sample));
    result.macs = number_field(sample, "macs");
    result.items = number_field(sample, "items");
    // Without a count of its work, an iteration is the item.
    if (result.macs == 0 && result.items == 0) result.items = 1;
    if (sample.contains("bounded_share")) {
      result.bounded_share = number_field(sample, "bounded_share");
      detail::require(*result.bounded_share <= 1, "`bounded_share` is above 1");
    }
  }

  benchmark_run finish(const json& context) && {
    for (const auto& [result, times] : seconds_) {
      if (result->failure) continue;
      result->samples = times.size();
      result->seconds = quantile(times, 0.5);
      result->least_seconds = std::ranges::min(times);
      std::vector<double> logarithms = times;
      for (double& time : logarithms) time = std::log(time);
      result->noise = quantile(logarithms, 0.75) - quantile(logarithms, 0.25);
    }
    // Clang warns of a deprecated call inside libstdc++ 12's stable_partition.
    std::vector<implementation> peers = run_.implementations;
    std::erase_if(peers, std::not_fn(&implementation::peer));
    std::erase_if(run_.implementations, std::mem_fn(&implementation::peer));
    run_.implementations.insert(run_.implementations.end(), peers.begin(), peers.end());
    run_.context = read_context(context);
    return std::move(run_);
  }

 private:
  implementation& implementation_named(const std::string& name) {
    const auto found = std::ranges::find(run_.implementations, name, &implementation::name);
    const std::size_t process = run_.processes - 1;
    if (found != run_.implementations.end()) {
      if (found->process != process) throw error("two of its entries time '" + name + "'");
      return *found;
    }
    if (run_.implementations.size() == implementation_limit) {
      throw error(fmt::format("it has more than {} implementations", implementation_limit));
    }
    return run_.implementations.emplace_back(implementation{.name = name, .process = process});
  }

  benchmark_run run_;
  std::string backend_;  ///< empty for the first process
  std::map<measurement*, std::vector<double>> seconds_;
};

void add_process(run_builder& builder, json& process, bool is_first) {
  detail::require(process.is_object() && process["benchmarks"].is_array(),
                  "it has no `benchmarks` list");
  if (!is_first) builder.start_process(text_field(process["context"], "backend"));

  // Interleaving shuffles the samples; `family_index` keeps the order of registration.
  std::multimap<double, const json*> samples;
  for (const json& entry : process["benchmarks"]) {
    if (text_field(entry, "run_type") != "iteration") continue;
    samples.emplace(number_field(entry, "family_index"), &entry);
  }
  detail::require(!samples.empty(), "it has no timed sample");
  for (const auto& [family, sample] : samples) builder.add(*sample);
}

benchmark_run parse_run(const std::string& text) {
  if (text.size() > mebibyte_limit << 20) {
    throw error(fmt::format("it is larger than {} MiB", mebibyte_limit));
  }
  json root = detail::parse_strict_json(without_non_finite(text), depth_limit);
  if (!root.is_structured()) {
    throw error(
        fmt::format("it is not a whole JSON object or list, repeats a key, or nests deeper than {}",
                    depth_limit));
  }
  if (root.is_object()) root = json::array({std::move(root)});
  detail::require(!root.empty(), "it has no timed sample");
  run_builder builder;
  for (json& process : root) add_process(builder, process, &process == &root.front());
  return std::move(builder).finish(root.front()["context"]);
}

}  // namespace

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double position = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   position - std::floor(position));
}

benchmark_run read_benchmark_run(const std::filesystem::path& path) {
  detail::input_file file(path);
  const std::string text = read_text(file);
  try {
    return parse_run(text);
  } catch (const error& cause) {
    detail::throw_file_error(
        path, std::string(cause.what()) +
                  ": give the JSON of a finished egg-bench run, or a training log after --log");
  }
}

}  // namespace egg::report
