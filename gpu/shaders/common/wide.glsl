// Unsigned integers of 128 bits.
#ifndef EGG_WIDE_GLSL
#define EGG_WIDE_GLSL

#include "threads.glsl"

struct wide {
  uint64_t low;
  uint64_t high;
};

wide widened(uint64_t value) { return wide(value, 0UL); }
wide load_wide(address from) {
  return wide(uint64_t(load_long(from, 0)), uint64_t(load_long(from, 1)));
}

bool is_less(wide first, wide second) {
  return first.high != second.high ? first.high < second.high : first.low < second.low;
}

wide plus(wide first, wide second) {
  const uint64_t low = first.low + second.low;
  return wide(low, first.high + second.high + (low < first.low ? 1UL : 0UL));
}

wide minus(wide first, wide second) {
  return wide(first.low - second.low,
              first.high - second.high - (first.low < second.low ? 1UL : 0UL));
}

// Shifts are by 1 to 63 bits.
wide shifted_left(wide value, uint bits) {
  return wide(value.low << bits, value.high << bits | value.low >> (64 - bits));
}

wide shifted_right(wide value, uint bits) {
  return wide(value.low >> bits | value.high << (64 - bits), value.high >> bits);
}

wide times(wide first, uint64_t second) {
  const uint64_t lower = uint(first.low);
  const uint64_t upper = first.low >> 32;
  const wide middle = plus(widened(lower * (second >> 32)), widened(upper * uint(second)));
  return plus(wide(lower * uint(second), upper * (second >> 32) + first.high * second),
              shifted_left(middle, 32));
}

/// The denominator is below 2¹²⁷.
wide long_division(wide numerator, wide denominator) {
  wide rest = widened(0UL);
  // The quotient's bits enter as the numerator's leave.
  for (uint bit = 0; bit < 128; ++bit) {
    rest = plus(shifted_left(rest, 1), widened(numerator.high >> 63));
    numerator = shifted_left(numerator, 1);
    if (is_less(rest, denominator)) continue;
    rest = minus(rest, denominator);
    numerator.low += 1;
  }
  return numerator;
}

#endif
