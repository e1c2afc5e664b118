// Compiled with flags that allow more than the EGG_FORCE_ macro asks for.

#include <egg/gemm.hpp>
#include <type_traits>

static_assert(std::is_same_v<egg::arch::native, egg::arch::EGG_EXPECTED_TAG>);
static_assert(
    std::is_same_v<egg::packed_weights<>,
                   egg::packed_weights<egg::dynamic, egg::dynamic, egg::arch::EGG_EXPECTED_TAG>>);
