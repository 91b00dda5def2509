// A large step with a short K, which memory bounds. A thread owns a patch of 16 outputs that lie
// far apart, and its neighbours own the outputs next to them. So every store of a warp is one run,
// and many loads are in flight. Where the patch is a grid, each entry serves a whole row or column.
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
  Spot origin;
  Patches patches;
};

template <class Scoring, int Columns, bool WithIndices>
__global__ void __launch_bounds__(kNarrowThreads, sizeof(typename Scoring::Score) == 4 ? 3 : 2)
    narrow_step(const __grid_constant__ NarrowLaunch launch) {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  constexpr int kRows = kPatchOutputs / greater(Columns, 1);
  constexpr int kOutputsPerY = Columns == 0 ? 1 : kRows;
  const Patches& patches = launch.patches;
  const unsigned thread = blockIdx.x * kNarrowThreads + threadIdx.x;
  if (thread >= patches.threads) return;
  const Spot start = launch.origin + patches.start_of(thread);
  const Scoring scoring{launch.minimizes};
  const T* a = static_cast<const T*>(launch.buffers.a) + start.a;
  const T* b = static_cast<const T*>(launch.buffers.b) + start.b;

  Winner<Score> best[kPatchOutputs];
#pragma unroll
  for (int o = 0; o < kPatchOutputs; ++o) best[o] = {Scoring::start(), 0};
  const int terms = static_cast<int>(launch.k.size);
#pragma unroll(Columns > 1 ? 2 : 1)
  for (int k = 0; k < terms; ++k, a += launch.k.a, b += launch.k.b) {
    // Or the compiler keeps a pointer for each entry, and spills them.
    asm("" : "+l"(a), "+l"(b));
    Score x[kRows];
    Score y[kPatchOutputs / kOutputsPerY];
#pragma unroll
    for (int o = 0; o < kPatchOutputs; ++o) {
      if (o < kRows) x[o] = scoring.to_score(load_read_only(a + patches.offsets[o].a));
      if (o % kOutputsPerY != 0) continue;
      y[o / kOutputsPerY] = scoring.to_score(load_read_only(b + patches.offsets[o].b));
    }
#pragma unroll
    for (int o = 0; o < kPatchOutputs; ++o) {
      accumulate<Scoring, WithIndices>(best[o], scoring.term(x[o % kRows], y[o / kOutputsPerY]), k);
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
