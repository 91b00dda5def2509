// Packs small jobs into launches.
#include <span>

#include "network/cuda/small_kernel.cuh"
#include "network/cuda/steps.h"
#include "platform/cuda/launch.cuh"

namespace tropical::cuda {
namespace {

using network::SmallJob;
using Kernel = void (*)(SmallLaunch);

// A wider wave gets launches of its own.
constexpr int kMostWarpsOfBlock = 2 * kSmallWarps;

Kernel kernel_for(const network::ChosenReducer& reducer) {
  if (reducer.number == kLog) {
    return reducer.dtype == Dtype::kFloat32 ? small_jobs<network::SmallLog<float>>
                                            : small_jobs<network::SmallLog<double>>;
  }
  Kernel kernel = nullptr;
  network::visit_step_reducer(reducer, true, [&]<class R>(R) {
    if constexpr (kHasIndex<R> || network::SmallReduction<R>::kIsNamed) {
      kernel = small_jobs<network::SmallReduction<R>>;
    }
  });
  return or_users(kernel, reducer.user,
                  "small_jobs<network::SmallReduction<ReducerOf<UserScoring, true>>>");
}

// Few results with many terms share those among a team.
SmallJob with_team(SmallJob job) {
  constexpr int kEnoughThreads = 1 << 14;
  if (job.is_backward) {
    job.team_bits = floor_log2(min(min(job.terms / 2, kEnoughThreads / job.results), kWarpSize));
  }
  return job;
}

}  // namespace

void run(const network::SmallJobs& all, void* stream) {
  const Kernel kernel = kernel_for(all.reducer);
  SmallLaunch launch{all.reducer};
  int wide_warps = 0;
  const auto flush = [&] {
    if (launch.count > 0) {
      launch_kernel(kernel, {ceil_div(max(wide_warps, 1), kSmallWarps)}, kSmallThreads, stream,
                    launch);
    }
    launch.count = launch.axis_count = wide_warps = 0;
  };
  for (std::span rest(all.jobs, all.count); !rest.empty();) {
    size_t length = 0;
    Size warps = 0;
    do {
      warps += warps_for(with_team(rest[length]));
    } while (!rest[length++].ends_wave);
    const bool is_wide = warps > kMostWarpsOfBlock;
    if (is_wide) flush();
    for (const SmallJob& job : rest.first(length)) {
      const int rank = job.result_rank + job.term_rank;
      if (launch.count == SmallLaunch::kMostJobs ||
          launch.axis_count + rank > SmallLaunch::kMostAxes) {
        flush();
      }
      SmallJob& own = launch.jobs[launch.count++] = with_team(job);
      own.first_axis = launch.axis_count;
      for (int axis = 0; axis < rank; ++axis) {
        launch.axes[launch.axis_count++] = all.axes[job.first_axis + axis];
      }
      if (is_wide) wide_warps += warps_for(own);
    }
    if (is_wide) flush();
    rest = rest.subspan(length);
  }
  flush();
}

}  // namespace tropical::cuda
