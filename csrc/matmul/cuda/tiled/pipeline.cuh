// Streams both operands of a tile through shared memory, a slab of k at a time, with any strides.
// While the block reduces one slab, the next ones are on their way from global memory.
//
// In shared memory a line's k are contiguous, and `b` has each pair of them swapped. A vector load
// fills consecutive registers, so the swap puts a[k] and b[k] in opposite register banks, and the
// add reads both in one cycle.
//
// Lines and k past the edge repeat real ones. A repeated term cannot change a maximum or be the
// first to reach it, whereas the semiring's zero would be wrong for signed max_times. A sum must
// leave those terms out.
#pragma once

#include "matmul/cuda/tiled/tile.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

// Rotates the thread numbers by a warp per turn, for work that needs only some warps. Otherwise one
// warp scheduler would do it for all blocks, and its addresses would be kept in registers.
template <class Tile>
__device__ __forceinline__ unsigned turn_of_thread(int turn) {
  return (threadIdx.x - turn * kWarpSize) % Tile::kThreads;
}

// The lines that one block reads of one operand.
template <class Tile, bool SwapPairs>
class Panel {
  using T = typename Tile::Word;
  static constexpr int kWidth = kVectorWidth<T>;

 public:
  // `first_k` and `k` count words.
  __device__ Panel(const Operand& operand, const Panels& panels, int first_k, int k, Size batch,
                   unsigned number)
      : panels_(panels), k_(k), number_(number) {
    const T* matrix = moved(static_cast<const T*>(operand.data), batch * panels.matrix_bytes);
    if (operand.batch.rank > 1) matrix = operand.matrix<const T>(batch);
    origin_ = moved(matrix, first_line() * panels.line_bytes + unsigned(first_k) * panels.k_bytes);
    asm("" : "+l"(origin_));  // Otherwise the compiler keeps each summand in registers.
    unsigned own_line = 0;
    unsigned own_k = 0;
    with_pattern<Tile>(access(), [&](auto pattern) {
      own_line = pattern.line(threadIdx.x);
      own_k = pattern.k(threadIdx.x);
    });
    next_source_ = entry(own_line, own_k);
    own_slot_ = own_line * Tile::kPitch + (own_k ^ (SwapPairs && access() != Access::kVectors));
  }

  __device__ Size first_line() const { return Size{number_} * Tile::kSide - overlap(); }
  __device__ int lines() const { return panels_.lines; }
  __device__ int fringe() const {
    return Tile::kFringe > 0 && number_ == panels_.last ? panels_.last_fringe : 0;
  }
  // Whether a line exists, and is not the previous panel's too.
  __device__ bool owns(int line) const {
    return static_cast<unsigned>(line - overlap()) < lines() - overlap();
  }
  __device__ bool owns_all() const { return lines() - overlap() == Tile::kSide; }
  __device__ bool owns_with_fringe(int line) const {
    return line >= overlap() && line < lines() + fringe();
  }

  // To be called for each slab in turn.
  __device__ void start_slab_copy(T* target, int slab) {
    if (panels_.in_patterns && slab < static_cast<unsigned>(k_) / Tile::kDepth) {
      with_pattern<Tile>(access(), [&](auto pattern) { copy_whole(pattern, target + own_slot_); });
    } else {
      copy_checked(target, slab);
    }
  }

  // Puts the fringe's terms into the padding of the last slab. `first_k` is the first of them.
  __device__ void start_padding_copy(T* target, int first_k) const {
    const int line = SwapPairs ? Tile::kThreads - 1 - threadIdx.x : threadIdx.x;
    if (line >= Tile::kSide + fringe()) return;
    T* const padding = target + line * Tile::kPitch + Tile::kDepth;
#pragma unroll 1
    for (int k = first_k; k < k_; ++k) {
      start_copy<1>(padding + ((k - first_k) ^ SwapPairs), checked_entry(line, k));
    }
  }

  // One vector's worth of a line, from `k` on, in the order that shared memory has.
  template <bool AsVector>
  __device__ Vector<T> read(int line, int k) const {
    if constexpr (AsVector) {
      const unsigned line_bytes = panels_.line_bytes;
      return load_vector(moved(origin_, min(line, lines() - 1) * line_bytes + k * int{sizeof(T)}));
    } else {
      Vector<T> vector;
#pragma unroll
      for (int e = 0; e < kWidth; ++e) vector.entries[e ^ SwapPairs] = *checked_entry(line, k + e);
      return vector;
    }
  }

 private:
  __device__ Access access() const {
    return Tile::kAlwaysPacked ? Access::kVectors : panels_.access;
  }
  __device__ int overlap() const { return number_ == panels_.last ? panels_.last_overlap : 0; }

  // The fringe's lines are one more step, which only some threads take.
  template <class Pattern>
  __device__ void copy_whole(Pattern /*pattern*/, T* target) {
    constexpr int kOwnSteps = Tile::kSide / Pattern::kLinesAtOnce;
    constexpr int kLineSteps = kOwnSteps + (Tile::kFringe > 0 ? 1 : 0);
    constexpr int kLineSlots = Pattern::kLinesAtOnce * Tile::kPitch;
    const bool has_fringe_line = own_slot_ < fringe() * Tile::kPitch;
    const auto copy = [&](int step, int k, const T* source) {
      T* const slot = target + step * kLineSlots + k;
      if (step < kOwnSteps) return start_copy<Pattern::kEntries>(slot, source);
      start_copy_if<Pattern::kEntries>(has_fringe_line, slot, source);
    };
    if constexpr (Pattern::kAlongK) {
      const T* source = next_source_;
#pragma unroll
      for (int i = 0; i < kLineSteps; ++i) {
#pragma unroll
        for (int k = 0; k < Tile::kDepth; k += Pattern::kKAtOnce) copy(i, k, source + k);
        source = moved(source, panels_.step_bytes);
      }
      next_source_ += Tile::kDepth;
    } else {
#pragma unroll
      for (int k = 0; k < Tile::kDepth; k += Pattern::kKAtOnce) {
#pragma unroll
        for (int i = 0; i < kLineSteps; ++i) copy(i, k, next_source_ + i * Pattern::kLinesAtOnce);
        next_source_ = moved(next_source_, panels_.step_bytes);
      }
    }
  }

  __device__ void copy_checked(T* target, int slab) const {
    const unsigned thread = Tile::kFringe > 0 ? turn_of_thread<Tile>(slab) : threadIdx.x;
    const int slot = thread % Tile::kDepth;
#pragma unroll 1
    for (int line = thread / Tile::kDepth; line < Tile::kSide + fringe();
         line += Tile::kThreads / Tile::kDepth) {
      start_copy<1>(target + line * Tile::kPitch + (slot ^ SwapPairs),
                    checked_entry(line, slab * Tile::kDepth + slot));
    }
  }

  // Unsigned numbers times strides in bytes take a third of the instructions.
  __device__ const T* entry(unsigned line, unsigned k) const {
    return moved(moved(origin_, line * panels_.line_bytes), k * panels_.k_bytes);
  }

  __device__ const T* checked_entry(int line, int k) const {
    const bool stored_swapped = SwapPairs && access() == Access::kVectors;
    return entry(min(line, lines() + fringe() - 1), min(k, k_ - 1) ^ stored_swapped);
  }

  const Panels& panels_;
  int k_;
  unsigned number_;
  const T* origin_;
  const T* next_source_;
  int own_slot_;
};

template <class Tile>
class Pipeline {
  using T = typename Tile::Word;

 public:
  __device__ Pipeline(const TiledLaunch& launch, const TileNumber& tile, int lanes, T* stages)
      : Pipeline(launch, tile, launch.pass.split_start() / lanes,
                 (launch.pass.split_length() + lanes - 1) / lanes, stages) {
    if (fringe_terms() > 0) {
      a.start_padding_copy(stage(slabs_ - 1), slabs_ * Tile::kDepth);
      b.start_padding_copy(stage(slabs_ - 1) + Tile::kFirstColumnSlot, slabs_ * Tile::kDepth);
    }
#pragma unroll 1
    while (slab_ < 0) advance();
  }

  __device__ bool has_slab() const { return slab_ < slabs_; }
  __device__ int slab() const { return slab_; }
  __device__ const T* entries() const { return stage(slab_); }

  __device__ int words() const { return words_; }
  __device__ int fringe_terms() const {
    return Tile::kFringe > 0 ? max(words_ - slabs_ * Tile::kDepth, 0) : 0;
  }
  __device__ const T* last_slab() const { return stage(slabs_ - 1); }
  __device__ bool holds_every_slab() const { return slabs_ <= Tile::kStages; }
  // Only while it holds every slab.
  __device__ const T* chunk_in_place(unsigned chunk) const {
    constexpr unsigned kChunks = Tile::kDepth / Tile::kChunk;
    if (Tile::kFringe > 0 && chunk == slabs_ * kChunks) return last_slab() + Tile::kDepth;
    return stages_ + chunk / kChunks * Tile::kStageSize + chunk % kChunks * Tile::kChunk;
  }

  // A barrier: the whole block must call it.
  __device__ void advance() {
    await_copy_groups<Tile::kStages - 2>();
    __syncthreads();
    if (const int next = slab_ + Tile::kStages; next < slabs_) {
      a.start_slab_copy(stage(next), next);
      b.start_slab_copy(stage(next) + Tile::kFirstColumnSlot, next);
    }
    close_copy_group();
    ++slab_;
  }

  Panel<Tile, false> a;
  Panel<Tile, true> b;

 private:
  __device__ Pipeline(const TiledLaunch& launch, const TileNumber& tile, int first_word, int words,
                      T* stages)
      : a(launch.pass.product.a, launch.a, first_word, words, tile.batch, tile.down),
        b(launch.pass.product.b, launch.b, first_word, words, tile.batch, tile.across),
        stages_(stages),
        words_(words),
        slabs_(pieces_of<unsigned>(words, Tile::kDepth, Tile::kFringe)) {}

  __device__ T* stage(unsigned slab) const {
    return stages_ + slab % Tile::kStages * Tile::kStageSize;
  }

  T* stages_;
  int words_;
  int slabs_;
  int slab_ = -Tile::kStages;
};

}  // namespace tropical::cuda
