#include "../../dispatch.h"
#include "../launch.cuh"
#include "kernels.h"
#include "narrow.cuh"

namespace tropical::cuda {

void contract(const steps::NarrowStep& step, void* stream) {
  dispatch(step.dtype, step.semiring, [&]<class S>(S scoring) {
    // Networks seldom run in narrower dtypes, so one kernel each keeps the build short.
    constexpr bool kHasVariants = sizeof(typename S::Entry) >= 4;
    const NarrowLaunch launch{step.buffers, step.k, scoring.minimizes,
                              plan_patches(step, kHasVariants)};
    auto kernel = narrow_step<S, false, true>;
    if constexpr (kHasVariants) {
      const bool with_indices = step.buffers.indices.data != nullptr;
      if (launch.patches.is_grid) {
        kernel = with_indices ? narrow_step<S, true, true> : narrow_step<S, true, false>;
      } else if (!with_indices) {
        kernel = narrow_step<S, false, false>;
      }
    }
    launch_kernel(kernel, {ceil_div(launch.patches.threads, kNarrowThreads)}, kNarrowThreads,
                  stream, launch);
  });
}

}  // namespace tropical::cuda
