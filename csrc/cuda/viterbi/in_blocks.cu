#include "../../dispatch.h"
#include "../launch.cuh"
#include "steps.cuh"
#include "trace_back.cuh"

namespace tropical::cuda {
namespace {

template <class T>
void launch_steps(const Sequences& sequences, const StepPlan& plan, void* alphas, void* stream) {
  constexpr int kScoreBytes = sizeof(Widened<T>);
  const auto kernel = plan.group == 1 ? run_steps<T, 1> : run_steps<T, kGroupBytes / kScoreBytes>;
  const int threads = plan.column_warps * plan.splits * kWarpSize;
  const Size steps_per_launch = plan.tiles == 1 ? sequences.steps : 1;
  for (Size step = 0; step < sequences.steps; step += steps_per_launch) {
    launch_kernel(kernel, {plan.groups * plan.tiles}, threads, stream,
                  Steps{sequences, plan, alphas, step, step + steps_per_launch},
                  threads * plan.group * kScoreBytes);
  }
}

}  // namespace

void decode_in_blocks(const Decoding& decoding, const StepPlan& plan, void* alphas, void* stream) {
  const Size warps =
      lesser<Size>(ceil_div(decoding.states, kTraceStatesPerThread * kWarpSize), kMostStepWarps);
  visit_type(FloatTypes{}, static_cast<int>(decoding.dtype), [&]<class T>(T) {
    launch_steps<T>(decoding, plan, alphas, stream);
    launch_kernel(trace_back<T>, {decoding.count}, static_cast<int>(warps) * kWarpSize, stream,
                  Tracing{decoding, alphas});
  });
}

}  // namespace tropical::cuda
