// A launch takes a whole phase, with a row of blocks for each of its messages and matchings.
#include "bound/cuda/messages.h"
#include "platform/cuda/launch.cuh"

namespace tropical::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerMultiprocessor = 16;

struct PhaseLaunch {
  bound::Phase phase;
  bound::Workspace space;
};

__global__ void __launch_bounds__(kThreads) run_phase(const __grid_constant__ PhaseLaunch launch) {
  const auto& [phase, space] = launch;
  const int first = blockIdx.x * kThreads + threadIdx.x;
  const int stride = gridDim.x * kThreads;
  for (int item = blockIdx.y; item < phase.messages + phase.matchings; item += gridDim.y) {
    if (item >= phase.messages) {
      const bound::Matching matching =
          space.matchings[phase.first_matching + item - phase.messages];
      for (int entry = first; entry < matching.entries; entry += stride) {
        matching.shift(space.arena, entry);
      }
      continue;
    }
    const bound::Message message = space.messages[phase.first_message + item];
    double* const arena = space.arena;
    const int* const offsets = space.offsets;
    space.visit_reducer([&](const auto& reducer) {
      for (int result = first; result < message.results(); result += stride) {
        message.compute(reducer, arena, offsets, result / message.columns,
                        result % message.columns);
      }
    });
  }
}

}  // namespace

void run(std::span<const bound::Phase> phases, const bound::Workspace& space, const Device& device,
         void* stream) {
  for (const bound::Phase& phase : phases) {
    const Size items = min<Size>(phase.messages + phase.matchings, kMaxBlocksInY);
    const Size enough =
        ceil_div(Size{kBlocksPerMultiprocessor} * device.multiprocessors, min<Size>(items, 8));
    const Grid grid{min(ceil_div(phase.most_results, kThreads), enough), items};
    launch_kernel(run_phase, grid, kThreads, stream, PhaseLaunch{phase, space});
  }
}

void copy(void* to, const void* from, Size bytes, void* stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)));
  check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
}

}  // namespace tropical::cuda
