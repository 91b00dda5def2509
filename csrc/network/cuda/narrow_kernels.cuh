// The kernels for a network's steps with a short K.
#pragma once

#include "network/cuda/launches.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

constexpr int kNarrowThreads = 256;

struct NarrowLaunch {
  network::Buffers buffers;
  network::InputAxis k;
  bool minimizes;
  StepOffsets origin;
  Patches patches;
};

// A large, memory-bound step. A thread owns a patch of 16 outputs that lie far apart, and its
// neighbours own the outputs next to them. So every store of a warp is contiguous, and many loads
// are in flight. Where the patch is a grid, each entry serves a whole row or column.
template <class Scoring, int Columns, bool WithIndices>
__global__ void __launch_bounds__(kNarrowThreads, sizeof(typename Scoring::Score) == 4 ? 3 : 2)
    narrow_step(const __grid_constant__ NarrowLaunch launch) {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  using Reducer = ReducerOf<Scoring, WithIndices>;
  constexpr int kRows = kPatchOutputs / max(Columns, 1);
  constexpr int kOutputsPerY = Columns == 0 ? 1 : kRows;
  const Patches& patches = launch.patches;
  const unsigned thread = blockIdx.x * kNarrowThreads + threadIdx.x;
  if (thread >= patches.threads) return;
  const StepOffsets start = patches.starts.locate(static_cast<int>(thread), launch.origin);
  const Reducer reducer{{launch.minimizes}};
  const T* a = static_cast<const T*>(launch.buffers.a) + start[kA];
  const T* b = static_cast<const T*>(launch.buffers.b) + start[kB];

  typename Reducer::State best[kPatchOutputs];
#pragma unroll
  for (int o = 0; o < kPatchOutputs; ++o) best[o] = Reducer::empty();
  const int terms = static_cast<int>(launch.k.size);
#pragma unroll(Columns > 1 ? 2 : 1)
  for (int k = 0; k < terms; ++k, a += launch.k.stride[kA], b += launch.k.stride[kB]) {
    // Otherwise the compiler keeps a pointer for each entry, and spills them.
    asm("" : "+l"(a), "+l"(b));
    Score x[kRows];
    Score y[kPatchOutputs / kOutputsPerY];
#pragma unroll
    for (int o = 0; o < kPatchOutputs; ++o) {
      if (o < kRows) x[o] = reducer.read(load_read_only(a + patches.offsets[o][kA]));
      if (o % kOutputsPerY != 0) continue;
      y[o / kOutputsPerY] = reducer.read(load_read_only(b + patches.offsets[o][kB]));
    }
#pragma unroll
    for (int o = 0; o < kPatchOutputs; ++o) {
      reducer.add(best[o], x[o % kRows], y[o / kOutputsPerY], k);
    }
  }

  T* const values = static_cast<T*>(launch.buffers.values) + start[kOutput];
#pragma unroll
  for (int o = 0; o < kPatchOutputs; ++o) {
    values[patches.offsets[o][kOutput]] = reducer.store(best[o]);
  }
  if constexpr (kHasIndex<Reducer>) {
    if (launch.buffers.indices.data == nullptr) return;
    auto* const indices = static_cast<unsigned char*>(launch.buffers.indices.data) + start[kOutput];
#pragma unroll
    for (int o = 0; o < kPatchOutputs; ++o) indices[patches.offsets[o][kOutput]] = best[o].k;
  }
}

constexpr int kFusedThreads = 512;

struct FusedLaunch {
  FusedSteps steps;
  bool minimizes;
};

// One block runs tiny steps in turn, with a thread for each output. A barrier between them costs
// far less than a launch. Loads avoid the read-only cache, because the block wrote what they read.
template <class Scoring>
__global__ void __launch_bounds__(kFusedThreads)
    fused_steps(const __grid_constant__ FusedLaunch launch) {
  using T = typename Scoring::Entry;
  using Reducer = ReducerOf<Scoring, true>;
  const Reducer reducer{{launch.minimizes}};
#pragma unroll 1
  for (int member = 0; member < launch.steps.count; ++member) {
    const FusedSteps::Step& step = launch.steps.members[member];
#pragma unroll 1
    for (unsigned output = threadIdx.x; output < step.outputs; output += kFusedThreads) {
      const auto start = locate(launch.steps.axes + step.first_axis, step.rank, output);
      const T* a = static_cast<const T*>(step.buffers.a) + start[kA];
      const T* b = static_cast<const T*>(step.buffers.b) + start[kB];
      const int terms = static_cast<int>(step.k.size);
      auto state = Reducer::empty();
#pragma unroll 2
      for (int k = 0; k < terms; ++k, a += step.k.stride[kA], b += step.k.stride[kB]) {
        const auto x = reducer.read(*a);
        const auto product = reducer.scoring.term(x, reducer.read(*b));
        if constexpr (kHasIndex<Reducer>) {
          Reducer::offer(state, step.has_one_input ? x : product, k);
        } else {
          Reducer::merge(state, step.has_one_input ? x : product);
        }
      }
      static_cast<T*>(step.buffers.values)[output] = reducer.store(state);
      if constexpr (kHasIndex<Reducer>) {
        auto* const indices = static_cast<unsigned char*>(step.buffers.indices.data);
        if (indices != nullptr) indices[output] = state.k;
      }
    }
    __syncthreads();
  }
}

}  // namespace tropical::cuda
