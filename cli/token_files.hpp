// Whether a command reads text or token ids, and with which vocabulary.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/vocabulary.hpp"
#include "egg/train/evaluation.hpp"

namespace egg::cli {

/// Why a score is given only per token.
inline constexpr const char* unknown_lengths =
    "the vocabulary has U+FFFD for some of these tokens, so their length in bytes is unknown";

/// Null where it is unknown, as the NaN of `bits_per_byte` is in JSON.
inline nlohmann::json json_bytes(const evaluation& score) {
  return score.bytes > 0 ? nlohmann::json(score.bytes) : nlohmann::json();
}

/// `stored` is the checkpoint's, if the command has one.
template <class Request>
vocabulary resolve_vocabulary(const Request& request, const std::optional<vocabulary>& stored) {
  const bool gives_ids = !request.token_files.empty();
  if (stored && stored->is_bytes() == gives_ids) {
    throw option_error(gives_ids
                           ? "the checkpoint was trained on bytes: give text, not --tokens-file"
                           : "the checkpoint was trained on token ids: give --tokens-file");
  }
  if (request.vocab && !gives_ids) {
    throw option_error("--vocab is for token ids: give them with --tokens-file");
  }
  if (!request.vocab) {
    if (gives_ids && !stored) throw option_error("--tokens-file needs its vocabulary: add --vocab");
    return stored.value_or(vocabulary());
  }
  vocabulary given = vocabulary::load(*request.vocab);
  if (stored && given != *stored) {
    detail::throw_file_error(*request.vocab,
                             "it is not the checkpoint's vocabulary: leave out --vocab");
  }
  return given;
}

template <class Request>
std::vector<std::filesystem::path> named_inputs(const Request& request) {
  const std::vector<std::string>& names =
      request.token_files.empty() ? request.paths : request.token_files;
  return {names.begin(), names.end()};
}

}  // namespace egg::cli
