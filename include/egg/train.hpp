// Everything in egg.hpp, and the language model with its trainer. They add zstd and nlohmann-json.
#pragma once

#include "egg/distributed/team_trainer.hpp"
#include "egg/egg.hpp"
#include "egg/io/corpus.hpp"
#include "egg/train/baselines.hpp"
#include "egg/train/language_model.hpp"
#include "egg/train/options.hpp"
#include "egg/train/trainer.hpp"
