// Scalar types and helpers for every kernel. Like all kernel headers, this one includes no standard
// header, because NVRTC has none.
#pragma once

// Forced inlining also keeps the linker from sharing one instruction set's copy of a function with
// code that was built for another.
#ifdef __CUDACC__
#define TT_INLINE __host__ __device__ __forceinline__
#else
#define TT_INLINE inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define TT_KEEP_ROLLED _Pragma("unroll 1")
#else
#define TT_KEEP_ROLLED
#endif

namespace tropical {

using Size = long long;

template <class... Types>
struct TypeList {};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <bool First, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool First, class A, class B>
using Either = typename Choice<First, A, B>::Type;

template <Size Bytes>
using Signed =
    Either<Bytes == 1, signed char, Either<Bytes == 2, short, Either<Bytes == 4, int, Size>>>;
template <Size Bytes>
using Unsigned =
    Either<Bytes == 1, unsigned char,
           Either<Bytes == 2, unsigned short, Either<Bytes == 4, unsigned, unsigned long long>>>;

template <class To, class From>
TT_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#ifdef __CUDACC__
  memcpy(&to, &from, sizeof to);
#else
  __builtin_memcpy(&to, &from, sizeof to);
#endif
  return to;
}

template <class T>
TT_INLINE constexpr T lesser(T x, T y) {
  return y < x ? y : x;
}

template <class T>
TT_INLINE constexpr T greater(T x, T y) {
  return x < y ? y : x;
}

TT_INLINE constexpr Size ceil_div(Size x, Size divisor) { return (x + divisor - 1) / divisor; }

TT_INLINE constexpr Size round_up(Size x, Size multiple) {
  return ceil_div(x, multiple) * multiple;
}

TT_INLINE constexpr double real(Size count) { return static_cast<double>(count); }

template <class T>
TT_INLINE T infinity() {
#ifdef __CUDA_ARCH__
  return T(__int_as_float(0x7f800000));
#else
  return T(__builtin_huge_valf());
#endif
}

}  // namespace tropical
