// Slabs on their way through shared memory, brought by Hopper's copy engine. No barrier holds the
// whole block, so a warp with a short share of one slab goes on to the next.
#pragma once

#include "../memory.cuh"
#include "lists.h"

namespace tropical::cuda {

struct RingBarriers {
  unsigned long long filled[kPrunedStages];
  unsigned long long drained[kPrunedStages];
};

// On sm_120 a copy to the cluster's memory becomes a call into the driver. Older compilers know no
// other, nor that card.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define TT_BULK_TARGET "shared::cta"
#else
#define TT_BULK_TARGET "shared::cluster"
#endif

#if __CUDA_ARCH__ >= 900
template <int SlabBytes>
class SlabRing {
  static constexpr int kWarps = kPrunedThreads / kWarpSize;
  static constexpr unsigned kToDrained = sizeof(RingBarriers::filled);

 public:
  struct Source {
    const SlabMap& map;
    int first_line;
    int matrix;
    Bundle slabs;
  };

  // A barrier: the whole block must call it. `barriers` serve once.
  __device__ SlabRing(const Source& source, RingBarriers& barriers, void* stages)
      : source_(source), barriers_(pinned_address(&barriers)), stages_(shared_address(stages)) {
    if (threadIdx.x == 0) {
      for (int stage = 0; stage < kPrunedStages; ++stage) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(filled(stage)));
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(filled(stage) + kToDrained),
                     "n"(kWarps));
      }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (int stage = 0; stage < kPrunedStages; ++stage)
      fetch(source.slabs.first_slab + stage, stage);
  }

  // Calls use(slab, its offset among the stages).
  template <class Use>
  __device__ void for_each(const Use& use) const {
    int stage = 0;
    int phase = 0;
#pragma unroll 1
    for (int slab = source_.slabs.first_slab; slab < source_.slabs.end_slab; ++slab) {
      await(filled(stage), phase);
      use(slab, stage * SlabBytes);
      __syncwarp();
      if (threadIdx.x % kWarpSize == 0) {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(filled(stage) + kToDrained)
                     : "memory");
      }
      // The warps take turns at waiting for the slowest.
      if (threadIdx.x == slab % kWarps * kWarpSize) {
        await(filled(stage) + kToDrained, phase);
        fetch(slab + kPrunedStages, stage);
      }
      __syncwarp();
      if (++stage == kPrunedStages) stage = 0, phase ^= 1;
    }
  }

 private:
  __device__ unsigned filled(int stage) const { return barriers_ + stage * sizeof(Size); }

  static __device__ void await(unsigned barrier, int phase) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; "
        "}" ::"r"(barrier),
        "r"(phase)
        : "memory");
  }

  __device__ void fetch(int slab, int stage) const {
    if (slab >= source_.slabs.end_slab) return;
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(filled(stage)),
                 "n"(SlabBytes)
                 : "memory");
    asm volatile("cp.async.bulk.tensor.3d." TT_BULK_TARGET
                 ".global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(stages_ + stage * SlabBytes),
                 "l"(&source_.map), "r"(source_.first_line), "r"(slab * kSlabTerms),
                 "r"(source_.matrix), "r"(filled(stage))
                 : "memory");
  }

  Source source_;
  unsigned barriers_;
  unsigned stages_;
};
#endif

}  // namespace tropical::cuda
