// Fetches the memory that a kernel needs next, a little at a time while it computes. Otherwise
// copying a patch and computing on it take turns, and memory idles during the second.
#pragma once

#include "patch.h"

namespace tropical::cpu {
namespace {

constexpr Size kCacheLine = 64;

// For prefetches, which never fault, so the address may lie past the tensor.
TT_INLINE const char* ahead_of(const void* address, Size bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const char*>(reinterpret_cast<__UINTPTR_TYPE__>(address) + bytes);
}

// For a line that is read from end to end. The processor's own prefetching stops at each page.
TT_INLINE void prefetch_line(const void* position) {
  constexpr Size kAhead = 2048;
  __builtin_prefetch(ahead_of(position, kAhead));
}

class Lookahead {
 public:
  explicit TT_INLINE Lookahead(Buffers& buffers)
      : lines_(buffers.lookahead), next_(lines_), end_(lines_) {}

  // Queues a patch that starts `corner` entries after `tensor`, if it is one stretch or has runs.
  TT_OUTLINE void add(const void* tensor, Size corner, Size bytes, const Patch& patch) {
    if (patch.lanes.offsets != nullptr) return;
    const Size span = (patch.lanes.count - 1) * patch.lanes.stride +
                      (patch.inner.count - 1) * patch.inner.stride +
                      (patch.outer.count - 1) * patch.outer.stride + 1;
    if (span <= 2 * patch.lanes.count * patch.runs())
      return add_stretch(ahead_of(tensor, corner * bytes), span * bytes);
    if (patch.lanes.stride != 1) return;
    for (Size outer = 0; outer < patch.outer.count; ++outer) {
      for (Size inner = 0; inner < patch.inner.count; ++inner) {
        const Size start = corner + outer * patch.outer.stride + inner * patch.inner.stride;
        add_stretch(ahead_of(tensor, start * bytes), patch.lanes.count * bytes);
      }
    }
  }

  TT_INLINE void spread_over(Size steps) { per_step_ = ceil_div(end_ - next_, steps); }

  TT_INLINE void step() {
    if (next_ == end_) return;
    const char* const* const end = next_ + lesser<Size>(per_step_, end_ - next_);
    // Into L2, because L1 is full of the block at hand.
    for (; next_ != end; ++next_) __builtin_prefetch(*next_, 0, 2);
  }

 private:
  TT_INLINE void add_stretch(const char* start, Size bytes) {
    const Size count = lesser<Size>(ceil_div(bytes, kCacheLine), lines_ + kMaxLookahead - end_);
    const char** const end = end_;
    for (Size line = 0; line < count; ++line) end[line] = ahead_of(start, line * kCacheLine);
    end_ += count;
  }

  const char** lines_;
  const char* const* next_;
  const char** end_;
  Size per_step_ = 0;
};

}  // namespace
}  // namespace tropical::cpu
