// Scalar types and helpers for every kernel. NVRTC has no standard library, so kernel headers
// include none, and the few parts of it that they need are repeated here under their usual names.
#pragma once

// Forced inlining also keeps the linker from sharing one instruction set's copy of a function with
// code that was built for another.
#ifdef __CUDACC__
#define TT_INLINE __host__ __device__ __forceinline__
#define TT_INLINE_LAMBDA
#else
#define TT_INLINE inline __attribute__((always_inline))
#define TT_INLINE_LAMBDA __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define TT_KEEP_ROLLED _Pragma("unroll 1")
#define TT_UNROLL _Pragma("unroll")
#else
#define TT_UNROLL
#define TT_KEEP_ROLLED
#endif

namespace tropical {

using Size = long long;

template <class... Types>
struct TypeList {};

// Calls visit(T{}) for the type at that position, if there is one.
template <class Visitor, class... Types>
void visit_type(TypeList<Types...> /*types*/, int wanted, const Visitor& visit) {
  int position = 0;
  ((position++ == wanted ? visit(Types{}) : void()), ...);
}

template <class A, class B>
constexpr bool is_same_v = false;
template <class A>
constexpr bool is_same_v<A, A> = true;

template <bool First, class A, class B>
struct conditional {  // NOLINT(readability-identifier-naming)
  using type = A;
};
template <class A, class B>
struct conditional<false, A, B> {
  using type = B;
};
template <bool First, class A, class B>
using conditional_t = typename conditional<First, A, B>::type;

template <Size Bytes>
using Signed =
    conditional_t<Bytes == 1, signed char,
                  conditional_t<Bytes == 2, short, conditional_t<Bytes == 4, int, Size>>>;
template <Size Bytes>
using Unsigned =
    conditional_t<Bytes == 1, unsigned char,
                  conditional_t<Bytes == 2, unsigned short,
                                conditional_t<Bytes == 4, unsigned, unsigned long long>>>;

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
TT_INLINE constexpr T min(T x, T y) {
  return y < x ? y : x;
}

template <class T>
TT_INLINE constexpr T max(T x, T y) {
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
