// Lets the formulas of sums/log_sum.h take vectors, with a sum in each lane.
#pragma once

#include "../sums/log_sum.h"
#include "simd.h"

template <class V>
  requires requires(V vector) { vector[0]; }
struct tropical::sums::Lanewise<V> {
  using Number = Either<sizeof(V{}[0]) == sizeof(float), float, double>;
  using Bits = cpu::Vector<BitsOf<Number>>;
  using Truth = decltype(V{} < V{});

  static TT_INLINE V multiply_add(V x, V y, V z) {
#if defined(__FMA__) || defined(__AVX512F__)
    if constexpr (kSame<Number, float>) return TT_X86(fmadd_ps)(x, y, z);
    if constexpr (kSame<Number, double>) return TT_X86(fmadd_pd)(x, y, z);
#endif
    return x * y + z;
  }

  // For a positive normal number, or NaN.
  static TT_INLINE V logarithm(V x) {
    constexpr bool kSingle = kSame<Number, float>;
    constexpr int kDigits = kSingle ? 23 : 52;
    constexpr int kTerms = kSingle ? 5 : 10;
    // From here on a number's lowest bits count in ones.
    constexpr Number kWhole = kSingle ? 0x1p23 : 0x1p52;
    const auto bits_of = [](Number value) TT_INLINE_LAMBDA { return Bits(constant<V>(value)); };

    // x is a power of two, times a rest between the roots of 1/2 and of 2.
    const Bits exponent = (Bits(x) + bits_of(1) - bits_of(Number(0.7071067811865476))) >> kDigits;
    const V rest = V(Bits(x) + bits_of(1) - (exponent << kDigits));
    const V twos = V(bits_of(kWhole) + exponent) - V(bits_of(kWhole) + (bits_of(1) >> kDigits));

    // log(rest) = 2 atanh(ratio).
    const V ratio = (rest - 1) / (rest + 1);
    V series = constant<V>(Number(2) / (2 * kTerms - 1));
#pragma GCC unroll 10
    for (int degree = 2 * kTerms - 3; degree > 0; degree -= 2) {
      series = multiply_add(series, ratio * ratio, constant<V>(Number(2) / Number(degree)));
    }
    return cpu::with_nan_of(x, twos * Number(0.6931471805599453) + ratio * series);
  }
};

namespace tropical::cpu {
namespace {

template <class S>
using LogSums = sums::LogSum<Vector<S>>;

// The sum of all lanes.
template <class S>
TT_INLINE sums::Normalizer<S> across_lanes(const LogSums<S>& lanes) {
  const auto largest = [](Vector<S> all) TT_INLINE_LAMBDA {
    return reduce(all, [](Vector<S> x, Vector<S> y) TT_INLINE_LAMBDA { return larger(x, y); });
  };
  const S high = largest(lanes.shift.high);
  const S low = largest(lanes.shift.high == high ? lanes.shift.low : broadcast(lowest<S>()));
  const Vector<S> gaps = lanes.shift.minus({broadcast(high), broadcast(low)});
  return {{high, low},
          reduce(lanes.scaled.total() * sums::quick_exponential(gaps),
                 [](Vector<S> x, Vector<S> y) TT_INLINE_LAMBDA { return x + y; })};
}

}  // namespace
}  // namespace tropical::cpu
