// What becomes of a tile's outputs after its sweeps. The settled ones are stored. If few remain,
// the block takes all their terms, and otherwise it leaves them to the dense kernel.
#pragma once

#include "../memory.cuh"
#include "../results.cuh"
#include "lists.h"

namespace tropical::cuda {

// Lies in shared memory.
template <class Scoring>
class Outcome {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  static constexpr int kSide = pruned_side(kDtypeOf<T>);
  // More than this are quicker in dense tiles.
  static constexpr int kMostToComplete = kSide * kSide / 24;

 public:
  Size batch;
  Size first_lines[2];
  Score cuts[2][kSide];

  __device__ void start(const Pass& pass, const TileNumber& tile) {
    const Product& product = pass.product;
    batch = tile.batch;
    first_lines[0] = Size{tile.down} * kSide;
    first_lines[1] = Size{tile.across} * kSide;
    rows_ = static_cast<int>(lesser<Size>(product.a.lines - first_lines[0], kSide));
    columns_ = static_cast<int>(lesser<Size>(product.b.lines - first_lines[1], kSide));
    position_ = product.position(batch, first_lines[0], first_lines[1]);
    const Results<Scoring> results(pass, position_);
    addends_ =
        results.has_addend() ? results.addend_at(batch, first_lines[0], first_lines[1]) : nullptr;
    unsettled_ = 0;
    dense_parts_ = 0;
  }

  __device__ void take(const Pass& pass, int row, int column, Winner<Score> winner) {
    if (row >= rows_ || column >= columns_) return;
    const pruning::Bound<Scoring> bound{{pass.minimizes}};
    const Score addend =
        addends_ ? bound.scoring.to_score(addend_at(pass, row, column)) : bound.zero();
    if (bound.settles(winner.score, addend, cuts[0][row], cuts[1][column])) {
      return store(pass, row, column, winner);
    }
    const int slot = atomicAdd(&unsettled_, 1);
    if (slot < kMostToComplete) places_[slot] = row * kSide + column;
    atomicOr(&dense_parts_, 1U << (row / kWarpSize * kParts + column / kWarpSize));
  }

  // After a barrier. The whole block must call it.
  __device__ void finish(const Pass& pass) {
    if (unsettled_ == 0) return;
    if (unsettled_ <= kMostToComplete) return complete(pass);
    if (threadIdx.x < kParts * kParts && (dense_parts_ >> threadIdx.x & 1) != 0) {
      pass.leftovers.add_output(batch, first_lines[0] + threadIdx.x / kParts * kWarpSize,
                                first_lines[1] + threadIdx.x % kParts * kWarpSize);
    }
  }

 private:
  // Along a side. No part straddles two dense tiles.
  static constexpr int kParts = kSide / kWarpSize;

  __device__ T addend_at(const Pass& pass, int row, int column) const {
    return addends_[pass.product.addend.offset(row, column)];
  }

  __device__ void store(const Pass& pass, int row, int column, Winner<Score> winner) const {
    const Results<Scoring> results(pass, position_ + row * pass.product.b.lines + column);
    if (addends_) winner = results.with_addend(winner, addend_at(pass, row, column));
    results.store_as_wanted(winner);
  }

  // The fewer the outputs, the more warps share each.
  __device__ void complete(const Pass& pass) {
    const Product& product = pass.product;
    const Scoring scoring{pass.minimizes};
    const int team = max(kPrunedThreads >> ceil_log2(unsettled_), kWarpSize);
    const int member = threadIdx.x % team;
    const int warp = threadIdx.x / kWarpSize;
    const T* const a = product.a.matrix<const T>(batch) + product.a.offset(first_lines[0], 0);
    const T* const b = product.b.matrix<const T>(batch) + product.b.offset(first_lines[1], 0);
#pragma unroll 1
    for (int first = 0; first < unsettled_; first += kPrunedThreads / team) {
      const int slot = first + threadIdx.x / team;
      const int place = places_[min(slot, unsettled_ - 1)];
      const T* const x = a + product.a.offset(place / kSide, 0);
      const T* const y = b + product.b.offset(place % kSide, 0);
      const int length = slot < unsettled_ ? static_cast<int>(product.k) : 0;
      Winner<Score> best{lowest<T>(), member};
#pragma unroll 8
      for (int k = member; k < length; k += team) {
        const Score left = scoring.to_score(load_read_only(x + k));
        offer<true>(best, scoring.term(left, scoring.to_score(load_read_only(y + k))), k);
      }
      best = best_of_lanes(best);
      if (threadIdx.x % kWarpSize == 0) of_warp_[warp] = best;
      __syncthreads();
      if (member == 0 && slot < unsettled_) {
#pragma unroll 1
        for (int i = 1; i < team / kWarpSize; ++i) best = better_of(best, of_warp_[warp + i]);
        store(pass, place / kSide, place % kSide, best);
      }
      __syncthreads();
    }
  }

  int rows_;
  int columns_;
  Size position_;
  const T* addends_;
  int unsettled_;
  unsigned dense_parts_;
  unsigned short places_[kMostToComplete];
  Winner<Score> of_warp_[kPrunedThreads / kWarpSize];
};

}  // namespace tropical::cuda
