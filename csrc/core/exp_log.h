// The exponential and the logarithm, on every device.
#pragma once

#include "core/dtype.h"

namespace tropical {

// The exponential of anything below this counts as 0.
template <class S>
constexpr S kLeastExponent = is_same_v<S, float> ? -87 : -708;

constexpr double kLogTwo = 0.6931471805599453;

template <class S>
using BitsOf = Unsigned<sizeof(S)>;

// The CPU specializes this for its vectors, which then take the same formulas lane by lane.
template <class S>
struct Lanewise {
  using Number = S;
  using Bits = BitsOf<S>;
  using Truth = bool;

  static TT_INLINE S multiply_add(S x, S y, S z) { return x * y + z; }
};
template <class S>
using NumberOf = typename Lanewise<S>::Number;

template <class S>
TT_INLINE S constant(NumberOf<S> value) {
  return value - S{};
}

template <class S>
TT_INLINE S multiply_add(S x, S y, S z) {
  return Lanewise<S>::multiply_add(x, y, z);
}

// On scalars the host's compiler turns ?: into a branch, which keeps a loop from vectorizing.
template <class S>
TT_INLINE S select(typename Lanewise<S>::Truth first, S x, S y) {
#ifdef __CUDA_ARCH__
  return first ? x : y;
#else
  if constexpr (is_same_v<S, NumberOf<S> >) {
    const BitsOf<S> mask = -BitsOf<S>{first};
    return bit_cast<S>((bit_cast<BitsOf<S> >(x) & mask) | (bit_cast<BitsOf<S> >(y) & ~mask));
  } else {
    return first ? x : y;
  }
#endif
}

template <class S>
TT_INLINE S magnitude(S x) {
#ifdef __CUDA_ARCH__
  return fabs(x);
#else
  return x < 0 ? -x : x;
#endif
}

template <class S>
TT_INLINE bool is_finite(S x) {
  return magnitude(x) < infinity<S>();
}

template <class S>
TT_INLINE S logarithm(S x) {
#ifdef __CUDA_ARCH__
  return log(x);
#else
  if constexpr (is_same_v<S, float>) {
    return __builtin_logf(x);
  } else if constexpr (is_same_v<S, double>) {
    return __builtin_log(x);
  } else {
    return Lanewise<S>::logarithm(x);
  }
#endif
}

template <class S>
TT_INLINE S exponential(S x) {
#ifdef __CUDA_ARCH__
  return exp(x);
#else
  // The library is slow to underflow.
  if (x < kLeastExponent<S>) return 0;
  return is_same_v<S, float> ? __builtin_expf(static_cast<float>(x))
                             : static_cast<S>(__builtin_exp(x));
#endif
}

template <int N>
constexpr double kFactorial = N * kFactorial<N - 1>;
template <>
inline constexpr double kFactorial<0> = 1;

// `Count` terms of exp's Taylor series from degree `First` on, divided by x^First. The arguments
// are ... x^4, x^2, x. This is Estrin's scheme: the two halves do not wait for each other.
template <int First, int Count, class S, class... Lower>
TT_INLINE S series(S power, Lower... lower) {
  constexpr int kHalf = 1 << sizeof...(Lower);
  if constexpr (sizeof...(Lower) == 0) {
    const S first = constant<S>(1 / kFactorial<First>);
    return Count == 1 ? first : multiply_add(power, constant<S>(1 / kFactorial<First + 1>), first);
  } else if constexpr (Count <= kHalf) {
    return series<First, Count>(lower...);
  } else {
    return multiply_add(power, series<First + kHalf, Count - kHalf>(lower...),
                        series<First, kHalf>(lower...));
  }
}

// For an x that cannot overflow. It has no branch and no call, so that the CPU's loops vectorize,
// and a GPU's thread can overlap several.
template <class S>
TT_INLINE S branchless_exponential(S x) {
  using Number = NumberOf<S>;
  constexpr bool kSingle = is_same_v<Number, float>;
  using Bits = typename Lanewise<S>::Bits;
  constexpr int kTerms = kSingle ? 7 : 13;
  // Adding this rounds to a whole number, and leaves it in the lowest bits.
  constexpr Number kRounder = kSingle ? 0x1.8p23 : 0x1.8p52;
  // ln 2 in two parts, of which the first has exact multiples.
  constexpr auto kHead = static_cast<Number>(kSingle ? 0x1.62ep-1 : 0x1.62e42feep-1);
  constexpr auto kTail =
      static_cast<Number>(kSingle ? 0x1.0bfbe8e7bcd5ep-15 : 0x1.a39ef35793c76p-33);

  const S rounded = multiply_add(x, constant<S>(Number(1.4426950408889634)), constant<S>(kRounder));
  const S twos = rounded - kRounder;
  const S small =
      multiply_add(twos, constant<S>(-kTail), multiply_add(twos, constant<S>(-kHead), x));
  const S square = small * small;
  const S fourth = square * square;
  const S rest = series<0, kTerms>(fourth * fourth, fourth, square, small);
  const Bits exponent = bit_cast<Bits>(rounded) << (kSingle ? 23 : 52);
  const S power_of_two = bit_cast<S>(bit_cast<Bits>(constant<S>(1)) + exponent);
  return select<S>(x < kLeastExponent<Number>, S{}, rest * power_of_two);
}

// Likewise. On CUDA its relative error grows with the size of x, by about a rounding for each unit.
template <class S>
TT_INLINE S quick_exponential(S x) {
#ifdef __CUDA_ARCH__
  if constexpr (is_same_v<S, float>) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.4426950408889634F));
    return x;
  } else {
    return exp(x);
  }
#else
  return branchless_exponential(x);
#endif
}

template <class S>
TT_INLINE S reciprocal(S x) {
#ifdef __CUDA_ARCH__
  if constexpr (is_same_v<S, float>) return __fdividef(1, x);
#endif
  return 1 / x;
}

// Of a normal number in float64. A GPU's division would branch for the others.
template <class S>
TT_INLINE S branchless_reciprocal(S x) {
#ifdef __CUDA_ARCH__
  S rough;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(x));
  const S error = fma(-x, rough, 1.0);
  const S better = fma(rough, fma(error, error, error), rough);
  return fma(better, fma(-x, better, 1.0), better);
#else
  return 1 / x;
#endif
}

}  // namespace tropical
