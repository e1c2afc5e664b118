#version 460
// A vector's votes: the dot product of each row of two ballots.

#include "common/teams.glsl"
#include "common/threads.glsl"

TASK {
  address credits;
  address b;
  address votes;
  uint count;
  uint depth;
}
task;

const uint vote_part = 2048;

void run() {
  const uint parts = divide_up(task.depth, vote_part);
  const row_team team = team_for(task.count * parts, min(task.depth, vote_part));
  const place at = split_index(team.row, parts);
  const uint first = at.row * task.depth + at.col * vote_part;
  int sum = 0;
  EACH_UNIT(k, team) {
    if (at.col * vote_part + k >= task.depth) break;
    sum = dot_units(load_unit(task.credits + first + k), load_unit(task.b + first + k), sum);
  }
  sum = team_sum(team, sum);
  if (leads(team)) atomic_add(task.votes, at.row, int64_t(sum));
}
