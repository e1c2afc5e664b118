#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "egg/train/training_run.hpp"

namespace egg {

/// Trains a language model. The options and the text alone decide the weights after any step.
class trainer {
 public:
  template <class Arch = arch::preferred>
  EGG_PER_TARGET trainer(const train_options& options, const corpus& text,
                         const backend& where = preferred_backend<Arch>())
      : run_(std::make_unique<detail::training_run>(options, text, where,
                                                    options.optimizer.population)) {}

  /// Resumes a run exactly. `text` must be the text that it was trained on.
  template <class Arch = arch::preferred>
  EGG_PER_TARGET static trainer load(const std::filesystem::path& path, const corpus& text,
                                     const backend& where = preferred_backend<Arch>()) {
    const detail::checkpoint file(path);
    trainer resumed(file.options(), text, where);
    resumed.run_->restore_weights(file, path);
    resumed.run_->restore_states(file);
    return resumed;
  }

  /// A new run from a checkpoint's weights, on any text with their vocabulary. The options must
  /// have the checkpoint's architecture, which `language_model::options` gives.
  template <class Arch = arch::preferred>
  EGG_PER_TARGET static trainer start_from(const std::filesystem::path& path,
                                           const train_options& options, const corpus& text,
                                           const backend& where = preferred_backend<Arch>()) {
    const detail::checkpoint file(path);
    trainer started(detail::options_to_start_from(file, options), text, where);
    started.run_->start_from(file, path);
    return started;
  }

  /// Every member reads its tokens; its fitness is minus its loss; the optimiser does the rest.
  EGG_PER_TARGET step_statistics step() { return run_steps(1).front(); }

  /// The same as that many calls of `step`. A GPU takes up to 64 before the host waits for it.
  EGG_PER_TARGET std::vector<step_statistics> run_steps(std::size_t count) {
    return run_->run_steps(count);
  }

  [[nodiscard]] EGG_PER_TARGET evaluation evaluate(const corpus& text,
                                                   std::uint64_t max_tokens = whole_text,
                                                   const progress_callback& progress = {}) const {
    return model().evaluate(text, max_tokens, progress);
  }

  /// Replaces `path` in one step, so that a crash or a full disk leaves the old file whole. A
  /// resumed run's file is as private as the one that it came from.
  EGG_PER_TARGET void save(const std::filesystem::path& path) const {
    detail::atomic_file file(path, run_->source_access());
    run_->write_to(file, run_->states());
    file.commit();
  }

  [[nodiscard]] EGG_PER_TARGET const language_model& model() const { return run_->model(); }
  [[nodiscard]] EGG_PER_TARGET std::uint64_t steps() const { return model().optimizer().steps(); }
  [[nodiscard]] EGG_PER_TARGET std::string weights_hash() const {
    return model().optimizer().weights_hash();
  }

  EGG_MOVABLE(trainer);

 private:
  std::unique_ptr<detail::training_run> run_;
};

}  // namespace egg
