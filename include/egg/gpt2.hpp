// <egg/llm.hpp> under GPT-2's names.
#pragma once

#include "egg/llm.hpp"

namespace egg {

using gpt2_model = pretrained_model;
using gpt2_options = pretrained_options;
using gpt2_precision = pretrained_precision;
using gpt2_score = perplexity_score;
using gpt2_tokenizer = bpe_tokenizer;

}  // namespace egg
