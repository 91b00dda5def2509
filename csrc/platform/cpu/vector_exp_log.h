// Lets the formulas of core/exp_log.h take vectors.
#pragma once

#include "core/exp_log.h"
#include "platform/cpu/simd.h"

template <class V>
  requires requires(V vector) { vector[0]; }
struct tropical::Lanewise<V> {
  using Number = conditional_t<sizeof(V{}[0]) == sizeof(float), float, double>;
  using Bits = cpu::Vector<BitsOf<Number>>;
  using Truth = decltype(V{} < V{});

  static TT_INLINE V multiply_add(V x, V y, V z) {
#if defined(__FMA__) || defined(__AVX512F__)
    if constexpr (is_same_v<Number, float>) return TT_X86(fmadd_ps)(x, y, z);
    if constexpr (is_same_v<Number, double>) return TT_X86(fmadd_pd)(x, y, z);
#endif
    return x * y + z;
  }

  // For a positive normal number, or NaN.
  static TT_INLINE V logarithm(V x) {
    constexpr bool kSingle = is_same_v<Number, float>;
    constexpr int kDigits = kSingle ? 23 : 52;
    constexpr int kTerms = kSingle ? 5 : 10;
    // The ULP of this is 1, so adding an integer to its bits converts that integer to a float.
    constexpr Number kWhole = kSingle ? 0x1p23 : 0x1p52;
    const auto bits_of = [](Number value) TT_INLINE_LAMBDA { return Bits(constant<V>(value)); };

    // x is a power of two, times a rest between sqrt(1/2) and sqrt(2).
    const Bits exponent = (Bits(x) + bits_of(1) - bits_of(Number(0.7071067811865476))) >> kDigits;
    const V rest = V(Bits(x) + bits_of(1) - (exponent << kDigits));
    const V twos = V(bits_of(kWhole) + exponent) - V(bits_of(kWhole) + (bits_of(1) >> kDigits));

    // log(rest) = 2 atanh(ratio).
    const V ratio = (rest - 1) / (rest + 1);
    const V square = ratio * ratio;
    // Two sums of alternate terms, which do not wait for each other.
    V sums[2];
#pragma GCC unroll 10
    for (int term = kTerms - 1; term >= 0; --term) {
      const V factor = constant<V>(Number(2) / Number(2 * term + 1));
      V& sum = sums[term % 2];
      sum = term >= kTerms - 2 ? factor : multiply_add(sum, square * square, factor);
    }
    const V series = multiply_add(sums[1], square, sums[0]);
    return cpu::with_nan_of(x, twos * Number(0.6931471805599453) + ratio * series);
  }
};
