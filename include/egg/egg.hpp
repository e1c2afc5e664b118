// The kernels and the optimiser. They need only xsimd.
#pragma once

#include "egg/es/optimizer.hpp"
#include "egg/es/statistics.hpp"
#include "egg/ops/attention.hpp"
#include "egg/ops/cross_entropy.hpp"
#include "egg/ops/elementwise.hpp"
#include "egg/ops/gemm.hpp"
#include "egg/ops/gru.hpp"
#include "egg/ops/layernorm.hpp"
#include "egg/ops/scaled_gemm.hpp"
#include "egg/runtime/native.hpp"
