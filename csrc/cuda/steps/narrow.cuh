// A large step with a short K, which memory bounds. A thread owns a patch of 16 outputs that lie
// far apart, and its neighbours own the outputs next to them. So every store of a warp is one run,
// and 16 or more loads are in flight. In a grid of 4 x 4, each entry that is loaded serves four
// outputs.
#pragma once

#include "../memory.cuh"
#include "../winner.cuh"
#include "patches.h"

namespace tropical::cuda {

constexpr int kNarrowThreads = 256;

struct NarrowLaunch {
  steps::Buffers buffers;
  steps::Axis k;
  bool minimizes;
  Patches patches;
};

template <class Scoring, bool IsGrid, bool WithIndices>
__global__ void __launch_bounds__(kNarrowThreads, sizeof(typename Scoring::Score) == 4 ? 3 : 2)
    narrow_step(const __grid_constant__ NarrowLaunch launch) {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  constexpr int kLines = IsGrid ? kGridSide : kPatchOutputs;
  const Patches& patches = launch.patches;
  const Size thread = Size{blockIdx.x} * kNarrowThreads + threadIdx.x;
  if (thread >= patches.threads) return;
  const Spot start = patches.start_of(thread);
  const Scoring scoring{launch.minimizes};
  const T* a = static_cast<const T*>(launch.buffers.a) + start.a;
  const T* b = static_cast<const T*>(launch.buffers.b) + start.b;

  Winner<Score> best[kPatchOutputs];
#pragma unroll
  for (int o = 0; o < kPatchOutputs; ++o) best[o] = {lowest<T>(), 0};
  const int terms = static_cast<int>(launch.k.size);
#pragma unroll(IsGrid ? 2 : 1)
  for (int k = 0; k < terms; ++k, a += launch.k.a, b += launch.k.b) {
    Score x[kLines];
    Score y[kLines];
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      x[i] = scoring.to_score(load_read_only(a + patches.offsets[i].a));
      y[i] = scoring.to_score(load_read_only(b + patches.offsets[IsGrid ? i * kLines : i].b));
    }
#pragma unroll
    for (int o = 0; o < kPatchOutputs; ++o) {
      offer<WithIndices>(best[o], scoring.term(x[o % kLines], y[IsGrid ? o / kLines : o]), k);
    }
  }

  T* const values = static_cast<T*>(launch.buffers.values) + start.output;
#pragma unroll
  for (int o = 0; o < kPatchOutputs; ++o) {
    values[patches.offsets[o].output] = scoring.from_score(best[o].score);
  }
  if (!WithIndices || launch.buffers.indices.data == nullptr) return;
  auto* const indices = static_cast<unsigned char*>(launch.buffers.indices.data) + start.output;
#pragma unroll
  for (int o = 0; o < kPatchOutputs; ++o) indices[patches.offsets[o].output] = best[o].k;
}

}  // namespace tropical::cuda
