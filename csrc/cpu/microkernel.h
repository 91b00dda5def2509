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

// Where each output's row and column start. Working that out would double the search's length.
template <class T>
struct LineStarts {
  int rows[kTileSize<T>];
  int columns[kTileSize<T>];

  constexpr LineStarts() {
    for (int output = 0; output < kTileSize<T>; ++output) {
      rows[output] = output / kTileColumns<T> * kLinePitch;
      columns[output] = output % kTileColumns<T> * kLinePitch;
    }
  }
};

template <class Semiring, bool MayMeetNan, class T>
TT_INLINE void find_winner(const TileWork<T>& work, Size output, Size chunk_start) {
  using S = Simd<T>;
  static constexpr LineStarts<T> kStarts;
  const T* row = work.rows + kStarts.rows[output] + chunk_start;
  const T* column = work.column_lines + kStarts.columns[output] + chunk_start;
  const auto best = S::broadcast(work.scores[output]);
  unsigned hits = 0;
  for (Size k = 0; k < kChunk; k += S::kLanes) {
    const auto terms = Semiring::multiply(S::load(row + k), S::load(column + k));
    hits |= S::bits(MayMeetNan ? attains(terms, best) : terms == best) << k;
  }
  work.winners[output] = work.k.first + chunk_start + __builtin_ctz(hits);
}

// `chunks` holds, for each output, where its winning chunk starts in the slab, or -1 if none won.
template <class Semiring, bool MayMeetNan, class T>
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
      find_winner<Semiring, MayMeetNan>(work, output, S::lane(chunks, output));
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
#pragma GCC unroll 4
    for (Size k = start; k < end; ++k) {
#pragma GCC unroll 32
      for (Size v = 0; v < kVectors; ++v) {
        const Vector x = S::broadcast(rows[v / kTileVectors * kLinePitch + k]);
        const Vector y = S::load(panel + k * kTileColumns<T> + v % kTileVectors * S::kLanes);
        // A row's last term may overwrite x.
        const bool offload = Semiring::kMultiplyIsAddition && (v + 1) % kTileVectors == 0;
        const Vector term = offload ? S::add_on_multiplier(x, y) : Semiring::multiply(x, y);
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
  if constexpr (WithIndices) find_winners<Semiring, MayMeetNan>(work, chunks);
}

}  // namespace
}  // namespace tropical::cpu
