// A thread follows the winning indices of one output.
#include "../launch.cuh"
#include "kernels.h"

namespace tropical::cuda {
namespace {

constexpr int kThreads = 128;

__global__ void follow_indices(const __grid_constant__ steps::Walk walk) {
  const Size output = Size{blockIdx.x} * kThreads + threadIdx.x;
  if (output < walk.outputs) walk.follow(output);
}

}  // namespace

void follow(const steps::Walk& walk, void* stream) {
  launch_kernel(follow_indices, {ceil_div(walk.outputs, kThreads)}, kThreads, stream, walk);
}

}  // namespace tropical::cuda
