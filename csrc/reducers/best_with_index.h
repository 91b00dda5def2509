// The best term of an output, and its k. Of equal terms the lowest k wins, and the first NaN.
#pragma once

#include "core/scoring.h"
#include "reducers/reducer.h"

namespace tropical {

constexpr Size kNoWinner = -1;
constexpr Size kAddendWon = -2;

template <class Score, class Index = int>
struct Winner {
  Score score;
  Index k;  // Counts from the first term that a kernel takes, or is kAddendWon.
};

// Applies the tie rule to two winners, of which either may have the lower k.
template <class Score, class Index>
TT_INLINE Winner<Score, Index> better_of(Winner<Score, Index> best, Winner<Score, Index> rival) {
  const bool replaces =
      rival.k < best.k ? !beats(best.score, rival.score) : beats(rival.score, best.score);
  return replaces ? rival : best;
}

#ifdef __CUDACC__
// A plain select would compete with the maximum for its pipe. This runs on the multiply-add pipes,
// and is exact because integers from 0 to 2^30 are the bit patterns of finite floats.
__device__ __forceinline__ void assign_if(bool condition, int& target, int value) {
  asm("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p fma.rn.f32 %0, %0, 0f00000000, %2; }"
      : "+r"(target)
      : "r"(static_cast<int>(condition)), "r"(value));
}

// Gives each lane of a warp the best winner in its group of Width lanes.
template <int Width, class Score>
__device__ __forceinline__ Winner<Score> best_of_lanes(Winner<Score> best) {
#pragma unroll
  for (int gap = 1; gap < Width; gap *= 2) {
    best =
        better_of(best, {__shfl_xor_sync(~0U, best.score, gap), __shfl_xor_sync(~0U, best.k, gap)});
  }
  return best;
}
#endif

template <class Scoring>
struct BestWithIndex {
  using Entry = typename Scoring::Entry;
  using Value = typename Scoring::Score;
  using Index = typename Scoring::Index;
  using State = Winner<Value, Index>;
  static constexpr bool kIdempotent = true;

  Scoring scoring;

  TT_INLINE Value read(Entry entry) const { return scoring.to_score(entry); }

  // If no term beats this, term 0 wins.
  static TT_INLINE State empty() { return {Scoring::start(), Index{}}; }

  // Terms must come in the order of k.
  TT_INLINE void add(State& best, Value x, Value y, Index k) const {
    offer(best, scoring.term(x, y), k);
  }

  static TT_INLINE void offer(State& best, Value term, Index k) {
#ifdef __CUDA_ARCH__
    if constexpr (kHasMaximum<Value> && sizeof(Value) == sizeof(int)) {
      // Adding 0 turns -0 into 0. With that, and one pattern for NaN, equal scores have equal bits.
      // The intrinsic is never fused with a product, which could still round to -0.
      if constexpr (kIsFloat<Value>) term = __fadd_rn(term, 0);
      const Value score = maximum(best.score, term);
      assign_if(bit_cast<int>(score) != bit_cast<int>(best.score), best.k, k);
      best.score = score;
    } else if (beats(term, best.score)) {
      best = {term, k};
    }
#else
    best.k = beats(term, best.score) ? k : best.k;
    best.score = Scoring::add(best.score, term);
#endif
  }

  static TT_INLINE void merge(State& best, State other) { best = better_of(best, other); }

  // The addend wins ties.
  static TT_INLINE void include(State& best, Value addend) {
    const auto stays = beats(best.score, addend);
    best = {stays ? best.score : addend, stays ? best.k : Index{} + int{kAddendWon}};
  }

  static TT_INLINE Value score(State best) { return best.score; }
  TT_INLINE Entry store(State best) const { return scoring.from_score(best.score); }

  // The part of store_each that writes the indices.
  template <class ForEach>
  static TT_INLINE void store_indices(const Destination& to, Size origin, const ForEach& for_each) {
    to.indices.visit([&]<class Stored>(Stored* indices) {
      const auto first_k = static_cast<Stored>(to.first_k);
      for_each([&](Size offset, State best, bool exists) {
        const bool addend_won = best.k == kAddendWon;
        auto index = static_cast<Stored>(addend_won ? kAddendWon : first_k + best.k);
        if (!Scoring::has_winner(best.score)) index = kNoWinner;
        Stored* const target = indices + origin + offset;
        // Where the earlier terms win, their index is in place already.
        if (exists & !(addend_won & (to.first_k > 0))) *target = index;
      });
    });
  }
};

}  // namespace tropical
