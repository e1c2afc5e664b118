// The CSV that `egg train --log` writes and `egg report --log` reads.
#pragma once

#include <cstddef>
#include <string_view>

namespace egg::report {

inline constexpr std::string_view log_header =
    "step,seconds,member_tokens,member_tokens_per_second,train_bits_per_byte,"
    "validation_bits_per_byte\n";

inline constexpr std::size_t step_column = 0;
inline constexpr std::size_t seconds_column = 1;
inline constexpr std::size_t rate_column = 3;
inline constexpr std::size_t training_column = 4;
inline constexpr std::size_t held_out_column = 5;

}  // namespace egg::report
