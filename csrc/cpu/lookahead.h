// Fetches the memory that a kernel needs next, a little at a time while it computes. Otherwise
// copying a patch and computing on it take turns, and memory idles during the second.
#pragma once

#include "patch.h"

namespace tropical::cpu {
namespace {

constexpr Size kCacheLine = 64;

// The address may lie past the tensor: a prefetch never faults.
TT_INLINE void prefetch_ahead(const void* address, Size bytes) {
  __builtin_prefetch(bit_cast<const void*>(bit_cast<__UINTPTR_TYPE__>(address) + bytes));
}

class Lookahead {
 public:
  explicit TT_INLINE Lookahead(Buffers& buffers)
      : lines_(buffers.lookahead), next_(lines_), end_(lines_) {}

  // Queues a patch of a tensor, if it is made of runs or is one dense stretch.
  TT_OUTLINE void add(const void* tensor, Size corner, Size bytes, const Patch& patch) {
    const char* const start = static_cast<const char*>(tensor) + corner * bytes;
    const Size span = (patch.inner.count - 1) * patch.inner.stride +
                      (patch.outer.count - 1) * patch.outer.stride + 1;
    if (patch.lanes.offsets != nullptr || patch.lanes.stride == 0) return;
    if (patch.lanes.stride == 1) {
      for (Size outer = 0; outer < patch.outer.count; ++outer) {
        for (Size inner = 0; inner < patch.inner.count; ++inner) {
          add_stretch(start + (outer * patch.outer.stride + inner * patch.inner.stride) * bytes,
                      patch.lanes.count * bytes);
        }
      }
    } else if (patch.lanes.stride <= 2 * span &&
               span <= 2 * patch.inner.count * patch.outer.count) {
      add_stretch(start, ((patch.lanes.count - 1) * patch.lanes.stride + span) * bytes);
    }
  }

  TT_INLINE void spread_over(Size steps) { per_step_ = ceil_div(end_ - next_, steps); }

  TT_INLINE void step() {
    const char* const* const end = next_ + lesser<Size>(per_step_, end_ - next_);
    for (; next_ != end; ++next_) __builtin_prefetch(*next_);
  }

 private:
  TT_INLINE void add_stretch(const char* start, Size bytes) {
    const Size count = lesser<Size>(ceil_div(bytes, kCacheLine), lines_ + kMaxLookahead - end_);
    const char** const end = end_;
    for (Size line = 0; line < count; ++line) end[line] = start + line * kCacheLine;
    end_ += count;
  }

  const char** lines_;
  const char* const* next_;
  const char** end_;
  Size per_step_ = 0;
};

}  // namespace
}  // namespace tropical::cpu
