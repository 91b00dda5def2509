#include "../../dispatch.h"
#include "../user_kernels.cuh"
#include "convoy.cuh"
#include "kernels.h"

namespace tropical::cuda {

void contract(const Convoy& convoy, void* stream) {
  dispatch(convoy.dtype, convoy.semiring, [&]<class S>(S scoring) {
    launch_kernel(or_users(tiny_steps<S>, convoy.user, "tiny_steps<UserScoring>"), {1},
                  kConvoyThreads, stream, ConvoyLaunch<S>{convoy, scoring});
  });
}

}  // namespace tropical::cuda
