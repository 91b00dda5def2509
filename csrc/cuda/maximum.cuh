// Ways to take the maximum of scores. Each folds two terms into the best score so far, and says
// whether a best score has improved on an earlier one.
#pragma once

#include "../semiring.h"

namespace tropical::cuda {

// Right for all scores, on every card.
struct PortableMaximum {
  static constexpr bool kUnrollSlab = false;  // It would overflow the instruction cache.

  template <class T>
  static __device__ T fold(T best, T first, T second) {
    return larger(larger(best, first), second);
  }
  template <class T>
  static __device__ bool improved(T best, T earlier) {
    return beats(best, earlier);
  }

 private:
  template <class T>
  static __device__ T larger(T best, T term) {
    return beats(term, best) ? term : best;
  }
#if __CUDA_ARCH__ >= 800
  static __device__ float larger(float best, float term) {
    float result;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(best), "f"(term));
    return result;
  }
#endif
};

// The next two compare bit patterns, because Hopper has a three-input integer maximum and no such
// float instruction. They rely on float arithmetic returning every NaN as 0x7fffffff.

// Right once the best score's sign bit is clear. NaN is the largest pattern, so it propagates.
struct NonNegativeMaximum {
  static constexpr bool kUnrollSlab = true;

  static __device__ float fold(float best, float first, float second) {
    return __int_as_float(
        max(max(__float_as_int(best), __float_as_int(first)), __float_as_int(second)));
  }
  static __device__ bool improved(float best, float earlier) {
    return __float_as_int(best) != __float_as_int(earlier);
  }
};

// Right while every term's sign bit is set. A term with a clear one clears the result's too, which
// gives the failure away.
struct NegativeMaximum {
  static constexpr bool kUnrollSlab = true;

  static __device__ float fold(float best, float first, float second) {
    return __uint_as_float(
        min(min(__float_as_uint(best), __float_as_uint(first)), __float_as_uint(second)));
  }
  static __device__ bool improved(float best, float earlier) { return best > earlier; }
};

}  // namespace tropical::cuda
