// The kernels and the optimiser. They need only xsimd.
#pragma once

#include "egg/backend/native.hpp"
#include "egg/es/optimizer.hpp"
#include "egg/es/statistics.hpp"
#include "egg/kernels/attention.hpp"
#include "egg/kernels/cross_entropy.hpp"
#include "egg/kernels/elementwise.hpp"
#include "egg/kernels/gemm.hpp"
#include "egg/kernels/gru.hpp"
#include "egg/kernels/layernorm.hpp"
#include "egg/kernels/scaled_gemm.hpp"
