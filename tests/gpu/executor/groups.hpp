// What a runtime calls around each group that it runs on fibres. instructions.cpp defines them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace egg::detail::gpu {

/// Before each group. With `is_faulty`, every matrix instruction gets one sum wrong.
void prepare_group(std::uint32_t index, std::uint32_t wave_size, std::size_t shared_bytes,
                   bool is_faulty);

/// After each group. Throws if it left a copy or a matmul running.
void finish_group();

}  // namespace egg::detail::gpu
