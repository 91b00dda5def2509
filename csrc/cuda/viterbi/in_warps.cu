#include "../../dispatch.h"
#include "../launch.cuh"
#include "in_warps.cuh"
#include "plan.h"

namespace tropical::cuda {
namespace {

template <class T, int Width = 2>
void launch_narrowest(const WarpDecoding& problem, void* stream) {
  if constexpr (Width < kMostStatesInWarp) {
    if (problem.states > Width) return launch_narrowest<T, 2 * Width>(problem, stream);
  }
  const auto kernel = problem.transitions.step_stride != 0 ? decode_by_lanes<T, Width, true>
                                                           : decode_by_lanes<T, Width, false>;
  launch_kernel(kernel, {ceil_div(problem.count * Width, kWarpDecoderThreads)}, kWarpDecoderThreads,
                stream, problem);
}

}  // namespace

void decode_in_warps(const Decoding& decoding, void* predecessors, void* stream) {
  const WarpDecoding problem{decoding, static_cast<unsigned char*>(predecessors)};
  visit_type(FloatTypes{}, static_cast<int>(decoding.dtype),
             [&]<class T>(T) { launch_narrowest<T>(problem, stream); });
}

}  // namespace tropical::cuda
