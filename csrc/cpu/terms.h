// Vectors of terms, with the values that scoring.h defines for any entries.
//
// Rounding and clamping keep the order of terms, so they can wait until after a maximum. Every kind
// of terms therefore has a cheap `draft`, a `fold` that takes the maximum of drafts, and a `settle`
// that turns a draft into the true score.
#pragma once

#include "../scoring.h"
#include "entries.h"

namespace tropical::cpu {
namespace {

// The bare operation. Integers wrap.
template <class Operation, class S>
TT_INLINE Vector<S> apply(Vector<S> x, Vector<S> y) {
  if constexpr (kSame<Operation, Lesser>) {
    return smaller(x, y);
  } else {
    using Wrapping = Vector<Either<kIsFloat<S>, S, Unsigned<sizeof(S)>>>;
    return Vector<S>(Operation::apply(Wrapping(x), Wrapping(y)));
  }
}

template <class S>
TT_INLINE Vector<S> saturating_sum(Vector<S> x, Vector<S> y, Vector<S> carry) {
  const Vector<S> sum = apply<Plus, S>(apply<Plus, S>(x, carry), y);
  const Vector<S> limit = (x < 0) ^ static_cast<S>(highest<S>());
  return ((x ^ sum) & (y ^ sum)) < 0 ? limit : sum;
}

template <class S>
TT_INLINE Vector<S> saturating_product(Vector<S> x, Vector<S> y) {
  if constexpr (sizeof(S) == 8) {
    Vector<S> product{};
    for (Size lane = 0; lane < kLanes<S>; ++lane) {
      S exact;
      const bool overflows = __builtin_mul_overflow(x[lane], y[lane], &exact);
      product[lane] = overflows ? (x[lane] ^ y[lane]) >> 63 ^ highest<S>() : exact;
    }
    return product;
  } else if constexpr (sizeof(S) == 4) {
    // float32 is close enough to tell the products that must overflow from those that can have
    // wrapped at most into the sign.
    const Floats rough = __builtin_convertvector(x, Floats) * __builtin_convertvector(y, Floats);
    const Vector<S> product = apply<Times, S>(x, y);
    const auto far = Floats(FloatBits(rough) & 0x7fffffffU) > 0x1.8p31F;
    return (far | ((product < 0) ^ (rough < 0))) ? (rough < 0) ^ highest<S>() : product;
  } else {
    // The even and the odd lanes, each in 32 bits.
    const auto odd = [](auto pairs) TT_INLINE_LAMBDA { return Vector<int>(pairs) >> 16; };
    const auto clamped = [&](auto left, auto right) TT_INLINE_LAMBDA {
      const Vector<int> product = odd(left) * odd(right);
      return FloatBits(larger(smaller(product, broadcast(highest<S>())), broadcast(lowest<S>())));
    };
    return Vector<S>(clamped(x, y) << 16 |
                     (clamped(FloatBits(x) << 16, FloatBits(y) << 16) & 0xffffU));
  }
}

// Rounds or clamps scores that are wider than T.
template <class Operation, class T, class S>
TT_INLINE Vector<S> fit(Vector<S> scores) {
  if constexpr (kSame<T, S> || kSame<Operation, Lesser> || kSame<Operation, UserOperation>) {
    return scores;
  } else if constexpr (kIsHalf<T>) {
    return round_to<T>(scores);
  } else {
    return larger(smaller(scores, broadcast<S>(highest<T>())), broadcast<S>(lowest<T>()));
  }
}

template <class Multiply, class T, class S = Widened<T>>
struct CarefulTerms {
  using Operation = Multiply;
  using Score = S;
  static constexpr bool kQuick = false;

  S carry;  // See Scoring::carry.

  TT_INLINE Vector<S> draft(Vector<S> x, Vector<S> y) const {
    if constexpr (kSame<Operation, UserOperation>) {
      return Operation::apply(x, y);
    } else if constexpr (kSame<Operation, Lesser>) {
      return with_nan_of(x, smaller(x, y));
    } else if constexpr (kIsFloat<T> || (kSame<Operation, Times> && !kSame<T, S>)) {
      return apply<Operation, S>(x, y);
    } else if constexpr (kSame<Operation, Times>) {
      return saturating_product<S>(x, y);
    } else {
      const Vector<S> zero = broadcast<S>(lowest<T>());
      const Vector<S> sum = kSame<T, S> ? saturating_sum<S>(x, y, broadcast(carry)) : x + y + carry;
      return ((x == zero) | (y == zero)) ? zero : sum;
    }
  }

  static TT_INLINE Vector<S> fold(Vector<S> term, Vector<S> best) {
    return with_nan_of(term, larger(term, best));
  }

  static TT_INLINE Vector<S> settle(Vector<S> draft) { return fit<Operation, T, S>(draft); }
};

}  // namespace
}  // namespace tropical::cpu
