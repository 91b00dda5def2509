#include "../../dispatch.h"
#include "../launch.cuh"
#include "convoy.cuh"
#include "kernels.h"

namespace tropical::cuda {

void contract(const Convoy& convoy, void* stream) {
  dispatch(convoy.dtype, convoy.semiring, [&]<class S>(S scoring) {
    launch_kernel(tiny_steps<S>, {1}, kConvoyThreads, stream, ConvoyLaunch<S>{convoy, scoring});
  });
}

}  // namespace tropical::cuda
