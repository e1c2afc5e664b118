#version 460
// The update of reference/row_update.hpp, by the read that owns each row. It clears the row's sums.

#include "common/fixed_point.glsl"
#include "common/threads.glsl"
#include "common/wide.glsl"

const int64_t largest_row_squares = 1L << 60;

int bits_of(uint64_t value) {
  return uint(value >> 32) != 0 ? 33 + findMSB(uint(value >> 32)) : 1 + findMSB(uint(value));
}

int64_t up_to(int64_t value, int64_t limit) {
  return value < 0 ? 0L : value > limit ? limit : value;
}

struct row_step {
  int multiplier;
  int shift;
  int shrink;
};

row_step next_row_step(address step_address, address state_address, int64_t square, int dropped) {
  update_step_at given = update_step_at(step_address);
  row_state_at state = row_state_at(state_address);
  const int64_t now = int64_t(given.number) + 1;
  const int64_t elapsed = now - up_to(state.next_step, now);
  const int64_t squares = up_to(
      up_to(state.squares, largest_row_squares) + (square << (2 * dropped)), largest_row_squares);
  state.squares = squares;
  state.next_step = now;

  const uint64_t total = uint64_t(squares) + 65536;
  const int halved = max(bits_of(total) - 30, 0) / 2;
  const uint64_t size = uint64_t(divide_by_root(given.rate, uint(total >> (2 * halved))));
  const int cut = max(bits_of(size) - 15, 0);
  const wide whole = shifted_right(
      times(times(widened(size), uint64_t(given.shrink)), uint64_t(elapsed)), uint(43 + halved));
  const uint64_t decay = is_less(whole, widened(1UL << 24)) ? whole.low : 1UL << 24;
  return row_step(int(size >> cut), clamp(16 + halved - dropped - cut, 0, 30),
                  int((decay << 15) / (decay + 32768)));
}

void run() {
  const uint read = global_thread();
  const uint index = read / task.reads.examples;
  if (index >= task.reads.count || load_word(task.reads.owners, read) == 0) return;
  const address found = row_of(task.reads.tables, credited_table_size, index);
  credited_table_at table = credited_table_at(found);
  const uint cols = uint(task.reads.cols);
  const uint row = load_word(task.reads.rows, read);
  const address sums = row_of(table.sums, 4 * cols, row);
  const address weights = row_of(table.weights, cols, row);
  const address master_bits = row_of(table.master_bits, 2 * cols, row);
  store_word(table.reads, row, 0U);

  uint peak = 0;
  for (uint k = 0; k < cols; ++k) peak |= uint(load_int(sums, k) ^ (load_int(sums, k) >> 31));
  const int dropped = max(bits_of(peak) - 15, 0);
  uint64_t squares = 0;
  for (uint k = 0; k < cols; ++k) {
    const int g = load_int(sums, k) >> dropped;
    squares += uint(g * g);
  }
  const row_step by =
      next_row_step(found + credited_table_step_offset, row_of(table.states, row_state_size, row),
                    int64_t(squares / cols), dropped);
  for (uint k = 0; k < cols; ++k) {
    const int move =
        ((load_int(sums, k) >> dropped) * by.multiplier + ((1 << by.shift) >> 1)) >> by.shift;
    int master = load_byte(weights, k) * q16_one + load_half(master_bits, k);
    master += move - (((master >> 8) * by.shrink) >> 7);
    master = clamp(master, -int8_limit * q16_one, int8_limit * q16_one);
    store_byte(weights, k, (master + (1 << 15)) >> 16);
    store_half(master_bits, k, master);
    store_word(sums, k, 0U);
  }
}
