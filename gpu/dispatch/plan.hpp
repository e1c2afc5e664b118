// From launches to submissions that are each short enough for a desktop's watchdog, which resets a
// GPU that is busy for about two seconds.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "gpu/dispatch/shaders.hpp"

namespace egg::detail::gpu {

/// Some consecutive groups of a launch.
struct dispatch {
  shader_variant shader;
  u32 task;  ///< its place among the plan's launches
  u32 first_group;
  u32 groups;
};

/// Each dispatch must see all that those before it wrote.
struct dispatch_plan {
  static constexpr std::size_t most_launches = 16'384;

  std::vector<launch> launches;
  std::vector<std::vector<dispatch>> submissions;
  u64 tables = 0;  ///< the address of the `shader_tables`
};

/// What a shader takes beside its task.
struct dispatch_arguments {
  u64 tables;
  u64 alarm;  ///< or 0. A thread whose loops the driver has cut short writes `alarm_code` there
  u32 first_group;
  u32 alarm_code = 0;
};

struct dispatch_limits {
  u32 groups;  ///< of one dispatch
  u64 work;    ///< of one submission, as `work_of_group` counts it

  /// A third of a second at 0.2 and at 0.8 TMAC/s, which slow cards of either kind should pass.
  static constexpr u64 work_for(bool is_discrete) { return u64{1} << (is_discrete ? 38 : 36); }
};

/// A launch is cut only if it alone is over a limit.
inline dispatch_plan plan_dispatches(std::span<const launch> launches, dispatch_limits limits,
                                     u64 tables) {
  // Starting a dispatch, and draining the one before it.
  constexpr u64 overhead = 1 << 22;
  dispatch_plan plan{{launches.begin(), launches.end()}, {}, tables};
  u64 work = 0;
  for (u32 task = 0; task < launches.size(); ++task) {
    const launch& each = launches[task];
    const u64 of_group = work_of_group(each);
    const auto most =
        static_cast<u32>(min<u64>(limits.groups, max<u64>(limits.work / of_group, 1)));
    for (u32 first = 0, end = groups_of(each); first < end;) {
      const u32 groups = min(most, end - first);
      const u64 added = overhead + groups * of_group;
      if (plan.submissions.empty() || work + added > limits.work) {
        plan.submissions.emplace_back();
        work = 0;
      }
      plan.submissions.back().push_back({shader_for(each), task, first, groups});
      work += added;
      first += groups;
    }
  }
  return plan;
}

}  // namespace egg::detail::gpu
