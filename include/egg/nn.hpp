// The layers of a network, and the matmuls that they are built with.
#pragma once

#include "egg/gemm.hpp"
#include "egg/ops/activate.hpp"
#include "egg/ops/attention.hpp"
#include "egg/ops/cross_entropy.hpp"
#include "egg/ops/dot_product_attention.hpp"
#include "egg/ops/embed.hpp"
#include "egg/ops/float_activation.hpp"
#include "egg/ops/float_norm.hpp"
#include "egg/ops/float_rope.hpp"
#include "egg/ops/gru.hpp"
#include "egg/ops/layernorm.hpp"
#include "egg/ops/perturb_vector.hpp"
#include "egg/ops/quantize.hpp"
#include "egg/ops/rescale.hpp"
#include "egg/ops/rope.hpp"
#include "egg/ops/softmax.hpp"
