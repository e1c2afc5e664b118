// The kernels and the optimiser. They need only xsimd.
#pragma once

#include "egg/es/optimizer.hpp"
#include "egg/es/statistics.hpp"
#include "egg/ops/list.hpp"
#include "egg/runtime/native.hpp"
