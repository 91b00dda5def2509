// Reads the lines that one block needs of one operand, in place and with any strides.
//
// In shared memory a line's k are contiguous, and `b` has each pair of them swapped. A vector load
// fills consecutive registers, so the swap puts a[k] and b[k] in opposite register banks, and the
// add reads both in one cycle.
//
// Lines and k past the edge repeat real ones. A repeated term cannot change a maximum or be the
// first to reach it, whereas the semiring's zero would be wrong for signed max_times. A sum must
// leave those terms out.
#pragma once

#include "../memory.cuh"
#include "tile.h"

namespace tropical::cuda {

// A job for only some warps moves on by a warp at each turn. Otherwise one of the multiprocessor's
// schedulers would do it for all blocks, and the compiler would keep its addresses in registers.
template <class Tile>
__device__ __forceinline__ unsigned turn_of_thread(int turn) {
  return (threadIdx.x - turn * kWarpSize) % Tile::kThreads;
}

template <class Tile, int Lines, bool SwapPairs>
class Panel {
  using T = typename Tile::Word;
  static constexpr int kWidth = kVectorWidth<T>;

 public:
  // The last panel moves back inside the operand, where it fits, and so needs no bounds checks.
  // `first_k` and `k` count words.
  __device__ Panel(const Operand& operand, Access access, int first_k, int k, Size batch,
                   Size number)
      : operand_(operand),
        access_(Tile::kAlwaysPacked ? Access::kVectors : access),
        k_(k),
        whole_slabs_(access_ == Access::kStrided || lines() < Lines ? 0 : k / Tile::kDepth),
        first_line_(lesser(number * Lines, operand.lines - lines())),
        rim_(operand.lines - first_line_ - lines() <= Tile::kRim
                 ? operand.lines - first_line_ - lines()
                 : 0),
        overlap_(number * Lines - first_line_),
        origin_(operand.matrix<const T>(batch) + operand.offset(first_line_, first_k)) {
    with_pattern([&](auto pattern) {
      const bool swap = SwapPairs && pattern.kEntries == 1;
      next_source_ =
          origin_ + pattern.line() * operand.line_stride + pattern.k() * operand.k_stride;
      own_slot_ = pattern.line() * Tile::kPitch + (pattern.k() ^ swap);
    });
  }

  __device__ Size first_line() const { return first_line_; }
  __device__ int lines() const { return static_cast<int>(lesser<Size>(operand_.lines, Lines)); }
  __device__ int rim() const { return Tile::kRim > 0 ? rim_ : 0; }
  // Where a line starts in shared memory. After both panels come the rim of `a`, then that of `b`.
  static __device__ int slot_of(int line) {
    return (line < Lines ? line : line + (SwapPairs ? Tile::kRim : Tile::kColumns)) * Tile::kPitch;
  }
  // Whether a line exists, and is not the previous panel's too.
  __device__ bool owns(int line) const {
    return static_cast<unsigned>(line - overlap_) < lines() - overlap_;
  }

  __device__ bool owns_with_rim(int line) const {
    return line >= overlap_ && line < lines() + rim();
  }

  // To be called for each slab in turn.
  __device__ void start_slab_copy(T* target, int slab) {
    if (slab < whole_slabs_) {
      with_pattern([&](auto pattern) { copy_whole(pattern, target + own_slot_); });
    } else {
      copy_checked(target, slab);
    }
    if (rim() == 0) return;
    if (const unsigned entry = turn_of_thread<Tile>(slab + (SwapPairs ? 3 : 2));
        entry < rim() * Tile::kDepth) {
      copy_entry(target, Lines + entry / Tile::kDepth, slab, entry % Tile::kDepth);
    }
  }

  // Fills the padding of the last slab with the rim's terms.
  __device__ void start_padding_copy(T* target, int slab) const {
#pragma unroll 1
    for (int line = threadIdx.x / kWidth; line < Lines + rim(); line += Tile::kThreads / kWidth) {
      copy_entry(target, line, slab, Tile::kDepth + threadIdx.x % kWidth);
    }
  }

  // One vector's worth of a line, from `k` on, in the order that shared memory has.
  template <bool AsVector>
  __device__ Vector<T> read(int line, int k) const {
    if constexpr (AsVector) {
      const int offset = min(line, lines() - 1) * static_cast<int>(operand_.line_stride) + k;
      return load_vector(origin_ + offset);
    } else {
      Vector<T> vector;
#pragma unroll
      for (int e = 0; e < kWidth; ++e) vector.entries[e ^ SwapPairs] = *checked_entry(line, k + e);
      return vector;
    }
  }

 private:
  __device__ void copy_entry(T* target, int line, int slab, int slot) const {
    start_copy<1>(target + slot_of(line) + (slot ^ SwapPairs),
                  checked_entry(line, slab * Tile::kDepth + slot));
  }

  // The block covers a patch of KAtOnce k by kLinesAtOnce lines, Entries entries a thread, with
  // neighbouring threads on adjacent memory. Steps along that direction are constant offsets.
  template <int KAtOnce, int Entries, bool AlongK>
  struct Pattern {
    static constexpr int kEntries = Entries;
    static constexpr int kKAtOnce = KAtOnce;
    static constexpr int kLanes = KAtOnce / Entries;
    static constexpr int kLinesAtOnce = Tile::kThreads / kLanes;
    static constexpr bool kAlongK = AlongK;
    static_assert(Lines % kLinesAtOnce == 0 && Tile::kDepth % KAtOnce == 0);

    static __device__ int line() {
      return AlongK ? threadIdx.x / kLanes : threadIdx.x % kLinesAtOnce;
    }
    static __device__ int k() {
      return AlongK ? threadIdx.x % kLanes * Entries : threadIdx.x / kLinesAtOnce;
    }
  };

  template <class Body>
  __device__ void with_pattern(const Body& body) const {
    if (access_ == Access::kVectors) return body(Pattern<Tile::kDepth, kWidth, true>{});
    if (access_ == Access::kAlongK) return body(Pattern<8, 1, true>{});
    body(Pattern<Lines == kWarpSize ? Tile::kThreads / kWarpSize : 16, 1, false>{});
  }

  template <class Pattern>
  __device__ void copy_whole(Pattern /*pattern*/, T* target) {
    constexpr int kLineSteps = Lines / Pattern::kLinesAtOnce;
    constexpr int kLineSlots = Pattern::kLinesAtOnce * Tile::kPitch;
    if constexpr (Pattern::kAlongK) {
      const T* source = next_source_;
#pragma unroll
      for (int i = 0; i < kLineSteps; ++i) {
#pragma unroll
        for (int k = 0; k < Tile::kDepth; k += Pattern::kKAtOnce) {
          start_copy<Pattern::kEntries>(target + i * kLineSlots + k, source + k);
        }
        source += Pattern::kLinesAtOnce * operand_.line_stride;
      }
      next_source_ += Tile::kDepth;
    } else {
#pragma unroll
      for (int k = 0; k < Tile::kDepth; k += Pattern::kKAtOnce) {
#pragma unroll
        for (int i = 0; i < kLineSteps; ++i) {
          start_copy<1>(target + i * kLineSlots + k, next_source_ + i * Pattern::kLinesAtOnce);
        }
        next_source_ += Pattern::kKAtOnce * operand_.k_stride;
      }
    }
  }

  __device__ void copy_checked(T* target, int slab) const {
    const unsigned thread = Tile::kRim > 0 ? turn_of_thread<Tile>(slab) : threadIdx.x;
    const int slot = thread % Tile::kDepth;
#pragma unroll 2
    for (int step = 0; step < Lines; step += Tile::kThreads / Tile::kDepth) {
      const int line = thread / Tile::kDepth + step;
      start_copy<1>(target + line * Tile::kPitch + (slot ^ SwapPairs),
                    checked_entry(line, slab * Tile::kDepth + slot));
    }
  }

  __device__ const T* checked_entry(int line, int k) const {
    const bool stored_swapped = SwapPairs && access_ == Access::kVectors;
    return origin_ + min(line, lines() + rim() - 1) * operand_.line_stride +
           (lesser(k, k_ - 1) ^ stored_swapped) * operand_.k_stride;
  }

  const Operand& operand_;
  Access access_;
  int k_;
  int whole_slabs_;
  Size first_line_;
  int rim_;
  int overlap_;
  const T* origin_;
  const T* next_source_;
  int own_slot_;
};

}  // namespace tropical::cuda
