#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/backend/native.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/data_order.hpp"
#include "egg/io/corpus.hpp"
#include "egg/train/baselines.hpp"
#include "egg/train/checkpoint.hpp"
#include "egg/train/language_model.hpp"
#include "egg/train/memory.hpp"
#include "egg/train/model_runner.hpp"
#include "egg/train/options.hpp"

namespace egg {

namespace detail {

/// Both members of a pair take the mean of their states, in which their perturbations cancel.
inline void share_within_pairs(matrix_view<std::int8_t> states) {
  const std::size_t size = states.cols();
  for (std::size_t member = 0; member < states.rows(); member += 2) {
    std::int8_t* plus = states.row(member);
    std::int8_t* minus = states.row(member + 1);
    for (std::size_t k = 0; k < size; ++k) {
      plus[k] = minus[k] = static_cast<std::int8_t>((plus[k] + minus[k]) >> 1);
    }
  }
}

}  // namespace detail

struct step_statistics {
  double bits_per_byte = 0;  ///< the mean over the perturbed members, on the text that they read
  double bits_per_token = 0;
};

/// Trains a language model. The options and the text alone decide the weights after any step.
class trainer {
 public:
  trainer(const train_options& options, corpus text, const backend& where = native_backend())
      : text_(std::move(text)),
        model_(new_model(options, text_, where)),
        fingerprint_(text_.fingerprint()),
        states_(detail::state_bytes(options)),
        runners_(*model_.network_, *model_.optimizer_, options.optimizer.population,
                 options.tokens) {}

  /// Resumes a run exactly. `text` must be the text that it was trained on.
  static trainer load(const std::filesystem::path& path, corpus text,
                      const backend& where = native_backend()) {
    const detail::checkpoint file(path);
    trainer resumed(file.options(), std::move(text), where);
    if (resumed.fingerprint_ != file.corpus_fingerprint()) {
      detail::throw_file_error(path,
                               "it was trained on another corpus: give the same training text and "
                               "vocabulary, and hold out the same part");
    }
    file.restore(*resumed.model_.optimizer_);
    if (!resumed.states_.empty()) file.restore_states(resumed.states_.data());
    return resumed;
  }

  /// Every member reads its tokens; its fitness is minus its loss; the optimiser does the rest.
  step_statistics step() {
    const train_options& options = model_.options();
    optimizer& search = *model_.optimizer_;
    const population members = search.ask();
    const detail::data_order order(options.optimizer.seed, options.tokens, steps(), text_.size());
    const std::size_t state_size = detail::state_layers(options) * options.model.width;

    runners_.cover([&](detail::model_runner& runner, std::size_t first, std::size_t count) {
      for (std::size_t m = 0; m < count; m += 2) {
        runner.assign_text(m, 2, text_, order.position((first + m) / options.group),
                           options.tokens);
      }
      runner.send_text();
      const matrix_view<std::int8_t> states(states_.data() + first * state_size, count, state_size);
      members.load(runner.members(), first);
      runner.load_states(states);
      runner.score_tokens(0, options.tokens);
      runner.store_states(states);
      if (options.shared_state) detail::share_within_pairs(states);
      search.tell_slice(runner.members(), runner.fitness(count));
    });

    search.finish_step();
    const detail::reading_totals totals = runners_.take_totals();
    return {totals.bits_per(std::max<std::uint64_t>(totals.bytes, 1)),
            totals.bits_per(members.size() * options.tokens)};
  }

  [[nodiscard]] evaluation evaluate(const corpus& text,
                                    std::uint64_t max_tokens = whole_text) const {
    return model_.evaluate(text, max_tokens);
  }

  /// Replaces `path` in one step, so that a crash or a full disk leaves the old file whole.
  void save(const std::filesystem::path& path) const {
    detail::save_checkpoint(path, model_.options(), model_.optimizer(), states_, fingerprint_,
                            text_.vocab());
  }

  [[nodiscard]] const language_model& model() const { return model_; }
  [[nodiscard]] std::uint64_t steps() const { return model_.optimizer().steps(); }
  [[nodiscard]] std::string weights_hash() const { return model_.optimizer().weights_hash(); }

 private:
  static language_model new_model(const train_options& options, const corpus& text,
                                  const backend& where) {
    detail::require_valid(options);
    detail::require(text.size() > 0, "trainer: the corpus is empty");
    detail::require_memory(detail::training_bytes(options, text.vocab(), where.threads()));
    return {options, text.vocab(), where,
            options.model.head_bias ? detail::frequency_bias(text) : std::vector<std::int8_t>{}};
  }

  corpus text_;
  language_model model_;
  std::string fingerprint_;
  detail::aligned_buffer<std::int8_t> states_;  // members × layers × width
  detail::runner_pool runners_;
};

}  // namespace egg
