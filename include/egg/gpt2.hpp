// Pretrained GPT-2 models and their tokeniser. Link the CMake target egg::gpt2.
#pragma once

#include "egg/io/gpt2_tokenizer.hpp"
#include "egg/train/gpt2_model.hpp"
