// Compares the candidates for an output.
#pragma once

#include "../scoring.h"
#include "teams.h"

namespace tropical::cuda {

template <class Score>
struct Winner {
  Score score;
  int k;  // Counts from the start of the split, or is kAddendWon.
};

#if __CUDA_ARCH__ >= 800
template <class Score>
constexpr bool kHasMaximum = !kSame<Score, double>;
#else
template <class Score>
constexpr bool kHasMaximum = !kIsFloat<Score>;
#endif

// The maximum, which is NaN if either score is.
template <class Score>
__device__ __forceinline__ Score larger(Score best, Score term) {
  if constexpr (!kHasMaximum<Score>) {
    return beats(term, best) ? term : best;
  } else if constexpr (kIsFloat<Score>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(best) : "f"(term));
    return best;
  } else {
    return max(best, term);
  }
}

// The maximum, for scores that are not NaN.
template <class Score>
__device__ __forceinline__ Score larger_number(Score x, Score y) {
  if constexpr (kSame<Score, float>) return fmaxf(x, y);
  return greater(x, y);
}

// A plain select would compete with the maximum for its pipe. This runs on the multiply-add pipes,
// and is exact because integers from 0 to 2^30 are the bit patterns of finite floats.
__device__ __forceinline__ void assign_if(bool condition, int& target, int value) {
  asm("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p fma.rn.f32 %0, %0, 0f00000000, %2; }"
      : "+r"(target)
      : "r"(static_cast<int>(condition)), "r"(value));
}

// Offers a term that comes after all those that `best` has seen.
template <bool WithIndices, class Score>
__device__ __forceinline__ void offer(Winner<Score>& best, Score term, int k) {
  if constexpr (!WithIndices) {
    best.score = larger(best.score, term);
  } else if constexpr (kHasMaximum<Score> && sizeof(Score) == sizeof(int)) {
    // Adding 0 turns -0 into 0. With that, and one pattern for NaN, equal scores have equal bits.
    // The intrinsic is never fused with a product, which could still round to -0.
    if constexpr (kIsFloat<Score>) term = __fadd_rn(term, 0);
    const Score score = larger(best.score, term);
    assign_if(bit_cast<int>(score) != bit_cast<int>(best.score), best.k, k);
    best.score = score;
  } else if (beats(term, best.score)) {
    best = {term, k};
  }
}

// The same, but a semiring that adds by a function keeps its sum as the score.
template <class Scoring, bool WithIndices, class Score>
__device__ __forceinline__ void accumulate(Winner<Score>& so_far, Score term, int k) {
  if constexpr (kSums<typename Scoring::Operation>) {
    so_far.score = Scoring::Operation::add(so_far.score, term);
  } else {
    offer<WithIndices>(so_far, term, k);
  }
}

// By the tie rule, whichever of the two comes first.
template <class Score>
__device__ __forceinline__ Winner<Score> better_of(Winner<Score> best, Winner<Score> rival) {
  const bool replaces =
      rival.k < best.k ? !beats(best.score, rival.score) : beats(rival.score, best.score);
  return replaces ? rival : best;
}

template <class Score>
__device__ __forceinline__ Winner<Score> best_of_lanes(Winner<Score> best) {
#pragma unroll 1
  for (int gap = 1; gap < kWarpSize; gap *= 2) {
    best = better_of(best, {__shfl_xor_sync(kWholeWarp, best.score, gap),
                            __shfl_xor_sync(kWholeWarp, best.k, gap)});
  }
  return best;
}

// The best of a team's candidates, or their sum. They lie in shared memory by thread number.
template <class Scoring, bool WithIndices, class Score>
__device__ __forceinline__ Winner<Score> best_of_team(const Teams& teams, const Score* scores,
                                                      const int* ks) {
  Winner<Score> best{scores[threadIdx.x], WithIndices ? ks[threadIdx.x] : 0};
#pragma unroll 4
  for (int step = 1; step < teams.size(); ++step) {
    const int mate = teams.mate(step);
    if constexpr (WithIndices) {
      best = better_of(best, {scores[mate], ks[mate]});
    } else {
      accumulate<Scoring, false>(best, scores[mate], 0);
    }
  }
  return best;
}

}  // namespace tropical::cuda
