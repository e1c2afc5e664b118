#version 460
// Each token becomes its position, or its row under a transform of reference/tokens.hpp.

#include "common/threads.glsl"

const uint transform_rows = 257;

uint transformed(uint position, uint member) {
  uint64_t sum = 0;
  for (uint j = 0; j < task.span && j <= position; ++j) {
    sum += uint64_t(load_word(task.factors, j)) *
           load_word(task.window, (position - j) * task.members + member);
  }
  const uint coefficient = uint(sum % task.modulus);
  return task.digit == 0 ? coefficient % transform_rows : coefficient / transform_rows;
}

void run() {
  const place at = split_index(global_thread(), task.members);
  if (at.row >= task.count) return;
  const uint position = task.first + at.row;
  store_word(task.out_, global_thread(),
             task.factors == 0 ? position : transformed(position, at.col));
}
