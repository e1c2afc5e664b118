// What `egg gpt2` was asked for, and the commands that carry it out.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "egg/gpt2.hpp"
#include "gpu/host/choice.hpp"

namespace egg::cli {

struct gpt2_request {
  std::string model = "gpt2";
  gpt2_options options;
  std::string backend_name = "auto";
  std::optional<int> threads;
  bool json = false;

  /// A folder, or else a name under ./models, with or without its publisher. A mistyped path must
  /// not pass for a name.
  [[nodiscard]] std::filesystem::path folder() const {
    namespace fs = std::filesystem;
    fs::path given =
        model.size() > 1 && model.ends_with('/') ? fs::path(model).parent_path() : fs::path(model);
    const fs::path publisher = given.parent_path();
    std::error_code ignored;
    const bool is_name =
        !given.empty() &&
        (publisher.empty() || (!publisher.has_parent_path() && !fs::exists(publisher, ignored)));
    fs::path named = "models" / given.filename();
    if (is_name && !fs::exists(given / "vocab.json", ignored) &&
        fs::exists(named / "vocab.json", ignored) && is_from(named, publisher))
      return named;
    if (fs::is_directory(given, ignored)) return given;
    if (is_name && publisher.empty() && fs::is_directory(named, ignored)) return named;
    detail::throw_file_error(given,
                             "--model is no folder, here or under ./models: name the folder that "
                             "holds config.json, or get one with scripts/download-gpt2");
  }

  /// scripts/download-gpt2 leaves a file that is named after the publisher.
  static bool is_from(const std::filesystem::path& folder, const std::filesystem::path& publisher) {
    std::error_code ignored;
    return publisher.empty() || exists(folder / (".from-" + publisher.string()), ignored);
  }

  [[nodiscard]] backend open(const std::string& name) const {
    if (detail::gpu::names_a_gpu(name)) {
      throw option_error("GPT-2 runs on the CPU alone, and not on " + name +
                         ": give --backend auto");
    }
    if (!threads) return find_backend(name);
    detail::require_in_range("threads (--threads, or GPT2_MATMUL_THREADS)", *threads, 1,
                             detail::max_threads);
    return find_backend(name).with_threads(*threads);
  }

  [[nodiscard]] gpt2_model load() const {
    return gpt2_model::load(folder(), options, open(backend_name));
  }
};

struct generate_request : gpt2_request {
  sample_options sampling{.length = 100};
  bool raw = false;
};

struct perplexity_request : gpt2_request {
  std::vector<std::string> paths;
  std::optional<std::size_t> max_tokens;
};

struct tokenize_request : gpt2_request {
  std::vector<std::string> paths;
  std::optional<std::string> out;
  bool force = false;
};

struct compare_request : gpt2_request {
  std::optional<std::string> prompt;
  std::optional<std::size_t> prompt_tokens;
  std::size_t length = 32;
  std::size_t runs = 3;
  std::vector<std::string> backends;
  std::optional<std::string> out;
  bool force = false;
};

int run(const generate_request& request);
int run(const perplexity_request& request);
int run(const tokenize_request& request);
int run(const compare_request& request);

}  // namespace egg::cli
