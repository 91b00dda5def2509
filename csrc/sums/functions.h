// The exponential and the logarithm, on every device.
#pragma once

#include "../dtype.h"

namespace tropical::sums {

template <class S>
TT_INLINE S magnitude(S x) {
  return x < 0 ? -x : x;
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
  return kSame<S, float> ? __builtin_logf(static_cast<float>(x)) : static_cast<S>(__builtin_log(x));
#endif
}

// The series of exp, from its term of this degree on, over that term.
template <int Degree, int LastDegree, class S>
TT_INLINE S series_from(S x) {
  if constexpr (Degree == LastDegree) {
    return 1;
  } else {
    return 1 + x * (S(1) / (Degree + 1)) * series_from<Degree + 1, LastDegree>(x);
  }
}

// On the CPU it has no branch and no call, so that loops vectorize, and gives 0 for subnormals.
template <class S>
TT_INLINE S exponential(S x) {
#ifdef __CUDA_ARCH__
  return exp(x);
#else
  constexpr bool kSingle = kSame<S, float>;
  using Bits = Either<kSingle, unsigned, unsigned long long>;
  constexpr S kWidest = kSingle ? 87 : 708;
  // Adding this rounds to a whole number, and leaves it in the lowest bits.
  constexpr S kRounder = kSingle ? 0x1.8p23 : 0x1.8p52;
  // ln 2 in two parts, of which the first has exact multiples.
  constexpr auto kHead = static_cast<S>(kSingle ? 0x1.62ep-1 : 0x1.62e42feep-1);
  constexpr auto kTail = static_cast<S>(kSingle ? 0x1.0bfbe8e7bcd5ep-15 : 0x1.a39ef35793c76p-33);

  const S rounded = x * static_cast<S>(1.4426950408889634) + kRounder;
  const S twos = rounded - kRounder;
  const S rest = series_from<0, kSingle ? 7 : 13>(x - twos * kHead - twos * kTail);
  const S power =
      bit_cast<S>(bit_cast<Bits>(S(1)) + (bit_cast<Bits>(rounded) << (kSingle ? 23 : 52)));
  const S result = x > kWidest ? infinity<S>() : rest * power;
  return x < -kWidest ? 0 : result;
#endif
}

// Its relative error grows with the size of x, by about one rounding for each unit.
template <class S>
TT_INLINE S quick_exponential(S x) {
#ifdef __CUDA_ARCH__
  if constexpr (kSame<S, float>) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.4426950408889634F));
    return x;
  }
#endif
  return exponential(x);
}

// Below this, quick_exponential is 0.
template <class S>
constexpr S kLeastExponent = kSame<S, float> ? -88 : -746;

template <class S>
TT_INLINE S reciprocal(S x) {
#ifdef __CUDA_ARCH__
  if constexpr (kSame<S, float>) return __fdividef(1, x);
#endif
  return 1 / x;
}

}  // namespace tropical::sums
