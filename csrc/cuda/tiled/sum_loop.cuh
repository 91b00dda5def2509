// The inner loop for a user's semiring that adds by a function, in which no term may count twice.
#pragma once

#include "accumulator.cuh"
#include "loops.cuh"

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

}  // namespace tropical::cuda
