// The search for the k that won each output of a register tile.
//
// Updating an index at every term would double the cost. Instead each output remembers the last
// chunk of terms that improved it, and that chunk is searched while it is still in the cache.
#pragma once

#include "quick_terms.h"
#include "tile.h"

namespace tropical::cpu {
namespace {

// Working out the places of scattered outputs would double the search's length.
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
    const auto scores = terms.settle(terms.draft(load<S>(row + k), load<S>(column + k)));
    hits |= (Terms::kQuick ? equal_bits(scores, best) : bits(attains(scores, best))) << k;
  }
  const Size hit = __builtin_ctz(hits);
  const Size k = work.k.first + chunk_start + hit;
  int& winner = work.winners[place.result];
  if constexpr (kSame<Terms, BitTerms>) {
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
  // As a rule the first slab improves every output. Constant places halve the search's length.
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
  constexpr unsigned kGroup = kTileSize<S> % 64 == 0 ? 64 : lesser<unsigned>(kTileSize<S>, 48);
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

}  // namespace
}  // namespace tropical::cpu
