// Paths from chosen sources on the GPU. A block takes one source at a time, or where the graphs are
// large and the sources few, the whole grid does.
#include "paths/cuda/teams.cuh"
#include "paths/source_tree.h"
#include "paths/sources.h"
#include "paths/subtree_sums.h"
#include "platform/cuda/launch.cuh"

namespace tropical::cuda {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kThreads = 256;
constexpr int kMostSharedBytes = 48 * 1024;
constexpr Size kEdgesPerThread = 4;
// A grid's barriers cost about as much as a block's work on a graph with this many edges.
constexpr Size kEdgesThatRepayAGrid = 50'000;

template <class T>
__global__ void inspect_graphs(const __grid_constant__ SourceSearch search) {
  Findings found = inspect<T>(search, WholeGrid::rank(), WholeGrid::size());
  for (int step = 1; step < kWarpSize; step *= 2) {
    found.flags |= __shfl_xor_sync(kWholeWarp, found.flags, step);
    found.unsorted += __shfl_xor_sync(kWholeWarp, found.unsorted, step);
  }
  if (threadIdx.x % kWarpSize != 0) return;
  if (found.flags != 0) atomicOr(&search.findings->flags, found.flags);
  if (found.unsorted != 0) atomicAdd(&search.findings->unsorted, found.unsorted);
}

struct Launch {
  SourceSearch search;
  int lanes;
  char* scratch;
};

enum class Place : unsigned char { kSharedMemory, kGlobalMemory, kGrid };

template <class T, Place Where>
__global__ void __launch_bounds__(kMostThreads, 1)
    grow_trees(const __grid_constant__ Launch launch) {
  extern __shared__ Key shared_scratch[];
  constexpr bool kIsGrid = Where == Place::kGrid;
  const SourceSearch& search = launch.search;
  if (!search.findings->allow_search()) return;
  const bool has_negative = search.findings->flags == Findings::kNegative;
  const Size team = kIsGrid ? 0 : blockIdx.x;
  void* scratch = shared_scratch;
  if constexpr (Where != Place::kSharedMemory) {
    scratch = launch.scratch + team * search.scratch_bytes();
  }
  for (Size number = team; number < search.trees.count(); number += kIsGrid ? 1 : gridDim.x) {
    SourceTree<T, conditional_t<kIsGrid, WholeGrid, WholeBlock>> tree(search, number, scratch,
                                                                      launch.lanes);
    tree.start();
    tree.finish(tree.relax(has_negative));
  }
}

template <class T>
void launch_trees(const SourceSearch& search, const Device& device, const Allocate& allocate,
                  void* stream) {
  const Size trees = search.trees.count();
  const Size edges = search.trees.edges / search.trees.graphs;
  const Size bytes = search.scratch_bytes();
  const int lanes = 1 << ceil_log2(min<Size>(edges / search.trees.n, kWarpSize));
  Launch launch{search, lanes, nullptr};
  if (trees * 2 <= device.multiprocessors && edges >= trees * kEdgesThatRepayAGrid) {
    launch.scratch = static_cast<char*>(allocate(bytes));
    const Size blocks = ceil_div(edges, kMostThreads * kEdgesPerThread);
    return launch_cooperatively(grow_trees<T, Place::kGrid>, blocks, kMostThreads, device, stream,
                                launch, 0);
  }
  // Small blocks idle less at their barriers, if there are enough of them to fill the card.
  const bool are_many = trees >= Size{device.multiprocessors} * (kMostThreads / kThreads);
  const Size wanted = max<Size>(max<Size>(edges / kEdgesPerThread, search.trees.n), kWarpSize);
  const int threads = 1 << ceil_log2(min<Size>(wanted, are_many ? kThreads : kMostThreads));
  const Size blocks = min<Size>(trees, device.multiprocessors * (kMostThreads / threads));
  if (bytes <= kMostSharedBytes) {
    return launch_kernel(grow_trees<T, Place::kSharedMemory>, {blocks}, threads, stream, launch,
                         static_cast<int>(bytes));
  }
  launch.scratch = static_cast<char*>(allocate(blocks * bytes));
  launch_kernel(grow_trees<T, Place::kGlobalMemory>, {blocks}, threads, stream, launch);
}

struct Climb {
  RouteGradient job;
  double* sums;
  int* counts;
};

// A thread for each vertex of each tree.
template <class T, bool Counts>
__global__ void sum_subtrees(const __grid_constant__ Climb climb) {
  const int n = climb.job.trees.n;
  const Size item = Size{blockIdx.x} * blockDim.x + threadIdx.x;
  const Size number = item / n;
  if (number >= climb.job.trees.count()) return;
  const SubtreeSums<T, Atomics> tree(climb.job, number, climb.sums + number * n,
                                     climb.counts + number * n);
  Counts ? tree.count(item - number * n) : tree.climb(item - number * n);
}

}  // namespace

void run(const SourceSearch& search, const Device& device, const Allocate& allocate, void* stream) {
  const Trees& trees = search.trees;
  fill_with_zeros(search.findings, sizeof(Findings), stream);
  const Size items = max(max(trees.edges, trees.graphs * trees.n), trees.count());
  const Size blocks = min<Size>(items / kThreads + 1, device.multiprocessors * 8);
  visit_weight(search.dtype, [&]<class T>(T /*weight*/) {
    launch_kernel(inspect_graphs<T>, {blocks}, kThreads, stream, search);
    if (trees.count() * trees.n > 0) launch_trees<T>(search, device, allocate, stream);
  });
}

void run(const RouteGradient& job, const Allocate& allocate, void* stream) {
  fill_with_zeros(job.gradient, job.trees.edges * size_of(job.dtype), stream);
  const Size items = job.trees.count() * job.trees.n;
  if (items == 0) return;
  const Size bytes = items * (sizeof(double) + sizeof(int));
  auto* const sums = static_cast<double*>(allocate(bytes));
  fill_with_zeros(sums, bytes, stream);
  const Climb climb{job, sums, reinterpret_cast<int*>(sums + items)};
  const Grid grid{ceil_div(items, kThreads)};
  launch_kernel(sum_subtrees<float, true>, grid, kThreads, stream, climb);
  launch_kernel(
      job.dtype == Dtype::kFloat32 ? sum_subtrees<float, false> : sum_subtrees<double, false>, grid,
      kThreads, stream, climb);
}

}  // namespace tropical::cuda
