// A warp's way through its list. A window of it lies in shared memory, and the next in registers.
#pragma once

#include "../memory.cuh"
#include "lists.h"

namespace tropical::cuda {

template <class Score>
class ListReader {
  using Entry = Candidate<Score>;
  // Stops take_until as any later code does, so that its loop has a single test.
  static constexpr int kEndOfWindow = Entry::kEndOfList + 1;

 public:
  using Window = Entry[kWarpSize + 1];

  __device__ ListReader(const Entry* list, Window& window)
      : window_(window),
        source_(list + threadIdx.x % kWarpSize),
        waiting_(*source_),
        place_(pinned_address(&window[kWarpSize])),
        next_{0, kEndOfWindow} {
    if (threadIdx.x % kWarpSize == 0) window[kWarpSize] = next_;
    refill_if_spent();
  }

  // Calls use(candidate) up to the given code, or to the end of the window.
  template <class Use>
  __device__ void take_until(int end, const Use& use) {
#pragma unroll 1
    while (next_.code < end) {
      use(next_);
      next_ = load_shared<Entry>(place_ += sizeof(Entry));
    }
  }

  __device__ bool refill_if_spent() {
    if (__all_sync(kWholeWarp, next_.code != kEndOfWindow)) return false;
    place_ -= kWarpSize * sizeof(Entry);
    __syncwarp();
    window_[threadIdx.x % kWarpSize] = waiting_;
    waiting_ = *(source_ += kWarpSize);
    __syncwarp();
    next_ = load_shared<Entry>(place_);
    return true;
  }

 private:
  Window& window_;
  const Entry* source_;
  Entry waiting_;
  unsigned place_;
  Entry next_;
};

}  // namespace tropical::cuda
