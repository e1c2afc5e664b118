// The threads that share a row. They meet in shared memory, so a subgroup may have any size. The
// whole group must reach each sum, so threads past the last row stay, with nothing to visit.
#ifndef EGG_TEAMS_GLSL
#define EGG_TEAMS_GLSL

#include "threads.glsl"

struct row_team {
  uint row;
  uint lane;
  uint lanes;
  uint features;
};

// The first feature of each of a thread's units.
#define EACH_UNIT(k, team) \
  for (uint k = team.lane * unit; k < team.features; k += team.lanes * unit)

row_team team_for(uint64_t rows, uint features) {
  uint lanes = 1;
  while (lanes < 16 && lanes * unit < features) lanes *= 2;
  const place at = split_index(global_thread(), lanes);
  return row_team(at.row < rows ? at.row : 0U, at.col, lanes, at.row < rows ? features : 0U);
}

bool leads(row_team team) { return team.lane == 0 && team.features > 0; }

shared int brought[group_threads];

int combine(row_team team, int value, bool takes_largest) {
  brought[thread_index()] = value;
  barrier();
  for (uint other = 1; other < team.lanes; ++other) {
    const int theirs = brought[thread_index() ^ other];
    value = takes_largest ? max(value, theirs) : value + theirs;
  }
  barrier();
  return value;
}

int team_sum(row_team team, int value) { return combine(team, value, false); }
int team_largest(row_team team, int value) { return combine(team, value, true); }

#endif
