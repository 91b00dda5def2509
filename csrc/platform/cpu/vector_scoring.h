// Entries, scores and terms in vectors: what core/dtype.h and core/scoring.h do one at a time.
#pragma once

#include "core/scoring.h"
#include "platform/cpu/simd.h"

namespace tropical::cpu {
namespace {

// Converts integer lanes to another width. They must fit.
template <class To, class V>
TT_INLINE auto resize(V x) {
  constexpr Size kFrom = sizeof x[0];
  constexpr Size kCount = sizeof x / kFrom;
  using Result = Vector<To, kCount>;
#ifdef __AVX2__
  // GCC would take several instructions for each of these.
  if constexpr (sizeof(Result) == TT_VECTOR_BYTES && kFrom < sizeof(To)) {
    if constexpr (kFrom == 4) {
      return Result(TT_X86(cvtepi32_epi64)(Vector<Size, kCount / 2>(x)));
    } else if constexpr (kFrom == 2) {
      return Result(TT_X86(cvtepi16_epi32)(Vector<Size, kCount / 4>(x)));
    } else if constexpr (sizeof(To) == 2) {
      return Result(TT_X86(cvtepi8_epi16)(Vector<Size, kCount / 8>(x)));
    } else if constexpr (kCount == 16) {
      return Result(TT_X86(cvtepi8_epi32)(__m128i(x)));
    } else {
      return Result(TT_X86(cvtepi8_epi32)(__m128i{bit_cast<Size>(x), 0}));
    }
  } else
#endif
      if constexpr (sizeof(To) > 2 * kFrom || 2 * sizeof(To) < kFrom) {
    // GCC only converts between neighbouring widths without taking the vector apart.
    using Neighbour = Signed<(sizeof(To) > kFrom ? 2 * kFrom : kFrom / 2)>;
    return resize<To>(__builtin_convertvector(x, Vector<Neighbour, kCount>));
  } else {
    return __builtin_convertvector(x, Result);
  }
}

// In halves where the result is wider than a register, which compilers handle badly.
template <class To, class V>
TT_INLINE void store_resized(To* address, V x) {
  constexpr Size kHalf = sizeof x / sizeof x[0] / 2;
  if constexpr (2 * kHalf * sizeof(To) > TT_VECTOR_BYTES) {
    store(address, resize<To>(load<int, kHalf>(&x)));
    store(address + kHalf, resize<To>(load<int, kHalf>(reinterpret_cast<const int*>(&x) + kHalf)));
  } else {
    store(address, resize<To>(x));
  }
}

using Floats = Vector<float>;
using FloatBits = Vector<unsigned>;
using Halves = Vector<short, kLanes<float>>;

// Rounds to the nearest T, and ties to even.
template <class T>
TT_INLINE Floats round_to(Floats x) {
#ifdef __F16C__
  if constexpr (is_same_v<T, Float16>) return TT_X86(cvtph_ps)(TT_X86(cvtps_ph)(x, 0));
#endif
  if constexpr (is_same_v<T, Float16>) {
    // Adding a power of two this much larger leaves the digits that float16 has.
    const auto size = Floats(FloatBits(x) & 0x7fffffffU);
    const Floats scale = larger(smaller(size, broadcast(0x1p16F)), broadcast(0x1p-14F));
    const auto shift = Floats((FloatBits(scale) & 0x7f800000U) + (13U << 23));
    const Floats overflowed = (size + shift - shift) * 0x1p112F;
    return Floats(FloatBits(overflowed * 0x1p-112F) | (FloatBits(x) & 0x80000000U));
  } else {
    const auto whole = FloatBits(x);
    return with_nan_of(x, Floats((whole + 0x7fffU + (whole >> 16 & 1)) & 0xffff0000U));
  }
}

template <class T>
TT_INLINE Floats widen_halves(Halves x) {
#ifdef __F16C__
  if constexpr (is_same_v<T, Float16>) return TT_X86(cvtph_ps)(Vector<Size, kLanes<float> / 4>(x));
#endif
  const Vector<int> whole = resize<int>(x);
  if constexpr (is_same_v<T, Float16>) {
    const Vector<int> size = whole & 0x7fff;
    const Vector<int> normal = (size << 13) + (112 << 23) + ((size >= 0x7c00) & (112 << 23));
    const auto subnormal = Vector<int>(__builtin_convertvector(size, Floats) * 0x1p-24F);
    return Floats((size < 0x400 ? subnormal : normal) | (whole & lowest<int>()));
  } else {
    return Floats(FloatBits(whole) << 16);
  }
}

template <class T>
TT_INLINE Halves narrow_to_halves(Floats x) {
#ifdef __F16C__
  if constexpr (is_same_v<T, Float16>) return Halves(TT_X86(cvtps_ph)(x, 0));
#endif
  const auto rounded = Vector<int>(round_to<T>(x));
  if constexpr (is_same_v<T, Float16>) {
    const Vector<int> size = rounded & 0x7fffffff;
    const Vector<int> normal = (size >> 13) - (112 << 10) - ((size >= 0x7f800000) & (112 << 10));
    const Vector<int> subnormal = Vector<int>(Floats(size) + 0.5F) & 0x7ff;
    return resize<short>((size < 113 << 23 ? subnormal : normal) | (rounded >> 16 & -0x8000));
  } else {
    return resize<short>(rounded >> 16);
  }
}

// Reads and writes entries of type T as scores of type S.
template <class T, class S = Widened<T>>
class Entries {
  using Raw = conditional_t<is_same_v<T, S>, T, Signed<sizeof(T)>>;
  using RawVector = Vector<Raw, kLanes<S>>;
  using Bits = Signed<sizeof(S)>;

 public:
  explicit TT_INLINE Entries(bool minimizes)
      : flip_(broadcast(static_cast<Bits>(!minimizes    ? 0
                                          : kIsFloat<T> ? lowest<Bits>()
                                                        : -1))),
        minimizes_(minimizes) {}

  TT_INLINE Vector<S> read(const T* entries) const {
    return to_scores(load<Raw, kLanes<S>>(entries));
  }

  TT_INLINE Vector<S> read_one(const T* entry) const {
    return to_scores(broadcast<Raw, kLanes<S>>(bit_cast<Raw>(*entry)));
  }

  TT_INLINE void write(T* entries, Vector<S> scores) const {
    if constexpr (kIsFloat<T>) {
      // Not -scores: a distance of zero should not print as -0.
      if (minimizes_) scores = S(0) - scores;
      if constexpr (kIsHalf<T>) {
        store(entries, narrow_to_halves<T>(scores));
      } else {
        store(entries, scores);
      }
    } else {
      store(entries, resize<Raw>(scores ^ flip_));
    }
  }

 private:
  TT_INLINE Vector<S> to_scores(RawVector raw) const {
    if constexpr (is_same_v<T, Bool>) {
      return smaller(resize<S>(raw) & 0xff, broadcast<S>(1));
    } else if constexpr (kIsHalf<T>) {
      return Vector<S>(Mask<S>(widen_halves<T>(raw)) ^ flip_);
    } else if constexpr (kIsFloat<T>) {
      return Vector<S>(Mask<S>(raw) ^ flip_);
    } else {
      return resize<S>(raw) ^ flip_;
    }
  }

  Mask<S> flip_;
  bool minimizes_;
};

// The bare operation. Integers wrap.
template <class Operation, class S>
TT_INLINE Vector<S> apply(Vector<S> x, Vector<S> y) {
  if constexpr (is_same_v<Operation, Min>) {
    return smaller(x, y);
  } else {
    using Wrapping = Vector<conditional_t<kIsFloat<S>, S, Unsigned<sizeof(S)>>>;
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
  if constexpr (is_same_v<T, S> || is_same_v<Operation, Min> ||
                is_same_v<Operation, UserOperation>) {
    return scores;
  } else if constexpr (kIsHalf<T>) {
    return round_to<T>(scores);
  } else {
    return larger(smaller(scores, broadcast<S>(highest<T>())), broadcast<S>(lowest<T>()));
  }
}

// Terms that are right for any entries. Rounding and clamping keep the order of terms, so they can
// wait until after a maximum: `raw_term` leaves them out, `fold` takes the maximum of raw terms,
// and `rounded` gives the true score.
template <class Multiply, class T, class S = Widened<T>>
struct ExactTerms {
  using Operation = Multiply;
  using Score = S;
  static constexpr bool kQuick = false;

  S carry;  // See Scoring::carry.

  TT_INLINE Vector<S> raw_term(Vector<S> x, Vector<S> y) const {
    if constexpr (is_same_v<Operation, UserOperation>) {
      return Operation::apply(x, y);
    } else if constexpr (is_same_v<Operation, Min>) {
      return with_nan_of(x, smaller(x, y));
    } else if constexpr (kIsFloat<T> || (is_same_v<Operation, Times> && !is_same_v<T, S>)) {
      return apply<Operation, S>(x, y);
    } else if constexpr (is_same_v<Operation, Times>) {
      return saturating_product<S>(x, y);
    } else {
      const Vector<S> zero = broadcast<S>(lowest<T>());
      const Vector<S> sum =
          is_same_v<T, S> ? saturating_sum<S>(x, y, broadcast(carry)) : x + y + carry;
      return ((x == zero) | (y == zero)) ? zero : sum;
    }
  }

  static TT_INLINE Vector<S> fold(Vector<S> term, Vector<S> best) {
    if constexpr (kSums<Operation>) {
      return Operation::add(best, term);
    } else {
      return with_nan_of(term, larger(term, best));
    }
  }

  static TT_INLINE Vector<S> rounded(Vector<S> raw_term) { return fit<Operation, T, S>(raw_term); }
};

// The Scoring of a reducer that has an output in each lane. Unless it Rounds, its terms are raw.
template <class Multiply, class T, bool Rounds>
struct VectorScoring {
  using Operation = Multiply;
  using Entry = T;
  using Score = Vector<Widened<T>>;
  using Index = Mask<Widened<T>>;
  using Terms = ExactTerms<Operation, T>;

  bool minimizes;

  TT_INLINE Score term(Score x, Score y) const {
    const Score raw = Terms{Widened<T>(minimizes)}.raw_term(x, y);
    return Rounds ? Terms::rounded(raw) : raw;
  }

  static TT_INLINE Score add(Score x, Score y) { return Terms::fold(y, x); }
  static TT_INLINE Score start() { return broadcast(Scoring<Operation, T>::start()); }
};

}  // namespace
}  // namespace tropical::cpu
