// Products of real networks, as M × N × K: rows of activations, outputs, and inputs.
#pragma once

#include <string>

#include "bench/operands.hpp"

namespace egg::bench {

struct network_shape {
  const char* name;
  shape size;
  /// Its activations come from a ReLU, so their zero point is 0 and about half of them are 0.
  bool follows_relu = false;

  std::string label() const { return std::string(name) + '-' + size.label(); }
};

/// A name starts with its kind, so that a filter can choose a kind.
inline constexpr network_shape network_shapes[] = {
    // A row for each sequence that is being decoded.
    {"decode-smollm2-135m-up", {1, 1536, 576}},
    {"decode-llama3-1b-up", {1, 8192, 2048}},
    {"decode-qwen2-1.5b-down", {2, 1536, 8960}},
    {"decode-llama2-7b-query", {4, 4096, 4096}},
    {"decode-gpt2-qkv", {8, 2304, 768}},
    {"decode-llama2-7b-up", {16, 11008, 4096}},
    // A row for each token.
    {"prompt-llama3-1b-query", {512, 2048, 2048}},
    {"prompt-phi3-mini-qkv", {256, 9216, 3072}},
    {"prompt-llama2-7b-down", {128, 4096, 11008}},
    {"bert-base-query", {128, 768, 768}},
    {"bert-large-up", {384, 4096, 1024}},
    // 14 × 14 patches and the class token.
    {"vit-b16-qkv", {197, 2304, 768}},
    {"vit-b16-down", {197, 768, 3072}},
    // A row for each output pixel of a 224 × 224 image. K is the window times the input channels.
    {"conv-resnet50-stem", {12544, 64, 147}},
    {"conv-resnet50-first-3x3", {3136, 64, 576}, true},
    {"conv-resnet50-last-3x3", {49, 512, 4608}, true},
    {"conv-mobilenet2-project", {3136, 24, 144}, true},
    // A row for each image of a batch.
    {"classify-lenet5-head", {64, 10, 84}, true},
    {"classify-cifar-resnet18-head", {256, 10, 512}, true}};

}  // namespace egg::bench
