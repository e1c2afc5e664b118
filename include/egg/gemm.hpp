// The matmuls, and their packed weights.
#pragma once

#include "egg/core/quantized.hpp"
#include "egg/core/workers.hpp"
#include "egg/ops/batched_gemm.hpp"
#include "egg/ops/gemm.hpp"
#include "egg/ops/scaled_gemm.hpp"
