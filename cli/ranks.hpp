// What `egg train` does only because it is one of several ranks.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cli/requests.hpp"
#include "cli/texts.hpp"
#include "egg/distributed/team.hpp"
#include "egg/distributed/team_trainer.hpp"
#include "egg/io/system.hpp"
#include "gpu/host/faster_backend.hpp"

namespace egg::cli {

/// The ranks of a host take its GPUs in turn, and by default divide the cores that they share.
inline backend open_among(const team& ranks, const backend_request& request, train_options options,
                          const vocabulary& vocab) {
  struct claim {
    std::size_t rank;
    detail::processor_set processors;
    bool wants_gpu;
  };
  const detail::membership& present = detail::team_access::of(ranks).ranks;
  const claim own = {ranks.rank(), detail::allowed_processors(),
                     request.name == "auto" || detail::gpu::names_a_gpu(request.name)};
  int neighbours = 0;
  int on_same_cores = 0;
  int local_rank = 0;
  for (const claim& each : ranks.gather(own)) {
    if (present.host_of(each.rank) != present.host_of(own.rank)) continue;
    ++neighbours;
    on_same_cores += each.processors == own.processors ? 1 : 0;
    local_rank += each.wants_gpu && each.rank < own.rank ? 1 : 0;
  }
  std::size_t& members = options.optimizer.population;
  members = 2 * detail::ceil_div(members / 2, ranks.size());
  const auto threads = neighbours == 1
                           ? std::nullopt
                           : std::optional(detail::usable_threads(on_same_cores, neighbours));
  return request.open(detail::gpu::training_timer(options, vocab), local_rank, threads);
}

inline void refuse_standard_input(const train_request& request, const team& ranks) {
  if (ranks.size() == 1) return;
  if (std::ranges::count(named_inputs(request), "-") + std::ranges::count(request.valid, "-") == 0)
    return;
  throw option_error("only one rank could read standard input: give a file that all can read");
}

/// What decides the weights is compared by the trainer.
inline void require_same_request(const train_request& request, const texts& inputs,
                                 const team& ranks) {
  if (ranks.size() == 1) return;
  const auto spelled = [](const auto& value) { return value ? detail::spelled(*value) : "unset"; };
  detail::team_access::of(ranks).require_same(
      {{"steps", spelled(request.steps)},
       {"seconds", spelled(request.seconds)},
       {"save-every", spelled(request.save_every)},
       {"rank-timeout", detail::spelled(request.rank_timeout)},
       {"held-out fingerprint", inputs.held_out.fingerprint()}},
      "give every rank the same options and files");
}

/// An object for each rank that is present.
inline nlohmann::json describe_ranks(const team& ranks, const team_trainer& run,
                                     const backend& where) {
  detail::session& session = detail::team_access::of(ranks);
  const nlohmann::json own = {{"rank", ranks.rank()},
                              {"host", session.ranks.host_of(ranks.rank())},
                              {"backend", where.name()},
                              {"threads", where.threads()},
                              {"members", run.own_part().members},
                              {"bytes_sent_per_step", run.own_part().bytes_sent}};
  nlohmann::json all = nlohmann::json::array();
  for (const std::string& each : session.gather(own.dump()))
    all.push_back(nlohmann::json::parse(each));
  return all;
}

/// Ranks that are alike are counted together.
inline std::string summarize_ranks(const nlohmann::json& all) {
  std::map<std::string, int> kinds;
  for (const nlohmann::json& each : all) {
    ++kinds[fmt::format("back end {}, threads {}", each.at("backend").get<std::string>(),
                        each.at("threads").get<int>())];
  }
  if (all.size() == 1) return kinds.begin()->first;
  std::string text = fmt::format("ranks {}:", all.size());
  for (const auto& [kind, count] : kinds) text += fmt::format(" {} with {};", count, kind);
  text.pop_back();
  return text;
}

}  // namespace egg::cli
