// What `egg gpt2` was asked for, and the commands that carry it out.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/model_folder.hpp"
#include "egg/gpt2.hpp"
#include "gpu/host/choice.hpp"

namespace egg::cli {

struct gpt2_request {
  std::string model = "gpt2";
  gpt2_options options;
  std::string backend_name = "auto";
  std::optional<int> threads;
  bool json = false;

  [[nodiscard]] std::filesystem::path folder() const { return model_folder(model); }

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
