// The inner loop: folds one slab of terms into a register tile of outputs.
//
// Updating an index at every term would double the cost. Instead each output remembers the last
// chunk of terms that improved it, and that chunk is searched while it is still in the cache.
#pragma once

#include "../semiring.h"
#include "block.h"
#include "simd.h"

namespace tropical::cpu {
namespace {

template <class T>
constexpr Size kTileSize = kTileRows * kTileColumns<T>;

template <class T>
struct TileWork {
  const T* rows;          // From pack_rows.
  const T* panel;         // From pack_columns.
  const T* column_lines;  // From panel_to_lines.
  Range k;
  T* scores;      // The best so far, row by row.
  Size* winners;  // Their k.
};

template <class Semiring, class T>
TT_INLINE void find_winner(const TileWork<T>& work, unsigned output, Size chunk_start) {
  using S = Simd<T>;
  const T* row = work.rows + output / kTileColumns<T> * kLinePitch + chunk_start;
  const T* column = work.column_lines + output % kTileColumns<T> * kLinePitch + chunk_start;
  const auto best = S::broadcast(work.scores[output]);
  unsigned hits = 0;
  for (Size k = 0; k < kChunk; k += S::kLanes) {
    hits |= S::bits(attains(Semiring::multiply(S::load(row + k), S::load(column + k)), best)) << k;
  }
  work.winners[output] = work.k.first + chunk_start + __builtin_ctz(hits);
}

// `chunks` holds, for each output, where its winning chunk starts in the slab, or -1 if none won.
template <class Semiring, class T>
TT_INLINE void find_winners(const TileWork<T> work, const typename Simd<T>::Mask* chunks) {
  using S = Simd<T>;
  // Walking the bits of a word avoids a branch for each output, which could not be predicted.
  constexpr unsigned kGroup = lesser<unsigned>(kTileSize<T>, 48);
  static_assert(kTileSize<T> % kGroup == 0 && kGroup % S::kLanes == 0);
  for (unsigned first = 0; first < kTileSize<T>; first += kGroup) {
    unsigned long long improved = 0;
    for (unsigned i = 0; i < kGroup; i += S::kLanes) {
      improved |= static_cast<unsigned long long>(S::bits(chunks[(first + i) / S::kLanes] >= 0))
                  << i;
    }
    for (; improved != 0; improved &= improved - 1) {
      const unsigned output = first + __builtin_ctzll(improved);
      find_winner<Semiring>(work, output, chunks[output / S::kLanes][output % S::kLanes]);
    }
  }
}

template <class Semiring, bool WithIndices, bool MayMeetNan, class T>
__attribute__((noinline)) void fold_tile(const TileWork<T>& work) {
  using S = Simd<T>;
  using Vector = typename S::Vector;
  constexpr Size kVectors = kTileRows * kTileVectors;
  const T* const rows = work.rows;
  const T* const panel = work.panel;
  T* const scores = work.scores;
  const Size depth = work.k.count;

  Vector best[kVectors];
  typename S::Mask chunks[kVectors];
#pragma GCC unroll 32
  for (Size v = 0; v < kVectors; ++v) {
    best[v] = S::load(scores + v * S::kLanes);
    chunks[v] = typename S::Mask{} - 1;
    if constexpr (WithIndices) __builtin_prefetch(work.winners + v * S::kLanes, 1);
  }

  const Size step = WithIndices ? kChunk : depth;
  for (Size start = 0; start < depth; start += step) {
    const Size end = lesser(start + step, depth);
    for (Size k = start; k < end; ++k) {
#pragma GCC unroll 32
      for (Size v = 0; v < kVectors; ++v) {
        const Vector term =
            Semiring::multiply(S::broadcast(rows[v / kTileVectors * kLinePitch + k]),
                               S::load(panel + k * kTileColumns<T> + v % kTileVectors * S::kLanes));
        best[v] = MayMeetNan ? (beats(term, best[v]) ? term : best[v]) : S::larger(term, best[v]);
      }
    }
    // Stops the compiler from keeping second copies of these arrays on the stack.
    if constexpr (WithIndices) asm volatile("" : : "r"(chunks) : "memory");
#pragma GCC unroll 32
    for (Size v = 0; v < kVectors; ++v) {
      if constexpr (WithIndices) {
        const Vector earlier = S::load(scores + v * S::kLanes);
        const auto improved = MayMeetNan ? beats(best[v], earlier) : best[v] > earlier;
        chunks[v] = improved ? typename S::Mask{} + static_cast<int>(start) : chunks[v];
      }
      S::store(scores + v * S::kLanes, best[v]);
    }
  }
  if constexpr (WithIndices) find_winners<Semiring>(work, chunks);
}

}  // namespace
}  // namespace tropical::cpu
