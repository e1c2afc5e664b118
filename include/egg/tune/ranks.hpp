// Shares a list of trials among ranks, which all end with the results that one process would have.
#pragma once

#include <cstddef>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "egg/es/saved.hpp"
#include "egg/tune/trials.hpp"

namespace egg::detail::inline EGG_TARGET {

/// `run(some)` gives the results of some trials. If it throws on any rank, all throw, so that none
/// waits for ever. `stage` must be the same on all.
template <class Run>
trial_results run_on_ranks(const tune_ranks& ranks, std::span<const trial> trials,
                           const std::string& stage, const Run& run) {
  if (ranks.count == 1) return run(trials);
  const auto start = [&](std::size_t rank) { return trials.size() * rank / ranks.count; };
  byte_writer out;
  std::exception_ptr failure;
  try {
    const trial_results own = run(trials.first(start(ranks.index + 1)).subspan(start(ranks.index)));
    out(stage);
    trial_results::transfer(out, own);
  } catch (...) {
    failure = std::current_exception();
    out.bytes.clear();
  }
  const std::vector<std::vector<std::byte>> gathered = ranks.all_gather(out.bytes);
  if (failure) std::rethrow_exception(failure);
  require(gathered.size() == ranks.count, "tune: all_gather must give the bytes of every rank");
  trial_results all;
  for (std::size_t rank = 0; rank < ranks.count; ++rank) {
    if (gathered[rank].empty())
      throw error("tune: rank " + std::to_string(rank) + " has stopped: see its error");
    byte_reader in{gathered[rank]};
    require(in.text(in.word()) == stage,
            "tune: the ranks differ: start all with the same model, examples, options and state");
    trial_results part;
    trial_results::transfer(in, part);
    all.append(part);
  }
  return all;
}

}  // namespace egg::detail::inline EGG_TARGET
