#include <utility>

#include "../../dispatch.h"
#include "../user_kernels.cuh"
#include "kernels.h"
#include "narrow.cuh"
#include "plan.h"

namespace tropical::cuda {
namespace {

// Networks seldom run in the narrower dtypes, so one kernel for each keeps the build short.
template <class Scoring>
constexpr bool kHasVariants = sizeof(typename Scoring::Entry) >= 4;

template <class Scoring, int Columns = kMostColumns>
auto kernel_for(int columns, bool with_indices) -> void (*)(NarrowLaunch) {
  if constexpr (!kHasVariants<Scoring>) {
    return narrow_step<Scoring, 0, true>;
  } else {
    if constexpr (Columns > 0) {
      if (columns < Columns) return kernel_for<Scoring, Columns / 2>(columns, with_indices);
    }
    return with_indices ? narrow_step<Scoring, Columns, true>
                        : narrow_step<Scoring, Columns, false>;
  }
}

}  // namespace

void contract(const steps::NarrowStep& step, void* stream) {
  dispatch(step.dtype, step.semiring, [&]<class S>(S scoring) {
    const NarrowPlan plan = plan_narrow(step, kHasVariants<S>);
    NarrowLaunch launch{step.buffers, step.k, scoring.minimizes, {}, plan.patches};
    if (plan.swaps_inputs) {
      std::swap(launch.buffers.a, launch.buffers.b);
      std::swap(launch.k.a, launch.k.b);
    }
    const bool with_indices = step.buffers.indices.data != nullptr;
    const auto kernel =
        or_users(kernel_for<S>(plan.patches.columns, with_indices), step.user,
                 "narrow_step<UserScoring, #, #>", plan.patches.columns, with_indices);
    for (const Spot origin : plan.origins) {
      launch.origin = origin;
      launch_kernel(kernel, {ceil_div(plan.patches.threads, kNarrowThreads)}, kNarrowThreads,
                    stream, launch);
    }
  });
}

}  // namespace tropical::cuda
