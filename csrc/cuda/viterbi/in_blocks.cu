#include "../../dispatch.h"
#include "../launch.cuh"
#include "steps.cuh"
#include "trace_back.cuh"

namespace tropical::cuda {
namespace {

template <class T, class Score, int Group>
void launch_steps(const Steps& steps, const Card& card, void* stream) {
  const StepPlan& plan = steps.plan;
  const int threads = plan.column_warps * plan.splits * kWarpSize;
  const int shared_bytes = threads * Group * sizeof(Score);
  if (plan.tiles == 1) {
    return launch_kernel(run_steps<T, Score, Group, false>, {plan.groups}, threads, stream, steps,
                         shared_bytes);
  }
  launch_cooperatively(run_steps<T, Score, Group, true>, plan.tasks(), threads, card, stream, steps,
                       shared_bytes);
}

template <class T, class Score>
void run_pass(const Tracing& problem, int* peaks, const Card& card, void* stream) {
  const Steps steps{problem, plan_steps(problem, sizeof(Score), card), problem.alphas, peaks};
  steps.plan.group == 1 ? launch_steps<T, Score, 1>(steps, card, stream)
                        : launch_steps<T, Score, kGroupBytes / sizeof(Score)>(steps, card, stream);
  const Size warps =
      lesser<Size>(ceil_div(problem.states, kTraceStatesPerThread * kWarpSize), kMostStepWarps);
  launch_kernel(trace_back<T, Score>, {problem.count}, static_cast<int>(warps) * kWarpSize, stream,
                problem);
}

}  // namespace

void decode_in_blocks(const Decoding& decoding, void* alphas, Size* undecided, const Card& card,
                      void* stream) {
  visit_type(FloatTypes{}, static_cast<int>(decoding.dtype), [&]<class T>(T) {
    if (!decoding.tries_float32()) {
      return run_pass<T, double>({decoding, alphas, nullptr}, nullptr, card, stream);
    }
    if constexpr (!kSame<T, double>) {
      int* const spare_half = static_cast<int*>(alphas) + decoding.position(0, decoding.steps, 0);
      run_pass<T, float>({decoding, alphas, undecided}, spare_half, card, stream);
      run_pass<T, double>({decoding.with_lengths(undecided), alphas, undecided}, nullptr, card,
                          stream);
    }
  });
}

}  // namespace tropical::cuda
