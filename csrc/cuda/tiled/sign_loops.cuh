// The inner loops for float32 scores of one sign. They compare bit patterns, because Hopper has a
// three-input integer maximum and no such float instruction. They rely on float arithmetic
// returning every NaN as 0x7fffffff.
#pragma once

#include "loops.cuh"

namespace tropical::cuda {

// Right once the best score's sign bit is clear. NaN is the largest pattern, so it propagates.
template <class Words>
struct NonNegativeLoop : ExactLoop<Words> {
  static constexpr int kUnrolledWords = worth_unrolling<Words>(32);

  __device__ float fold(float best, float x, float y, float u, float v, int /*number*/) const {
    return __int_as_float(
        max(max(__float_as_int(best), __float_as_int(Words::term(this->scoring, x, y, 0))),
            __float_as_int(Words::term(this->scoring, u, v, 0))));
  }
  static __device__ bool improved(float best, float earlier) {
    return __float_as_int(best) != __float_as_int(earlier);
  }
};

// Right while every term's sign bit is set. A term with a clear one clears the result's too, which
// gives the failure away.
template <class Words>
struct NegativeLoop : ExactLoop<Words> {
  static constexpr int kUnrolledWords = worth_unrolling<Words>(32);

  __device__ float fold(float best, float x, float y, float u, float v, int /*number*/) const {
    return __uint_as_float(
        min(min(__float_as_uint(best), __float_as_uint(Words::term(this->scoring, x, y, 0))),
            __float_as_uint(Words::term(this->scoring, u, v, 0))));
  }
  static __device__ bool improved(float best, float earlier) { return best > earlier; }
};

}  // namespace tropical::cuda
