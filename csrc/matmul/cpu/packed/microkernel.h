// The packed kernel's inner loop, which folds one slab of terms into a register tile of outputs,
// and its search for indices.
//
// Updating an index at every term would double the cost. Instead each output remembers the last
// chunk of terms that improved it, and that chunk is searched while it is still in the cache.
#pragma once

#include "matmul/cpu/block.h"
#include "matmul/cpu/packed/quick_terms.h"

namespace tropical::cpu {
namespace {

// Three quarters of the registers hold scores.
constexpr Size kTileVectors = 2;
constexpr Size kTileRows = kRegisters * 3 / 4 / kTileVectors;
template <class S>
constexpr Size kTileColumns = kTileVectors * kLanes<S>;
template <class S>
constexpr Size kTileSize = kTileRows * kTileColumns<S>;
template <class S>
constexpr Size kChunk = max<Size>(16, kLanes<S>);

template <class S>
struct TileWork {
  const S* rows;          // From pack_rows.
  const S* panel;         // From pack_columns.
  const S* column_lines;  // The panel's transpose.
  Range k;
  S* scores;     // The best so far, in rows kResultPitch apart.
  int* winners;  // Their k. May be null.
};

// Where an output's row, column and result lie.
struct Place {
  Size row;
  Size column;
  Size result;
};

TT_INLINE constexpr Place place_of(Size row, Size column) {
  return {row * kLinePitch, column * kLinePitch, row * kResultPitch + column};
}

// A table of place_of. Computing the places of scattered outputs would double the search's work.
template <class S>
class Places {
 public:
  constexpr Places() {
    for (Size output = 0; output < kTileSize<S>; ++output) {
      const Place place = place_of(output / kTileColumns<S>, output % kTileColumns<S>);
      rows_[output] = static_cast<int>(place.row);
      columns_[output] = static_cast<int>(place.column);
      results_[output] = static_cast<int>(place.result);
    }
  }

  TT_INLINE Place operator[](Size output) const {
    return {rows_[output], columns_[output], results_[output]};
  }

 private:
  int rows_[kTileSize<S>];
  int columns_[kTileSize<S>];
  int results_[kTileSize<S>];
};
template <class S>
constexpr Places<S> kPlaces;

template <class Terms, class S>
TT_INLINE void find_winner(const Terms& terms, const TileWork<S>& work, Place place,
                           Size chunk_start) {
  const S* row = work.rows + place.row + chunk_start;
  const S* column = work.column_lines + place.column + chunk_start;
  const auto best = broadcast(work.scores[place.result]);
  unsigned hits = 0;
#pragma GCC unroll 8
  for (Size k = 0; k < kChunk<S>; k += kLanes<S>) {
    const auto scores = terms.rounded(terms.raw_term(load<S>(row + k), load<S>(column + k)));
    hits |= (Terms::kQuick ? equal_bits(scores, best) : bits(attains(scores, best))) << k;
  }
  const Size hit = __builtin_ctz(hits);
  const Size k = work.k.first + chunk_start + hit;
  int& winner = work.winners[place.result];
  if constexpr (is_same_v<Terms, BitTerms>) {
    winner = static_cast<int>(k * kWordBits + __builtin_ctz(row[hit] & column[hit]));
  } else {
    winner = static_cast<int>(k);
  }
}

template <class S>
TT_INLINE bool all_improved(const Signed<sizeof(S)>* chunks) {
  Mask<S> signs{};
#pragma GCC unroll 32
  for (Size i = 0; i < kTileSize<S>; i += kLanes<S>) signs |= load<Signed<sizeof(S)>>(chunks + i);
  return bits(signs < 0) == 0;
}

// `chunks` holds, for each output, where its winning chunk starts in the slab, or -1 if none won.
template <class Terms, class S>
TT_INLINE void find_winners(const Terms& terms, const TileWork<S> work,
                            const Signed<sizeof(S)>* chunks) {
  // As a rule the first slab improves every output. Constant places halve the search's work.
  if (Terms::kQuick && all_improved<S>(chunks)) {
#pragma GCC unroll 1
    for (Size row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 32
      for (Size column = 0; column < kTileColumns<S>; ++column) {
        find_winner(terms, work, place_of(row, column), chunks[row * kTileColumns<S> + column]);
      }
    }
    return;
  }
  // Walking the bits of a word avoids a branch for each output, which could not be predicted.
  constexpr unsigned kGroup = kTileSize<S> % 64 == 0 ? 64 : min<unsigned>(kTileSize<S>, 48);
  static_assert(kTileSize<S> % kGroup == 0 && kGroup % kLanes<S> == 0);
#pragma GCC unroll 1
  for (unsigned first = 0; first < kTileSize<S>; first += kGroup) {
    unsigned long long improved = 0;
    for (unsigned i = 0; i < kGroup; i += kLanes<S>) {
      improved |= bits(load<Signed<sizeof(S)>>(chunks + first + i) >= 0) << i;
    }
    for (; improved != 0; improved &= improved - 1) {
      const unsigned output = first + __builtin_ctzll(improved);
      find_winner(terms, work, kPlaces<S>[output], chunks[output]);
    }
  }
}

// An FMA overwrites x, so only the last term of a row can use add_by_fma without a copy.
template <class Terms, class V>
TT_INLINE V last_raw_term(const Terms& terms, V x, V y) {
  using Operation = typename Terms::Operation;
  if constexpr (is_same_v<Operation, UserOperation>) {
    return Operation::template apply<V, true>(x, y);
  } else if constexpr (is_same_v<Operation, Plus> && kIsFloat<typename Terms::Score>) {
    return add_by_fma<1>(x, y);
  } else {
    return terms.raw_term(x, y);
  }
}

template <class Terms, bool WithIndices, class S = typename Terms::Score>
TT_OUTLINE void fold_tile(const Terms terms, const TileWork<S>& work) {
  using Operation = typename Terms::Operation;
  using Chunk = Signed<sizeof(S)>;
  constexpr Size kVectors = kTileRows * kTileVectors;
  const S* const rows = work.rows;
  const S* const panel = work.panel;
  S* const scores = work.scores;
  const Size depth = work.k.count;
  const auto place = [](Size v) TT_INLINE_LAMBDA {
    return place_of(v / kTileVectors, v % kTileVectors * kLanes<S>).result;
  };

  Vector<S> best[kVectors];
  alignas(64) Chunk chunks[kTileSize<S>];
#pragma GCC unroll 32
  for (Size v = 0; v < kVectors; ++v) {
    if constexpr (kSums<Operation>) {
      best[v] = Operation::template zero<Vector<S>>();  // A sum of sums rounds less.
    } else if constexpr (Terms::kQuick && !kIsFloat<S> && is_same_v<Operation, Plus>) {
      best[v] = broadcast<S>(lowest<S>());  // The earlier scores lack this slab's bias.
    } else {
      best[v] = load<S>(scores + place(v));
    }
    if constexpr (WithIndices) store(chunks + v * kLanes<S>, broadcast<Chunk>(-1));
    if constexpr (WithIndices && Terms::kQuick) __builtin_prefetch(work.winners + place(v), 1);
  }

  const auto fold_terms = [&](Size k) TT_INLINE_LAMBDA {
#pragma GCC unroll 32
    for (Size v = 0; v < kVectors; ++v) {
      const auto x = broadcast(rows[v / kTileVectors * kLinePitch + k]);
      const auto y = load<S>(panel + k * kTileColumns<S> + v % kTileVectors * kLanes<S>);
      best[v] = Terms::fold(
          (v + 1) % kTileVectors == 0 ? last_raw_term(terms, x, y) : terms.raw_term(x, y), best[v]);
    }
  };
  const Size step = WithIndices ? kChunk<S> : depth;
  for (Size start = 0; start < depth; start += step) {
    const Size end = min(start + step, depth);
    if constexpr (Terms::kQuick && kIsFloat<S>) {
#pragma GCC unroll 4
      for (Size k = start; k < end; ++k) fold_terms(k);
    } else {
#pragma GCC unroll 1
      for (Size k = start; k < end; ++k) fold_terms(k);
    }
    // Stops the compiler from keeping second copies of the arrays on the stack.
    asm volatile("" : : "r"(chunks) : "memory");
#pragma GCC unroll 32
    for (Size v = 0; v < kVectors; ++v) {
      const Vector<S> earlier = load<S>(scores + place(v));
      const Vector<S> rounded = terms.rounded(best[v]);
      if constexpr (WithIndices) {
        Chunk* const chunk = chunks + v * kLanes<S>;
        const auto improved = Terms::kQuick ? rounded > earlier : beats(rounded, earlier);
        store(chunk, improved ? broadcast(static_cast<Chunk>(start)) : load<Chunk>(chunk));
      }
      if constexpr (kSums<Operation>) {
        store(scores + place(v), Terms::fold(rounded, earlier));
      } else {
        // An integer from an earlier slab may lie below this one's floor.
        store(scores + place(v), kIsFloat<S> ? rounded : larger(rounded, earlier));
      }
    }
  }
  if (WithIndices && work.winners != nullptr) find_winners(terms, work, chunks);
}

}  // namespace
}  // namespace tropical::cpu
