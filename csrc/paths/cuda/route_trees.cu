// Builds route trees. A block takes one source at a time, and its threads share the vertices.
#include "paths/cuda/teams.cuh"
#include "paths/route_tree.h"
#include "paths/routes.h"
#include "platform/cuda/launch.cuh"

namespace tropical::cuda {
namespace {

constexpr int kMostThreads = 256;
constexpr int kThreadsPerMultiprocessor = 1024;

template <class Scoring>
struct Job {
  Routes routes;
  Scoring scoring;
  char* scratch;
};

template <class Scoring>
__global__ void __launch_bounds__(kMostThreads, kThreadsPerMultiprocessor / kMostThreads)
    route_trees(Job<Scoring> job) {
  char* const scratch = job.scratch + blockIdx.x * job.routes.scratch_bytes();
  for (Size row = blockIdx.x; row < job.routes.sources; row += gridDim.x) {
    build_tree(RouteForest<Scoring, WholeBlock>(job.routes, job.scoring, row, scratch));
  }
}

}  // namespace

void build_route_trees(const Routes& routes, const Device& device, const Allocate& allocate,
                       void* stream) {
  const auto threads = static_cast<int>(min<Size>(round_up(routes.n, kWarpSize), kMostThreads));
  const Size blocks =
      min<Size>(routes.sources, device.multiprocessors * (kThreadsPerMultiprocessor / threads));
  auto* const scratch = static_cast<char*>(allocate(blocks * routes.scratch_bytes()));
  dispatch(routes, [&]<class S>(S scoring) {
    launch_kernel(route_trees<S>, {blocks}, threads, stream, Job<S>{routes, scoring, scratch});
  });
}

}  // namespace tropical::cuda
