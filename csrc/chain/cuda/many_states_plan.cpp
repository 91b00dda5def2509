// Shares the steps of many states among blocks, by the lowest estimated time.
#include <algorithm>
#include <vector>

#include "chain/cuda/many_states.h"

namespace tropical::cuda {
namespace {

using chain::Sequences;

// Rough figures for an H100, in microseconds.
constexpr double kGridBarrier = 3.5;
// For a multiprocessor to take one warp through one previous state.
constexpr double kRowAlone = 0.002;
constexpr double kRowOfGroup = 0.004;

constexpr Size kFewestRowsPerWarp = 8;

StepPlan lay_out(const Sequences& sequences, const Device& device, int group, Size column_warps) {
  const Size sharers = sequences.transitions.sharers;
  StepPlan plan{.group = group,
                .column_warps = static_cast<int>(column_warps),
                .groups_per_family = ceil_div(sharers, group),
                .tiles = ceil_div(sequences.states, column_warps * kWarpSize)};
  plan.groups = sequences.count / sharers * plan.groups_per_family;
  // Splitting costs a merge, so it stops once the device is full.
  const Size blocks_at_once = ceil_div(plan.tasks(), device.multiprocessors);
  const Size room = kMostStepWarps / (column_warps * min<Size>(blocks_at_once, 4));
  plan.splits = static_cast<int>(std::clamp<Size>(room, 1, sequences.states / kFewestRowsPerWarp));
  const Size turns = ceil_div(sequences.states, column_warps * plan.splits * kWarpSize);
  plan.rows_per_split = static_cast<int>(ceil_div(sequences.states, turns * plan.splits));
  return plan;
}

double microseconds_per_step(const StepPlan& plan, Size states, const Device& device) {
  const double rounds = real(ceil_div(plan.tasks(), device.multiprocessors));
  const double rows = real(states * plan.column_warps);
  return rounds * rows * (plan.group == 1 ? kRowAlone : kRowOfGroup) +
         (plan.tiles == 1 ? 0 : kGridBarrier);
}

}  // namespace

StepPlan plan_steps(const Sequences& sequences, int score_bytes, const Device& device) {
  const int full_group = kGroupBytes / score_bytes;
  const Size all_columns = ceil_div(sequences.states, kWarpSize);
  std::vector<StepPlan> plans;
  for (const int group : {1, full_group}) {
    if (all_columns <= kMostStepWarps)
      plans.push_back(lay_out(sequences, device, group, all_columns));
    plans.push_back(lay_out(sequences, device, group, 1));
  }
  return std::ranges::min(plans, {}, [&](const StepPlan& plan) {
    return microseconds_per_step(plan, sequences.states, device);
  });
}

}  // namespace tropical::cuda
