#include "../dispatch.h"
#include "kernels.h"
#include "launch.cuh"
#include "scatter.cuh"

namespace tropical::cuda {

void scatter_gradient(const Scatter& scatter, void* stream) {
  const Size threads = scatter.deterministic
                           ? scatter.batches.distinct.count() * scatter.gradient.lines * kWarpSize
                           : scatter.outputs();
  dispatch(scatter, [&](auto semiring, auto scalar) {
    using Semiring = decltype(semiring);
    using T = decltype(scalar);
    const auto kernel =
        scatter.deterministic ? scatter_by_line<Semiring, T> : scatter_by_output<Semiring, T>;
    launch_kernel(kernel, ceil_div(threads, kScatterThreads), kScatterThreads, stream, scatter);
  });
}

}  // namespace tropical::cuda
