// The kernel for a network's steps with a short K.
#pragma once

#include "network/cuda/patches.h"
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
  Reducer reducer{};
  reducer.scoring.minimizes = launch.minimizes;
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

}  // namespace tropical::cuda
