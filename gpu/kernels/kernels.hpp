// Every kernel: an overload of `run` for each of `all_tasks`.
#pragma once

#include "gpu/kernels/attention.hpp"
#include "gpu/kernels/credits.hpp"
#include "gpu/kernels/draws.hpp"
#include "gpu/kernels/fitness.hpp"
#include "gpu/kernels/fused/gru.hpp"
#include "gpu/kernels/fused/head.hpp"
#include "gpu/kernels/fused/mlp.hpp"
#include "gpu/kernels/gradient.hpp"
#include "gpu/kernels/matmul.hpp"
#include "gpu/kernels/noise.hpp"
#include "gpu/kernels/rows.hpp"
#include "gpu/kernels/tokens.hpp"
