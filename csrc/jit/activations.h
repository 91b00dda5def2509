// tanh, sigmoid and softplus of a float or a double, to within a few roundings. On the CPU they
// have no branch and no call, so that loops over them vectorize.
#pragma once

#include "core/exp_log.h"

namespace tropical::jit {

#ifdef __CUDACC__

template <class S>
TT_INLINE S tanh(S x) {
  return ::tanh(x);
}

template <class S>
TT_INLINE S sigmoid(S x) {
  return 1 / (1 + ::exp(-x));
}

template <class S>
TT_INLINE S softplus(S x) {
  return (x > 0 ? x : 0) + ::log1p(::exp(-magnitude(x)));
}

#else

template <class S>
TT_INLINE S minus_magnitude(S x) {
  return bit_cast<S>(bit_cast<BitsOf<S> >(x) | bit_cast<BitsOf<S> >(-S{}));
}

template <class S>
TT_INLINE S tanh(S x) {
  const S exponent = 2 * minus_magnitude(x);
  const S square = exponent * exponent;
  const S fourth = square * square;
  // Near 0 the subtraction of 1 would cancel the leading digits.
  const S near =
      exponent * series<1, is_same_v<S, float> ? 8 : 15>(fourth * fourth, fourth, square, exponent);
  const S less_one = select<S>(exponent > S(-0.5), near, branchless_exponential(exponent) - 1);
  const S negative = less_one / (2 + less_one);
  const BitsOf<S> sign = bit_cast<BitsOf<S> >(x) ^ bit_cast<BitsOf<S> >(minus_magnitude(x));
  return bit_cast<S>(bit_cast<BitsOf<S> >(negative) ^ sign);
}

template <class S>
TT_INLINE S sigmoid(S x) {
  const S small = branchless_exponential(minus_magnitude(x));
  return select<S>(x < 0, small, 1) / (1 + small);
}

// 1 / First + square / (First + 2) + square^2 / (First + 4) + ... up to Last.
template <int First, int Last, class S>
TT_INLINE S odd_series(S square) {
  if constexpr (First == Last) {
    return S(1) / Last;
  } else {
    return S(1) / First + square * odd_series<First + 2, Last>(square);
  }
}

template <class S>
TT_INLINE S softplus(S x) {
  // log(1 + small) = 2 atanh(ratio).
  const S small = branchless_exponential(minus_magnitude(x));
  const S ratio = small / (2 + small);
  return select<S>(x > 0, x, 0) +
         2 * ratio * odd_series<1, is_same_v<S, float> ? 13 : 31>(ratio * ratio);
}

#endif

}  // namespace tropical::jit
