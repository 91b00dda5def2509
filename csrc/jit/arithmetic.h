// The operations that a user's semiring is traced into, with the results of PyTorch's operators on
// the dtype T. V is a number that holds every T or, on the CPU, a vector of such numbers. Integers
// also have saturating operations, whose names start with `sat`.
#pragma once

#include "core/scoring.h"
#include "jit/activations.h"

#ifndef __CUDACC__
#include "platform/cpu/vector_scoring.h"
#endif

#ifdef __CUDACC__
#define TT_OUT_OF_LINE __device__ __noinline__
#define TT_MATH(name, ...) ::name(__VA_ARGS__)
#else
#define TT_OUT_OF_LINE __attribute__((noinline))
#define TT_MATH(name, ...) \
  S(sizeof(S) == 4 ? __builtin_##name##f(__VA_ARGS__) : __builtin_##name(__VA_ARGS__))
#endif

namespace tropical::jit {

#ifdef __CUDACC__
__constant__ int unknown_zero;  // The compiler cannot fold it, since the host could write it.
#endif

template <class V>
struct LanesOf {
  static constexpr bool kIsVector = false;
  using Lane = V;
  using Bits = Unsigned<max<Size>(sizeof(V), sizeof(int))>;
};

#ifndef __CUDACC__
template <class V>
  requires requires(V x) { x[0]; }
struct LanesOf<V> {
  static constexpr bool kIsVector = true;
  using Lane = decltype([](V x) { return x[0]; }(V{}));
  using Bits = cpu::Vector<Unsigned<sizeof(Lane)>>;
};
#endif

// NOLINTBEGIN(misc-redundant-expression): comparing a value with itself tests for NaN.
template <class T, class V, bool ByFma = false>
class Arithmetic {
  using S = typename LanesOf<V>::Lane;
  using Bits = typename LanesOf<V>::Bits;
  using Wrapping = conditional_t<kIsFloat<T>, V, Bits>;
  static constexpr int kWidth = 8 * sizeof(T);

 public:
  // `bits` is an integer's value, or the bit pattern of a float as a Widened<T>.
  static TT_INLINE V constant(long long bits) {
    if constexpr (!kIsFloat<T>) {
      return static_cast<S>(bits) - V{};
    } else {
      return bit_cast<S>(static_cast<Signed<sizeof(S)>>(bits)) - V{};
    }
  }

  static TT_INLINE V add(V x, V y) { return fit(sum<1>(x, y)); }
  static TT_INLINE V sub(V x, V y) { return fit(sum<-1>(x, y)); }
  static TT_INLINE V mul(V x, V y) { return fit(V(Wrapping(x) * Wrapping(y))); }
  static TT_INLINE V div(V x, V y) { return fit(x / y); }
  static TT_INLINE V neg(V x) { return kIsFloat<T> ? V(-Wrapping(x)) : sub(V{}, x); }

  static TT_INLINE V abs(V x) {
    if constexpr (!kIsFloat<T>) {
      return x < 0 ? neg(x) : x;
    } else if constexpr (LanesOf<V>::kIsVector) {
      return V(Bits(x) & ~Bits(-V{}));
    } else {
      return TT_MATH(fabs, x);
    }
  }

  // ptxas fuses two integer maxima or minima into one of three inputs, and then drops the negation
  // of any input (seen in CUDA 13.0, for sm_90 and sm_100). So it must not see how one was made.
  static TT_INLINE V opaque(V x) {
#ifdef __CUDACC__
    if constexpr (!kIsFloat<T> && sizeof(V) <= sizeof(int)) return x ^ unknown_zero;
#endif
    return x;
  }

  static TT_INLINE V minimum(V x, V y) {
#if __CUDA_ARCH__ >= 800
    if constexpr (is_same_v<V, float>) return Min::apply(x, y);
#endif
    return ((opaque(x) < opaque(y)) | (x != x)) ? opaque(x) : opaque(y);
  }
  static TT_INLINE V maximum(V x, V y) {
#if __CUDA_ARCH__ >= 800
    if constexpr (is_same_v<V, float>) return tropical::maximum(x, y);
#endif
    return ((opaque(x) > opaque(y)) | (x != x)) ? opaque(x) : opaque(y);
  }

  // A comparison gives a bool, or a mask of lanes.
  static TT_INLINE auto lt(V x, V y) { return x < y; }
  static TT_INLINE auto le(V x, V y) { return x <= y; }
  static TT_INLINE auto eq(V x, V y) { return x == y; }
  using Truth = decltype(V{} < V{});
  static TT_INLINE Truth both(Truth p, Truth q) { return p & q; }
  static TT_INLINE Truth either(Truth p, Truth q) { return p | q; }
  static TT_INLINE Truth differ(Truth p, Truth q) { return p ^ q; }
  static TT_INLINE Truth unless(Truth p) { return p == 0; }
  static TT_INLINE V where(Truth p, V x, V y) { return p ? opaque(x) : opaque(y); }

#define TT_FUNCTION(name)                                           \
  static TT_INLINE V name(V x) {                                    \
    return by_lanes(x, x, [](S s, S) { return TT_MATH(name, s); }); \
  }
  TT_FUNCTION(exp)
  TT_FUNCTION(log)
  TT_FUNCTION(log1p)
  TT_FUNCTION(sqrt)
#undef TT_FUNCTION

// Unlike a lambda's body, these are sure to be inlined.
#define TT_ACTIVATION(name)                                           \
  static TT_INLINE V name(V x) {                                      \
    if constexpr (LanesOf<V>::kIsVector) {                            \
      for (unsigned lane = 0; lane < sizeof(V) / sizeof(S); ++lane) { \
        x[lane] = jit::name<S>(x[lane]);                              \
      }                                                               \
      return fit(x);                                                  \
    } else {                                                          \
      return fit(jit::name(x));                                       \
    }                                                                 \
  }
  TT_ACTIVATION(tanh)
  TT_ACTIVATION(sigmoid)
  TT_ACTIVATION(softplus)
#undef TT_ACTIVATION

  static TT_INLINE V pow(V x, V y) {
    return by_lanes(x, y, [](S base, S exponent) {
      if constexpr (kIsFloat<T>) {
        return TT_MATH(pow, base, exponent);
      } else {
        return integer_power<false>(base, exponent);
      }
    });
  }

  // With the sign of y. For integers, a division by 0 gives 0.
  static TT_INLINE V remainder(V x, V y) {
    return by_lanes(x, y, [](S s, S t) {
      const S rest = truncated_rest(s, t);
      return S(rounds_up(rest, t) ? rest + t : rest);
    });
  }
  static TT_INLINE V floordiv(V x, V y) {
    return by_lanes(x, y, [](S s, S t) {
      const S rest = truncated_rest(s, t);
      if constexpr (kIsFloat<T>) {
        return t == 0 ? s / t : TT_MATH(rint, (s - rest) / t - S(rounds_up(rest, t)));
      } else if (t == 0 || t == -1) {
        return S(typename LanesOf<S>::Bits(s) * t);
      } else {
        return S(s / t - rounds_up(rest, t));
      }
    });
  }

  static TT_INLINE V andbits(V x, V y) { return x & y; }
  static TT_INLINE V orbits(V x, V y) { return x | y; }
  static TT_INLINE V xorbits(V x, V y) { return x ^ y; }
  static TT_INLINE V invert(V x) { return ~x; }
  // A count that is negative, or not below the dtype's width, shifts every bit out.
  static TT_INLINE V lshift(V x, V count) {
    return is_count(count) ? fit(V(Bits(x) << Bits(count & (kWidth - 1)))) : V{};
  }
  static TT_INLINE V rshift(V x, V count) {
    return x >> (is_count(count) ? count : constant(kWidth - 1));
  }

  // Each gives the T that is nearest to the exact result.
  static TT_INLINE V satadd(V x, V y) {
    const V wrapped = sum<1>(x, y);
    if constexpr (sizeof(T) < sizeof(S)) return clamped(wrapped);
    return ((x ^ wrapped) & (y ^ wrapped)) < 0 ? extreme_like(x) : wrapped;
  }
  static TT_INLINE V satsub(V x, V y) {
    const V wrapped = sum<-1>(x, y);
    if constexpr (sizeof(T) < sizeof(S)) return clamped(wrapped);
    return ((x ^ wrapped) & (x ^ y)) < 0 ? extreme_like(x) : wrapped;
  }
  static TT_INLINE V satmul(V x, V y) {
    if constexpr (sizeof(T) < sizeof(S)) {
      return clamped(x * y);
    } else if constexpr (!LanesOf<V>::kIsVector) {
      return Scoring<Times, T>{false}.term(x, y);
    } else {
#ifndef __CUDACC__
      return cpu::saturating_product<S>(x, y);
#endif
    }
  }
  static TT_INLINE V satneg(V x) { return -negatable(x); }
  static TT_INLINE V satabs(V x) { return abs(negatable(x)); }
  static TT_INLINE V satpow(V x, V y) {
    return by_lanes(x, y, [](S base, S exponent) { return integer_power<true>(base, exponent); });
  }
  // A division by 0 gives the extreme that stands for the floats' infinity, and 0 // 0 is 0.
  static TT_INLINE V satfloordiv(V x, V y) {
    return ((y == 0) & (x != 0)) ? extreme_like(x) : y == -1 ? satneg(x) : floordiv(x, y);
  }
  static TT_INLINE V satlshift(V x, V count) {
    const V shifted = lshift(x, count);
    return ((rshift(shifted, count) == x) | (count < 0)) ? shifted : extreme_like(x);
  }

 private:
  static TT_INLINE V clamped(V x) {
    return at_least(x < constant(highest<T>()) ? x : constant(highest<T>()), lowest<T>());
  }
  static TT_INLINE V negatable(V x) { return at_least(x, -highest<T>()); }
  static TT_INLINE V at_least(V x, long long least) {
    return x > constant(least) ? x : constant(least);
  }
  // The extreme of T that has the sign of x.
  static TT_INLINE V extreme_like(V x) { return x >> (kWidth - 1) ^ constant(highest<T>()); }

  template <bool Saturates>
  static TT_INLINE S integer_power(S base, S exponent) {
    using Scalar = Arithmetic<T, Widened<T>>;
    const auto times = [](S s, S t) {
      return S(Saturates ? Scalar::satmul(s, t) : Scalar::mul(s, t));
    };
    if (exponent < 0 && base != 1 && base != -1) return 0;
    S power = 1;
    for (S rest = exponent < 0 ? exponent & 1 : exponent; rest != 0; rest /= 2) {
      if (rest % 2 != 0) power = times(power, base);
      base = times(base, base);
    }
    return power;
  }

  template <int Sign>
  static TT_INLINE V sum(V x, V y) {
#ifndef __CUDACC__
    if constexpr (ByFma && kIsFloat<T>) return cpu::add_by_fma<Sign>(x, y);
#endif
    return V(Sign > 0 ? Wrapping(x) + Wrapping(y) : Wrapping(x) - Wrapping(y));
  }

  // Rounds a float to T, and wraps an integer.
  static TT_INLINE V fit(V x) {
    if constexpr (sizeof(T) == sizeof(S)) {
      return x;
    } else if constexpr (!kIsFloat<T>) {
      constexpr int kSpare = 8 * sizeof(S) - kWidth;
      return V(Bits(x) << kSpare) >> kSpare;
    } else if constexpr (!LanesOf<V>::kIsVector) {
      return widen(narrow<T>(x));
    } else {
#ifndef __CUDACC__
      return cpu::round_to<T>(x);
#endif
    }
  }

  template <class Function>
  static TT_INLINE V by_lanes(V x, V y, const Function& function) {
    if constexpr (LanesOf<V>::kIsVector) {
      for (unsigned lane = 0; lane < sizeof(V) / sizeof(S); ++lane) {
        x[lane] = function(x[lane], y[lane]);
      }
      return fit(x);
    } else {
      return fit(function(x, y));
    }
  }

  static TT_INLINE Truth is_count(V count) { return (count >= 0) & (count < S(kWidth)); }
  static TT_INLINE bool rounds_up(S rest, S divisor) {
    return rest != 0 && (rest < 0) != (divisor < 0);
  }
  static TT_INLINE S truncated_rest(S s, S t) {
    if constexpr (kIsFloat<T>) {
      return TT_MATH(fmod, s, t);
    } else {
      return t == 0 || t == -1 ? 0 : s % t;
    }
  }
};
// NOLINTEND(misc-redundant-expression)

}  // namespace tropical::jit
