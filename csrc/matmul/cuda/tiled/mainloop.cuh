// The inner loop for a user's semiring that adds by a function, in which no term may count twice.
#pragma once

#include "matmul/cuda/tiled/accumulator.cuh"
#include "matmul/cuda/tiled/loops.cuh"
#include "matmul/cuda/tiled/words.cuh"

namespace tropical::cuda {

template <class Words>
struct SumLoop : ExactLoop<Words> {
  using Word = typename Words::Word;

  static __device__ Word start() { return bit_cast<Word>(Words::Scoring::start()); }
  __device__ Word fold_lane(Word sum, Word x, Word y, int lane) const {
    const auto term = Words::term(this->scoring, x, y, lane);
    return bit_cast<Word>(Words::Operation::add(this->score(sum), term));
  }
  __device__ Word fold(Word sum, Word x, Word y, Word u, Word v, int /*number*/) const {
#pragma unroll
    for (int lane = 0; lane < Words::kLanes; ++lane) {
      sum = fold_lane(fold_lane(sum, x, y, lane), u, v, lane);
    }
    return sum;
  }
};

// A last slab that is not whole is padded with repeated terms, so it is taken a term at a time.
template <class Words, class Tile>
__device__ __forceinline__ void sum_tile(const Pass& pass, Accumulator<Tile>& accumulator,
                                         auto& pipeline) {
  constexpr int kSlabTerms = Tile::kDepth * Words::kLanes;
  const SumLoop<Words> loop{};
  const int terms = pass.split_length();
  accumulator.transform([&](typename Tile::Word) { return loop.start(); });
#pragma unroll 1
  for (; pipeline.slab() < terms / kSlabTerms; pipeline.advance()) {
    accumulator.fold(loop, pipeline.entries(), pipeline.slab());
  }
  accumulator.template fold_singly<Words::kLanes>(loop, pipeline.entries(), terms % kSlabTerms);
}

// Takes a tile through all its slabs, in the fastest loops that its entries allow, and leaves the
// best scores in the accumulator.

template <class Loop, class Tile>
__device__ __forceinline__ void fold_remaining(const Loop& loop, Accumulator<Tile>& accumulator,
                                               auto& pipeline) {
#pragma unroll 1
  for (; pipeline.has_slab(); pipeline.advance()) {
    accumulator.fold(loop, pipeline.entries(), pipeline.slab());
  }
}

// Stops on the first slab with a term that is not negative, and leaves it to be folded again. That
// mends the scores, since each is still a real term and no worse than before the slab. Only a NaN
// has to go, because nothing would count as improving on it.
template <class Words, class Tile>
__device__ __forceinline__ void fold_while_negative(Accumulator<Tile>& accumulator,
                                                    auto& pipeline) {
#pragma unroll 1
  for (; pipeline.has_slab(); pipeline.advance()) {
    accumulator.fold(NegativeLoop<Words>{}, pipeline.entries(), pipeline.slab());
    if (!accumulator.all_signs_are(true)) {
      return accumulator.transform([](float best) { return fmaxf(best, -infinity<float>()); });
    }
  }
}

// Scores only grow, so a block moves one way: from negative through mixed to non-negative.
template <class Words, class Tile>
__device__ __forceinline__ void fold_by_signs(const TiledLaunch& launch,
                                              Accumulator<Tile>& accumulator, auto& pipeline) {
  // Signs that are still mixed after this many slabs tend to stay so, and are checked less often.
  constexpr int kEagerSlabs = 8;
  accumulator.transform([](float) { return ExactLoop<Words>::start(); });
#pragma unroll 1
  while (pipeline.has_slab()) {
    const int slab = pipeline.slab();
    accumulator.fold(ExactLoop<Words>{}, pipeline.entries(), slab);
    pipeline.advance();
    if (!launch.quick_loops || (slab > kEagerSlabs && slab % kEagerSlabs != 0)) continue;
    if (accumulator.all_signs_are(false)) break;
    if (slab == 0 && accumulator.all_signs_are(true)) {
      fold_while_negative<Words>(accumulator, pipeline);
    }
  }
  fold_remaining(NonNegativeLoop<Words>{}, accumulator, pipeline);
}

template <class Loop, class Tile>
__device__ __forceinline__ void fold_all(const Loop& loop, Accumulator<Tile>& accumulator,
                                         auto& pipeline) {
  using Word = typename Tile::Word;
  accumulator.transform([&](Word) { return loop.start(); });
  fold_remaining(loop, accumulator, pipeline);
  accumulator.transform([&](Word best) { return bit_cast<Word>(loop.score(best)); });
}

template <class Words, class Tile>
__device__ __forceinline__ auto quick_loop(const TiledLaunch& launch) {
  const typename Words::Scoring scoring{launch.pass.minimizes};
  const typename Words::Score carry = Words::kHasSentinel ? scoring.carry() : 0;
  if constexpr (Words::kBits) {
    return BitLoop{};
  } else if constexpr (has_paired_loop<Words>()) {
    return PairedLoop<Words>{carry};
  } else if constexpr (kIsHalf<typename Words::Entry>) {
    return ExactLoop<Words>{scoring};
  } else {
    return PlainLoop<Words, Tile::kHasIndices>{carry, launch.one};
  }
}

template <class Words, class Tile>
__device__ __forceinline__ void fold_users_tile(const TiledLaunch& launch,
                                                Accumulator<Tile>& accumulator, auto& pipeline) {
  using Operation = typename Words::Operation;
  constexpr bool kHasOneNaN =
      Operation::kEndsInArithmetic || (Operation::kEndsInExtremum && kHasMaximum<float>);
  if constexpr (kSums<Operation>) {
    sum_tile<Words>(launch.pass, accumulator, pipeline);
  } else if constexpr (Words::kInPlace && Operation::kIsLight && kHasOneNaN) {
    fold_by_signs<Words>(launch, accumulator, pipeline);
  } else {
    fold_all(ExactLoop<Words>{}, accumulator, pipeline);
  }
}

template <class Words, class Tile>
__device__ __forceinline__ void fold_tile(const TiledLaunch& launch, Accumulator<Tile>& accumulator,
                                          auto& pipeline) {
  using Score = typename Words::Score;
  if constexpr (is_same_v<typename Words::Operation, UserOperation>) {
    fold_users_tile<Words>(launch, accumulator, pipeline);
  } else if constexpr (!kHasOwnLoops<typename Words::Operation>) {
    fold_all(ExactLoop<Words>{}, accumulator, pipeline);
  } else if constexpr (Words::kInPlace) {
    fold_by_signs<Words>(launch, accumulator, pipeline);
  } else if constexpr (!kNeedsExtents<Words>) {
    fold_all(quick_loop<Words, Tile>(launch), accumulator, pipeline);
  } else {
    const typename Words::Scoring scoring{launch.pass.minimizes};
    const bool quick =
        launch.quick_loops && Extents<Words>(launch.extents).allow_quick_loop(scoring.carry());
    // The vote tells the compiler that the answer is uniform.
    if (!__all_sync(kWholeWarp, quick))
      return fold_all(ExactLoop<Words>{scoring}, accumulator, pipeline);
    fold_all(quick_loop<Words, Tile>(launch), accumulator, pipeline);
    if constexpr (Words::kHasSentinel) {
      const Score least_sum = Extents<Words>(launch.extents).least_sum(scoring.carry());
      const Score zero = lowest<typename Words::Entry>();
      accumulator.transform(
          [&](Score sum) { return sum < least_sum ? zero : max(sum + scoring.carry(), zero); });
    }
  }
}

}  // namespace tropical::cuda
