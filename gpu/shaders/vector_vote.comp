#version 460
// A vector's votes: the dot product of each row of two ballots.

#include "common/teams.glsl"
#include "common/threads.glsl"

TASK {
  address weighted;
  address b;
  address gradient;
  uint count;
  uint depth;
}
task;

const uint gradient_part = 2048;

void run() {
  const uint parts = ceil_div(task.depth, gradient_part);
  const row_team team = team_for(task.count * parts, min(task.depth, gradient_part));
  const place at = split_index(team.row, parts);
  const uint first = at.row * task.depth + at.col * gradient_part;
  int sum = 0;
  EACH_UNIT(k, team) {
    if (at.col * gradient_part + k >= task.depth) break;
    sum = dot_units(load_unit(task.weighted + first + k), load_unit(task.b + first + k), sum);
  }
  sum = team_sum(team, sum);
  if (leads(team)) atomic_add(task.gradient, at.row, int64_t(sum));
}
