// The optimisers, and the back ends that they run on.
#pragma once

#include "egg/es/optimizer.hpp"
#include "egg/es/real/optimizer.hpp"
#include "egg/es/statistics.hpp"
#include "egg/runtime/native.hpp"
