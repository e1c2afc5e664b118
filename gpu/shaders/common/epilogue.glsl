// All that happens to 16 sums between the matmul and memory; see `matmul_options`.
// It comes after the matmul's `output_kind`.
#ifndef EGG_EPILOGUE_GLSL
#define EGG_EPILOGUE_GLSL

#include "fixed_point.glsl"

struct fragment {
  uint row;
  uint member;
  uint col;
};

bool is_inside(fragment at) { return at.row < task.rows && at.col < task.cols; }

/// This thread's row's x·b. The whole group must call it.
int projection(fragment at, uint term);

/// Adds (x·b) a to the sums. The whole group must call it.
void add_low_rank(fragment at, inout int values[unit]) {
  // Each half of a projection, times a byte and summed over 64 terms, fits 32 bits.
  int lows[unit];
  int highs[unit];
  UNROLLED(i, unit) lows[i] = highs[i] = 0;
  int64_t size = 0;
  for (uint r = 0; r < task.rank; ++r) {
    const int factor = projection(at, r);
    size += abs(factor);
    const address a = row_of(task.a, at.member >> task.paired) + r * task.cols + at.col;
    const uvec4 bytes = is_inside(at) ? load_unit(a) : uvec4(0);
    UNROLLED(i, unit) {
      lows[i] += half_in(uint(factor), 0) * byte_of(bytes, i);
      highs[i] += ((factor + (1 << 15)) >> 16) * byte_of(bytes, i);
    }
  }
  // Up to 2²³, a whole term is within 2³⁰, and so needs neither 64 bits nor its clip.
  if (size * task.multiplier <= (1L << 23)) {
    UNROLLED(i, unit) {
      const int term = int((uint(highs[i]) << 16) + uint(lows[i]));
      values[i] += (term * task.multiplier) >> task.shift;
    }
    return;
  }
  UNROLLED(i, unit) {
    const int64_t term = int64_t(highs[i]) * 65536 + lows[i];
    values[i] += int(clip((term * task.multiplier) >> task.shift, 1L << 30));
  }
}

void divide(fragment at, inout int values[unit]) {
  if (task.sum_bias == 0) {
    UNROLLED(i, unit) values[i] = rescale(values[i], task.divisor);
    return;
  }
  UNROLLED(i, unit) {
    const int64_t sum = int64_t(values[i]) + load_int(task.sum_bias, at.col + i);
    values[i] = multiply_rounded(int(clip(sum >> task.divisor.shift, 32768L)), task.divisor);
  }
}

void follow_with_gru(uint64_t offset, int values[unit]) {
  const uvec4 state = load_unit(task.state + offset);
  int next[unit];
  if (task.gated != 0) {
    UNROLLED(i, unit) next[i] = gated_state(values[i], byte_of(state, i));
    store_bytes(task.gated + offset, next);
    return;
  }
  const uvec4 forget = load_unit(task.forget + offset);
  UNROLLED(i, unit) next[i] = blended_state(byte_of(forget, i), values[i], byte_of(state, i));
  const uvec4 residual = task.residual != 0 ? load_unit(task.residual + offset) : uvec4(0);
  store_bytes(task.state + offset, next);
  if (task.residual == 0) return;
  UNROLLED(i, unit) next[i] = clip8(byte_of(residual, i) + next[i]);
  store_bytes(task.residual + offset, next);
}

void finish_fragment(fragment at, int values[unit]) {
  const uint64_t offset = task.out_stride * at.row + at.col;
  if (output_kind == matmul_output_gradient) {
    UNROLLED(i, unit) {
      if (at.col + i < task.cols) atomic_add(task.out_ + 8 * offset, i, values[i]);
    }
    return;
  }
  const uvec4 addend = task.addend != 0 ? load_unit(task.addend + offset) : uvec4(0);
  const uvec4 bias =
      task.bias.data != 0 ? load_unit(row_of(task.bias, at.member) + at.col) : uvec4(0);
  if (output_kind == matmul_output_sums) {
    UNROLLED(i, 4) {
      store_unit(task.out_ + 4 * offset + i * unit,
                 uvec4(uint(values[4 * i]), uint(values[4 * i + 1]), uint(values[4 * i + 2]),
                       uint(values[4 * i + 3])));
    }
    return;
  }
  divide(at, values);
  if (output_kind == matmul_output_words) {
    UNROLLED(i, unit)
    values[i] = saturate16(saturate16(values[i] + byte_of(addend, i)) + byte_of(bias, i));
    store_halves(task.out_ + 2 * offset, values);
    return;
  }
  UNROLLED(i, unit) {
    values[i] =
        clamp(clip8(values[i]) + byte_of(addend, i) + byte_of(bias, i), task.floor, int8_limit);
  }
  if (task.gelu != 0) {
    UNROLLED(i, unit) values[i] = gelu(values[i]);
  }
  if (task.state != 0) follow_with_gru(offset, values);
  store_bytes(task.out_ + offset, values);
}

#endif
