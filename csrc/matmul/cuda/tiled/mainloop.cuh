// The tiled kernel's main loop. It takes a tile through all its slabs, in the fastest inner loops
// that its entries allow, and leaves the scores in the accumulator.
#pragma once

#include "matmul/cuda/tiled/accumulator.cuh"
#include "matmul/cuda/tiled/loops.cuh"
#include "matmul/cuda/tiled/words.cuh"

namespace tropical::cuda {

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
    accumulator.reduce(loop, pipeline.entries(), pipeline.slab());
  }
  accumulator.template reduce_singly<Words::kLanes>(loop, pipeline.entries(), terms % kSlabTerms);
}

template <class Loop, class Tile>
__device__ __forceinline__ void reduce_remaining(const Loop& loop, Accumulator<Tile>& accumulator,
                                                 auto& pipeline) {
#pragma unroll 1
  for (; pipeline.has_slab(); pipeline.advance()) {
    accumulator.reduce(loop, pipeline.entries(), pipeline.slab());
  }
}

// Stops on the first slab with a term that is not negative, and leaves it to be taken again. That
// repairs the scores, since each is still a real term and no worse than before the slab. Only a NaN
// has to go, because nothing would count as improving on it.
template <class Words, class Tile>
__device__ __forceinline__ void reduce_while_negative(Accumulator<Tile>& accumulator,
                                                      auto& pipeline) {
#pragma unroll 1
  for (; pipeline.has_slab(); pipeline.advance()) {
    accumulator.reduce(NegativeLoop<Words>{}, pipeline.entries(), pipeline.slab());
    if (!accumulator.all_signs_are(true)) {
      return accumulator.transform([](float best) { return fmaxf(best, -infinity<float>()); });
    }
  }
}

// Scores only grow, so a block moves one way: from negative through mixed to non-negative.
template <class Words, class Tile>
__device__ __forceinline__ void reduce_by_signs(const TiledLaunch& launch,
                                                Accumulator<Tile>& accumulator, auto& pipeline) {
  // Signs that are still mixed after this many slabs tend to stay so, and are checked less often.
  constexpr int kEagerSlabs = 8;
  accumulator.transform([](float) { return ExactLoop<Words>::start(); });
#pragma unroll 1
  while (pipeline.has_slab()) {
    const int slab = pipeline.slab();
    accumulator.reduce(ExactLoop<Words>{}, pipeline.entries(), slab);
    pipeline.advance();
    if (!launch.quick_loops || (slab > kEagerSlabs && slab % kEagerSlabs != 0)) continue;
    if (accumulator.all_signs_are(false)) break;
    if (slab == 0 && accumulator.all_signs_are(true)) {
      reduce_while_negative<Words>(accumulator, pipeline);
    }
  }
  reduce_remaining(NonNegativeLoop<Words>{}, accumulator, pipeline);
}

template <class Loop, class Tile>
__device__ __forceinline__ void reduce_all(const Loop& loop, Accumulator<Tile>& accumulator,
                                           auto& pipeline) {
  using Word = typename Tile::Word;
  accumulator.transform([&](Word) { return loop.start(); });
  reduce_remaining(loop, accumulator, pipeline);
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
__device__ __forceinline__ void reduce_integer_sums(const TiledLaunch& launch,
                                                    Accumulator<Tile>& accumulator,
                                                    auto& pipeline) {
  using Score = typename Words::Score;
  using Loop = decltype(quick_loop<Words, Tile>(launch));
  // The sums of narrower entries cannot wrap.
  constexpr bool kMayWrap = sizeof(typename Words::Entry) == sizeof(Score) ||
                            (is_same_v<typename Words::Entry, short> && has_paired_loop<Words>());
  const Loop loop = quick_loop<Words, Tile>(launch);
  const Score bias = Extents<Words>(launch.extents).bias();
  if (!kMayWrap || __all_sync(kWholeWarp, bias == 0)) {
    reduce_all(loop, accumulator, pipeline);
  } else if constexpr (kMayWrap) {
    reduce_all(BiasedLoop<Words, Loop>{loop, bias}, accumulator, pipeline);
  }
  const Extents<Words> extents(launch.extents);
  const Score added = kMayWrap ? extents.bias() : 0;
  const Score least_sum = extents.least_sum(loop.carry, added);
  const Score zero = lowest<typename Words::Entry>();
  accumulator.transform(
      [&](Score sum) { return sum < least_sum ? zero : max(sum - added + loop.carry, zero); });
}

template <class Words, class Tile>
__device__ __forceinline__ void run_users_mainloop(const TiledLaunch& launch,
                                                   Accumulator<Tile>& accumulator, auto& pipeline) {
  using Operation = typename Words::Operation;
  constexpr bool kHasOneNaN =
      Operation::kEndsInArithmetic || (Operation::kEndsInExtremum && kHasMaximum<float>);
  if constexpr (kSums<Operation>) {
    sum_tile<Words>(launch.pass, accumulator, pipeline);
  } else if constexpr (Words::kInPlace && Operation::kIsLight && kHasOneNaN) {
    reduce_by_signs<Words>(launch, accumulator, pipeline);
  } else {
    reduce_all(ExactLoop<Words>{}, accumulator, pipeline);
  }
}

template <class Words, class Tile>
__device__ __forceinline__ void run_mainloop(const TiledLaunch& launch,
                                             Accumulator<Tile>& accumulator, auto& pipeline) {
  if constexpr (is_same_v<typename Words::Operation, UserOperation>) {
    run_users_mainloop<Words>(launch, accumulator, pipeline);
  } else if constexpr (!kHasOwnLoops<typename Words::Operation>) {
    reduce_all(ExactLoop<Words>{}, accumulator, pipeline);
  } else if constexpr (Words::kInPlace) {
    reduce_by_signs<Words>(launch, accumulator, pipeline);
  } else if constexpr (!kNeedsExtents<Words>) {
    reduce_all(quick_loop<Words, Tile>(launch), accumulator, pipeline);
  } else {
    const typename Words::Scoring scoring{launch.pass.minimizes};
    const bool quick =
        launch.quick_loops && Extents<Words>(launch.extents).allow_quick_loop(scoring.carry());
    // The vote tells the compiler that the answer is uniform.
    if (!__all_sync(kWholeWarp, quick))
      return reduce_all(ExactLoop<Words>{scoring}, accumulator, pipeline);
    if constexpr (Words::kHasSentinel) {
      reduce_integer_sums<Words>(launch, accumulator, pipeline);
    } else {
      reduce_all(quick_loop<Words, Tile>(launch), accumulator, pipeline);
    }
  }
}

}  // namespace tropical::cuda
