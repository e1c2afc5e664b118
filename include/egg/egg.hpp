// The kernels and the optimiser. They need only xsimd.
#pragma once

#include "egg/es.hpp"
#include "egg/gemm.hpp"
#include "egg/nn.hpp"
