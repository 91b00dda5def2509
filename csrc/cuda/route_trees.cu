// A block builds the tree of one source after another. Its threads share out the vertices.
#include "../route_tree.h"
#include "launch.cuh"
#include "route_trees.h"

namespace tropical::cuda {
namespace {

constexpr int kMostThreads = 256;
constexpr int kThreadsPerMultiprocessor = 1024;

struct WholeBlock {
  static __device__ int rank() { return threadIdx.x; }
  static __device__ int size() { return blockDim.x; }
  static __device__ void wait() { __syncthreads(); }
  static __device__ bool any(bool mine) { return __syncthreads_or(mine) != 0; }
  static __device__ void lower(int& shared, int mine) { atomicMin(&shared, mine); }

  static __device__ unsigned long long least(unsigned long long mine) {
    __shared__ unsigned long long smallest;
    wait();
    if (rank() == 0) smallest = ~0ULL;
    wait();
    if (mine != ~0ULL) atomicMin(&smallest, mine);
    wait();
    return smallest;
  }

  template <class Wanted>
  static __device__ int collect(int count, int* list, const Wanted& wanted) {
    __shared__ int length;
    wait();
    if (rank() == 0) length = 0;
    wait();
    for (int i = rank(); i < count; i += size()) {
      if (wanted(i)) list[atomicAdd(&length, 1)] = i;
    }
    wait();
    return length;
  }
};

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

int threads_for(const Routes& routes) {
  return static_cast<int>(lesser<Size>(round_up(routes.n, kWarpSize), kMostThreads));
}

}  // namespace

Size route_trees_at_once(const Routes& routes, const Card& card) {
  const int resident = kThreadsPerMultiprocessor / threads_for(routes);
  return lesser<Size>(routes.sources, card.multiprocessors * resident);
}

void build_route_trees(const Routes& routes, const Card& card, void* scratch, void* stream) {
  dispatch(routes, [&]<class S>(S scoring) {
    launch_kernel(route_trees<S>, {route_trees_at_once(routes, card)}, threads_for(routes), stream,
                  Job<S>{routes, scoring, static_cast<char*>(scratch)});
  });
}

}  // namespace tropical::cuda
