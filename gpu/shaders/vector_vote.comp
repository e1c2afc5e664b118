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

void run() {
  const row_team team = team_for(task.count, task.depth);
  const uint first = team.row * task.depth;
  int sum = 0;
  EACH_UNIT(k, team) {
    sum = dot_units(load_unit(task.credits + first + k), load_unit(task.b + first + k), sum);
  }
  sum = team_sum(team, sum);
  if (leads(team)) store_long(task.votes, team.row, load_long(task.votes, team.row) + sum);
}
