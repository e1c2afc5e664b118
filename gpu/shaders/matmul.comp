#version 460
// The matmul of the forward pass and of the gradient. A group takes a square tile, and a
// thread one fragment of 16 columns in each band of its rows: four bands of 32, or one of 64.

#include "common/fixed_point.glsl"
#include "common/threads.glsl"

/// The tile's size, 64 or 128, plus the kind of output.
layout(constant_id = 0) const uint variant = 128;
const uint output_kind = variant % 4;
const uint tile_size = variant - output_kind;

#include "common/epilogue.glsl"

const uint fragments = tile_size / unit;
const uint band_rows = group_threads / fragments;
const uint bands = tile_size / band_rows;
// Metal cannot size an array by a function constant, so arrays have the size that any tile needs.
const uint most_bands = 4;
const uint operand_units = 512;
const uint stage_units = operand_units / tile_size;

// 16 KiB, which is all that Vulkan promises. It has x and then w, each by unit of the depth, and
// then row. Of w, a column's place is `fragments` · (its place in its fragment) + its fragment, so
// that neighbouring threads read neighbouring units. After the last stage, projections meet in it.
shared uvec4 staged[2 * operand_units];

struct tile_place {
  uint row;
  uint member;
  uint col;
  uint first_term;
  uint end_term;
};

/// Neighbouring groups share their rows of x, and then their members' noise.
tile_place place_tile() {
  const place col = split_index(group_index(), ceil_div(task.cols, tile_size));
  const place position = split_index(col.row, ceil_div(task.rows, task.members));
  const place member = split_index(position.row, ceil_div(min(task.rows, task.members), tile_size));
  const uint first_term = member.row * task.split_depth;
  return tile_place(position.col * task.members + member.col * tile_size, member.col * tile_size,
                    col.col * tile_size, first_term,
                    min(first_term + task.split_depth, task.depth));
}

/// Rows past the edge repeat the last one.
void fill_stage(tile_place tile, uint first_term) {
  const uint part = thread_index() % stage_units;
  const uint term = first_term + part * unit;
  if (term >= tile.end_term) return;
  UNROLLED(pass, operand_units / group_threads) {
    const uint row = (pass * group_threads + thread_index()) / stage_units;
    const uint col = row % fragments * unit + row / fragments;
    staged[part * tile_size + row] =
        load_unit(row_of(task.x, min(tile.row + row, task.rows - 1)) + term);
    staged[operand_units + part * tile_size + row] =
        load_unit(row_of(task.w, min(tile.col + col, task.cols - 1)) + term);
  }
}

int sums[most_bands * unit];

void multiply_stage(uint units) {
  for (uint part = 0; part < units; ++part) {
    uvec4 x[most_bands];
    UNROLLED(band, bands)
    x[band] = staged[part * tile_size + band * band_rows + thread_index() / fragments];
    UNROLLED(i, unit) {
      const uvec4 w =
          staged[operand_units + part * tile_size + i * fragments + thread_index() % fragments];
      UNROLLED(band, bands) sums[band * unit + i] = dot_units(x[band], w, sums[band * unit + i]);
    }
  }
}

/// A row's threads share the sum, which takes the sign of the member's a.
int projection(fragment at, uint term) {
  const uint lane = thread_index() % fragments;
  const address b = row_of(task.b, at.member >> task.paired) + term * task.depth;
  int own = 0;
  for (uint k = lane * unit; at.row < task.rows && k < task.depth; k += fragments * unit)
    own = dot_units(load_unit(row_of(task.x, at.row) + k), load_unit(b + k), own);
  staged[thread_index()] = uvec4(uint(own));
  barrier();
  int sum = 0;
  UNROLLED(other, fragments) sum += int(staged[thread_index() - lane + other][0]);
  barrier();
  return (at.member & task.paired) != 0 ? -sum : sum;
}

void run() {
  const tile_place tile = place_tile();
  const uint col = tile.col + thread_index() % fragments * unit;
  UNROLLED(i, most_bands * unit) sums[i] = 0;
  for (uint term = tile.first_term; term < tile.end_term; term += stage_units * unit) {
    fill_stage(tile, term);
    barrier();
    if (col < task.cols) multiply_stage(min(stage_units, (tile.end_term - term) / unit));
    barrier();
  }
  // The sums move down a band each time, so that one copy of the epilogue serves them all.
  [[dont_unroll]] for (uint row = thread_index() / fragments, band = 0; band < bands;
                       ++band, row += band_rows) {
    const fragment at = fragment(tile.row + row, tile.member + row, col);
    int values[unit];
    UNROLLED(i, unit) values[i] = sums[i];
    UNROLLED(i, (bands - 1) * unit) sums[i] = sums[i + unit];
    if (output_kind != matmul_output_gradient && task.rank > 0) add_low_rank(at, values);
    if (is_inside(at)) finish_fragment(at, values);
  }
}
