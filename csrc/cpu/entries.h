// Turns entries into vectors of scores and back: what dtype.h and scoring.h do one at a time.
#pragma once

#include "simd.h"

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
  if constexpr (kSame<T, Float16>) return TT_X86(cvtph_ps)(TT_X86(cvtps_ph)(x, 0));
#endif
  if constexpr (kSame<T, Float16>) {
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
  if constexpr (kSame<T, Float16>) return TT_X86(cvtph_ps)(Vector<Size, kLanes<float> / 4>(x));
#endif
  const Vector<int> whole = resize<int>(x);
  if constexpr (kSame<T, Float16>) {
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
  if constexpr (kSame<T, Float16>) return Halves(TT_X86(cvtps_ph)(x, 0));
#endif
  const auto rounded = Vector<int>(round_to<T>(x));
  if constexpr (kSame<T, Float16>) {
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
  using Raw = Either<kSame<T, S>, T, Signed<sizeof(T)>>;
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
    if constexpr (kSame<T, Bool>) {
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

}  // namespace
}  // namespace tropical::cpu
