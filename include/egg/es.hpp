// The optimiser, and the back ends that it runs on.
#pragma once

#include "egg/es/optimizer.hpp"
#include "egg/es/statistics.hpp"
#include "egg/runtime/native.hpp"
