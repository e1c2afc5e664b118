// `auto` takes a GPU only where a brief timing shows it faster than the CPU. A small model's step
// can cost a GPU more in launches than a CPU needs for all of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "egg/train/trainer.hpp"
#include "gpu/host/choice.hpp"
#include "gpu/host/timing.hpp"

namespace egg::detail::gpu {

/// The seconds of a step that has that many members and tokens.
using step_timer = std::function<double(std::size_t members, std::size_t tokens)>;

/// A step's seconds, from steps of up to `trial_tokens`. Their population grows until it is the
/// real one, or until the members take most of a twentieth of a second. Further members are taken
/// to cost as the last did. The whole is then scaled by the tokens, since a GPU may launch for
/// each.
inline double estimated_seconds(std::size_t population, std::size_t tokens,
                                std::size_t trial_tokens, const step_timer& seconds_of) {
  const std::size_t few_tokens = min(tokens, trial_tokens);
  std::size_t fewer = 0;
  double before = 0;
  for (auto members = min<std::size_t>(population, 64);; members = min(4 * members, population)) {
    const double seconds = seconds_of(members, few_tokens);
    if (members == population || (fewer > 0 && seconds >= max(0.05, 2 * before))) {
      const double each = max(seconds - before, 0.0) / static_cast<double>(members - fewer);
      return (seconds + each * static_cast<double>(population - members)) *
             static_cast<double>(tokens) / static_cast<double>(few_tokens);
    }
    fewer = members;
    before = seconds;
  }
}

inline corpus random_text(const vocabulary& vocab, std::size_t size) {
  std::vector<std::uint32_t> ids(size);
  for (std::size_t i = 0; i < ids.size(); ++i)
    ids[i] = static_cast<std::uint32_t>(mix(0, i) % vocab.size());
  return corpus::from_tokens(ids, vocab);
}

/// The seconds that some work takes on a back end.
using backend_timer = std::function<double(const backend&)>;

/// Of a step. A trial leaves out its first step, which allocates.
inline backend_timer training_timer(const train_options& options, const vocabulary& vocab) {
  return [=](const backend& where) {
    const corpus text = random_text(vocab, 1 << 14);
    // The tables of so short a text would fit a CPU's caches.
    train_options trial = sized_for(options, 1 << 20);
    const auto trial_seconds = [&](std::size_t members, std::size_t tokens) {
      trial.optimizer.population = members;
      trial.tokens = tokens;
      trainer run(trial, text, where);
      run.step();
      return median_seconds(0.01, [&] { run.step(); });
    };
    return estimated_seconds(options.optimizer.population, options.tokens, 8, trial_seconds);
  };
}

/// Of scoring so many tokens, whose chunks are the members. The file must outlive it.
inline backend_timer evaluation_timer(const checkpoint& file, std::uint64_t total) {
  return [&file, total](const backend& where) {
    const std::unique_ptr<model_state> state = loaded_state(file, where);
    const auto trial_seconds = [&](std::size_t members, std::size_t tokens) {
      const corpus text = random_text(file.vocab(), members * tokens);
      const evaluation_chunks chunks(text.size(), whole_text, tokens);
      return seconds_taken(
          [&] { static_cast<void>(state->score(text, chunks, {0, members}, {})); });
    };
    // A GPU loads each kernel at its first launch.
    trial_seconds(1, 1);
    const evaluation_chunks all(max<std::uint64_t>(total, 1), whole_text);
    return estimated_seconds(all.count(), all.length(0), evaluated_together, trial_seconds);
  };
}

/// What a user has asked for, and what a rank may take of its host.
struct backend_wish {
  std::string name = "auto";
  std::optional<int> device{};
  std::optional<int> threads{};
  int local_rank = 0;
  int most_threads = max_threads;  ///< unless they are given
};

/// As `backend_choice::find`. Where that leaves the choice to egg, and there is a timer, a
/// GPU must beat the CPU.
inline backend faster_backend(const backend_choice& choice, const backend_wish& wish,
                              const backend_timer& seconds_on, std::ostream& warnings) {
  const auto with_threads = [&](const backend& where) {
    return where.with_threads(wish.threads.value_or(min(where.threads(), wish.most_threads)));
  };
  backend found = with_threads(choice.find(wish.name, wish.device, warnings, wish.local_rank));
  if (!seconds_on || wish.name != "auto" || wish.device || !names_a_gpu(found.name())) return found;

  // What no back end takes is refused here.
  backend cpu = with_threads(find_backend("auto"));
  const double on_cpu = seconds_on(cpu);
  try {
    if (seconds_on(found) < on_cpu) return found;
    warnings << "egg: " << cpu.name() << " is faster than " << found.name()
             << " for this model, so the CPU runs it\n";
  } catch (const error& refusal) {
    warnings << "egg: warning: " << refusal.what() << '\n';
  }
  return cpu;
}

}  // namespace egg::detail::gpu
