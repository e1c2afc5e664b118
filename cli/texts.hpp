// The text that `egg train` trains on, and the text that it holds out.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "cli/later_files.hpp"
#include "cli/output_files.hpp"
#include "cli/requests.hpp"
#include "cli/token_files.hpp"
#include "cli/train_setup.hpp"
#include "egg/io/corpus.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/file_identity.hpp"
#include "egg/io/loaded_files.hpp"
#include "egg/train/text_length.hpp"

namespace egg::cli {

struct texts {
  corpus training;
  corpus held_out;
  /// Scores are per token, because the length in bytes of some token is unknown.
  bool is_per_token = false;
  /// The run was told to train on a held-out file, or resumes one that did.
  bool trains_on_held_out = false;

  /// Of an `evaluation` or of `step_statistics`.
  template <class Score>
  [[nodiscard]] double bits_of(const Score& score) const {
    return is_per_token ? score.bits_per_token : score.bits_per_byte;
  }

  [[nodiscard]] const char* unit() const { return is_per_token ? "token" : "byte"; }
};

inline std::vector<fs::path> corpus_paths(const train_request& request) {
  if (std::vector<fs::path> named = named_inputs(request); !named.empty()) return named;
  for (const char* name : {"input.txt.zst", "input.txt"}) {
    if (fs::exists(name)) return {name};
  }
  throw error("there is no ./input.txt.zst or ./input.txt: name the text to train on");
}

class text_loader {
 public:
  text_loader(const train_request& request, const run_plan& plan)
      : request_(&request), plan_(&plan), paths_(corpus_paths(request)) {
    // Whatever this process prints is its log too.
    selection_ = {.is_text = plan.vocab.is_bytes(),
                  .ignored = {"/dev/stdout", "/dev/stderr"},
                  .reserved = {plan.vocab.stored()}};
    if (!request.valid.empty()) hold_out({request.valid.begin(), request.valid.end()});
    selection_.excluded = detail::path_patterns(request.exclude);
    selection_.may_be_globbed = true;
  }

  /// A resumed run gets the text that it started on, or an error.
  [[nodiscard]] texts load() const {
    if (!request_->resume) return load(selection_);
    try {
      return resumed(selection_);
    } catch (const error&) {
      if (std::optional<texts> found = resumed_on_whole_folders()) return *std::move(found);
      throw;
    }
  }

 private:
  static std::set<detail::file_identity> identities_of(const std::vector<fs::path>& paths) {
    std::set<detail::file_identity> found;
    for (const fs::path& path : paths) {
      if (const auto identity = detail::file_identity::of_regular(path)) found.insert(*identity);
    }
    return found;
  }

  void hold_out(const std::vector<fs::path>& valid) {
    const auto files = std::make_shared<const detail::loaded_files>(valid, selection_);
    held_out_ = corpus::from_loaded(files, plan_->vocab);
    // In `egg train FILE --valid FILE` there is nothing else that could have been meant.
    const std::set<detail::file_identity> named = identities_of(valid);
    if (std::ranges::all_of(paths_, [&](const fs::path& path) {
          const auto identity = detail::file_identity::of_regular(path);
          return identity && named.contains(*identity);
        })) {
      return;
    }
    for (std::size_t index = 0; index < files->names().size(); ++index) {
      selection_.ignored.push_back(files->names()[index]);
      selection_.reserved.push_back(files->contents(index));
    }
  }

  [[nodiscard]] texts load(const detail::file_selection& selection) const {
    const corpus whole = corpus::from_loaded(
        std::make_shared<const detail::loaded_files>(paths_, selection), plan_->vocab);
    const std::uint64_t least = std::max<std::uint64_t>(100, 2 * plan_->options.tokens);
    if (whole.size() < least) {
      detail::throw_file_error(
          paths_.front() == "-" ? "standard input" : paths_.front(),
          fmt::format("the corpus is too short, at {} {}: give at least {}", whole.size(),
                      plan_->vocab.is_bytes() ? "bytes" : "tokens", least));
    }
    texts found = {whole, held_out_};
    if (request_->valid.empty()) {
      const std::uint64_t kept = whole.size() - whole.size() / 20;
      found = {whole.slice(0, kept), whole.slice(kept, whole.size() - kept)};
    } else {
      std::set<detail::file_identity> trained = identities_of(whole.files());
      std::set<detail::file_identity> shared = identities_of(held_out_.files());
      trained.merge(shared);  // which leaves behind what both have
      found.trains_on_held_out = !shared.empty();
    }
    found.is_per_token =
        !detail::has_known_length(found.held_out) || !detail::has_known_length(found.training);
    return found;
  }

  [[nodiscard]] texts resumed(const detail::file_selection& selection) const {
    texts found = load(selection);
    if (found.training.fingerprint() != plan_->corpus_fingerprint) {
      const fs::path checkpoint = request_->resume.value_or("");
      detail::throw_other_corpus(checkpoint, likely_new_files(found.training.files(), checkpoint));
    }
    return found;
  }

  /// A checkpoint of release 0.1.0 has the fingerprint of every file in its folders, whatever each
  /// held. What egg has written there since then is not among them.
  [[nodiscard]] std::optional<texts> resumed_on_whole_folders() const {
    const auto can_be_read_again = [](const fs::path& path) {
      std::error_code ignored;
      return path != "-" && (fs::is_regular_file(path, ignored) || fs::is_directory(path, ignored));
    };
    if (!std::ranges::all_of(paths_, can_be_read_again)) return std::nullopt;
    detail::file_selection all = {.takes_all = true,
                                  .excluded = selection_.excluded,
                                  .ignored = {"/dev/stdout", "/dev/stderr"}};
    for (const auto& output : {request_->resume, request_->out, request_->log}) {
      if (!output) continue;
      all.ignored.insert(all.ignored.end(), {*output, with_tag(*output, best_tag)});
    }
    const found_outputs outputs =
        find_outputs(detail::expand_folders(paths_, all.excluded), plan_->corpus_fingerprint);
    all.ignored.insert(all.ignored.end(), outputs.trained_on_it.begin(),
                       outputs.trained_on_it.end());
    // The run read the oldest of the other outputs. Each try reads the whole corpus, so only the
    // likely counts are tried: few of them are new, or few are old.
    constexpr std::size_t few = 3;
    for (std::size_t dropped = 0; dropped <= outputs.others.size(); ++dropped) {
      if (dropped > 0) all.ignored.push_back(outputs.others[dropped - 1]);
      if (dropped > few && outputs.others.size() - dropped > few) continue;
      if (std::optional<texts> found = try_resuming(all)) return found;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<texts> try_resuming(const detail::file_selection& selection) const {
    try {
      return resumed(selection);
    } catch (const error&) {
      return std::nullopt;
    }
  }

  const train_request* request_;
  const run_plan* plan_;
  std::vector<fs::path> paths_;
  corpus held_out_;  // it owns what `selection_` reserves
  detail::file_selection selection_;
};

inline std::vector<fs::path> files_read(const train_request& request, const texts& inputs) {
  std::vector<fs::path> files = inputs.training.files();
  files.insert(files.end(), inputs.held_out.files().begin(), inputs.held_out.files().end());
  if (request.config) files.emplace_back(*request.config);
  if (request.init) files.emplace_back(*request.init);
  if (request.vocab) files.emplace_back(*request.vocab);
  return files;
}

}  // namespace egg::cli
