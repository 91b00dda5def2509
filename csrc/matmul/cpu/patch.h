// Gives kernels runs of adjacent entries, whatever a tensor's strides: in place where it has such
// runs, and otherwise by copying a small patch of it to a buffer that stays in the cache.
#pragma once

#include "matmul/cpu/block.h"
#include "platform/cpu/transpose.h"

namespace tropical::cpu {
namespace {

// Where the entries of a patch lie, relative to its corner. Runs go along the lanes.
struct Patch {
  Lanes lanes;
  Extent inner;
  Extent outer{1, 0};

  TT_INLINE Size runs() const { return inner.count * outer.count; }
  TT_INLINE bool has_runs(Size least) const {
    return lanes.stride == 1 && lanes.offsets == nullptr && lanes.count >= least;
  }
};

template <class T>
struct Runs {
  T* data;
  Size inner_stride;
  Size outer_stride;

  TT_INLINE T* at(Size inner, Size outer = 0) const {
    return data + inner * inner_stride + outer * outer_stride;
  }
};

// Some matrices of a batch as lanes, relative to the first. `table` has room for their offsets.
inline Lanes batch_lanes(const BatchLayout& layout, Range batches, Size* table) {
  if (layout.rank == 0) return {batches.count, 0};
  if (batches.first % layout.size(0) + batches.count <= layout.size(0)) {
    return {batches.count, layout.stride(0)};
  }
  Size digits[BatchLayout::kMaxRank];
  Size rest = batches.first;
  for (int dim = 0; dim < layout.rank; rest /= layout.size(dim++)) {
    digits[dim] = rest % layout.size(dim);
  }
  Size offset = 0;
  for (Size lane = 0; lane < batches.count; ++lane) {
    table[lane] = offset;
    for (int dim = 0; dim < layout.rank; ++dim) {
      offset += layout.stride(dim);
      if (++digits[dim] < layout.size(dim)) break;
      offset -= digits[dim] * layout.stride(dim);
      digits[dim] = 0;
    }
  }
  return {batches.count, 0, table};
}

// Copies between a patch and runs that lie `pitch` apart in a buffer, the inner ones adjacent.
template <Size Bytes, Direction Way>
TT_OUTLINE void copy_patch(char* corner, Patch patch, char* buffer, Size pitch) {
  if (patch.outer.stride == patch.inner.count * patch.inner.stride) {
    patch.inner.count *= patch.outer.count;
    patch.outer.count = 1;
  }
  for (Size outer = 0; outer < patch.outer.count; ++outer) {
    copy_runs<Bytes, Way>(corner + outer * patch.outer.stride * Size{Bytes}, patch.lanes,
                          patch.inner, buffer + outer * patch.inner.count * pitch * Bytes, pitch);
  }
}

template <class T>
TT_INLINE void gather_patch(T* corner, const Patch& patch, void* buffer, Size pitch) {
  copy_patch<sizeof(T), Direction::kGather>(reinterpret_cast<char*>(corner), patch,
                                            static_cast<char*>(buffer), pitch);
}

// Runs of at least `least` entries in the buffer. Short ones repeat their last entry, which changes
// no maximum. A sum must mask them.
template <Size Bytes>
TT_OUTLINE Runs<char> stage_bytes(char* corner, const Patch& patch, Size least, char* buffer) {
  // Following the tensor's own order lets two dimensions merge, and whole tiles be transposed.
  const bool swap =
      patch.inner.count == 1 || (patch.outer.count > 1 && patch.outer.stride < patch.inner.stride);
  const Extent inner = swap ? patch.outer : patch.inner;
  const Extent outer = swap ? patch.inner : patch.outer;
  const Size count = patch.lanes.count;
  const Size pitch = max(count, least);
  copy_patch<Bytes, Direction::kGather>(corner, {patch.lanes, inner, outer}, buffer, pitch);
  for (Size lane = count; lane < least; ++lane) {
    for (Size run = 0; run < inner.count * outer.count; ++run) {
      __builtin_memcpy(buffer + (run * pitch + lane) * Bytes,
                       buffer + (run * pitch + count - 1) * Bytes, Bytes);
    }
  }
  return {buffer, swap ? inner.count * pitch : pitch, swap ? pitch : inner.count * pitch};
}

template <class T>
TT_INLINE Runs<const T> stage(const T* corner, const Patch& patch, Size least, void* buffer) {
  const Runs<char> runs = stage_bytes<sizeof(T)>(reinterpret_cast<char*>(const_cast<T*>(corner)),
                                                 patch, least, static_cast<char*>(buffer));
  return {static_cast<const T*>(buffer), runs.inner_stride, runs.outer_stride};
}

// The patch in place if its runs are long enough, and otherwise its copy in the buffer.
template <class T>
TT_INLINE Runs<const T> view(const T* corner, const Patch& patch, Size least, void* buffer) {
  if (patch.has_runs(least)) return {corner, patch.inner.stride, patch.outer.stride};
  return stage(corner, patch, least, buffer);
}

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

// Fetches the memory that a kernel needs next, a little at a time while it computes. Otherwise
// copying a patch and computing on it take turns, and memory idles during the second.
class Prefetcher {
 public:
  explicit TT_INLINE Prefetcher(Buffers& buffers)
      : lines_(buffers.prefetches), next_(lines_), end_(lines_) {}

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
    const char* const* const end = next_ + min<Size>(per_step_, end_ - next_);
    // Into L2, because L1 is full of the block at hand.
    for (; next_ != end; ++next_) __builtin_prefetch(*next_, 0, 2);
  }

 private:
  TT_INLINE void add_stretch(const char* start, Size bytes) {
    const Size count = min<Size>(ceil_div(bytes, kCacheLine), lines_ + kMaxPrefetches - end_);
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
