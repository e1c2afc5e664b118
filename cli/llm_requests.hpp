// What `egg llm` was asked for, and the commands that carry it out. The argument parser
// includes this, so it stays clear of the model.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "egg/train/sampling.hpp"

namespace egg {
class backend;
class pretrained_model;
}  // namespace egg

namespace egg::cli {

struct llm_request {
  std::string model;
  bool is_float32 = false;
  std::size_t batch = default_batch();
  std::string backend_name = "auto";
  std::optional<int> threads;
  bool json = false;

  static std::size_t default_batch();
  [[nodiscard]] std::filesystem::path folder() const;
  [[nodiscard]] backend open(const std::string& name) const;
  [[nodiscard]] pretrained_model load() const;
};

struct generate_request : llm_request {
  sample_options sampling{.length = 100};
  bool raw = false;
};

struct perplexity_request : llm_request {
  std::vector<std::string> paths;
  std::optional<std::size_t> max_tokens;
};

struct tokenize_request : llm_request {
  std::vector<std::string> paths;
  std::optional<std::string> out;
  bool force = false;
};

struct compare_request : llm_request {
  std::optional<std::string> prompt;
  std::optional<std::size_t> prompt_tokens;
  std::size_t length = 32;
  std::size_t runs = 3;
  std::size_t sequences = 0;
  std::vector<std::string> backends;
  std::optional<std::string> out;
  bool force = false;
};

int run(const generate_request& request);
int run(const perplexity_request& request);
int run(const tokenize_request& request);
int run(const compare_request& request);

}  // namespace egg::cli
