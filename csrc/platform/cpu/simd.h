// Vectors of the instruction set that the including file is compiled for.
//
// This and the headers that build on it keep everything in an unnamed namespace and use nothing
// from the standard library. Otherwise the linker could pick the AVX-512 copy of a shared function
// for a processor that cannot run it.
#pragma once

#include "core/dtype.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

#define TT_OUTLINE __attribute__((noinline))

// TT_X86(max_ps) is that intrinsic for whole vectors.
#if defined(__AVX512F__)
#define TT_VECTOR_BYTES 64
#define TT_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define TT_VECTOR_BYTES 32
#define TT_X86(name) _mm256_##name
#elif defined(__SSE2__)
#define TT_VECTOR_BYTES 16
#define TT_X86(name) _mm_##name
#else
#define TT_VECTOR_BYTES 16
#endif

namespace tropical::cpu {
namespace {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class S>
constexpr Size kLanes = TT_VECTOR_BYTES / sizeof(S);

template <class S, Size Lanes>
struct VectorType {
  using Type __attribute__((vector_size(Lanes * sizeof(S)))) = S;
};
template <class S, Size Lanes = kLanes<S>>
using Vector = typename VectorType<S, Lanes>::Type;

template <class S>
using Mask = Vector<Signed<sizeof(S)>>;

template <class S, Size Lanes = kLanes<S>>
TT_INLINE Vector<S, Lanes> load(const void* address) {
  Vector<S, Lanes> vector;
  __builtin_memcpy(&vector, address, sizeof vector);
  return vector;
}

template <class V>
TT_INLINE void store(void* address, V vector) {
  __builtin_memcpy(address, &vector, sizeof vector);
}

template <class S, Size Lanes = kLanes<S>>
TT_INLINE Vector<S, Lanes> broadcast(S value) {
  return value - Vector<S, Lanes>{};
}

// Lane i of the result is lane Source(i) of x followed by y.
template <auto Source, int... Picked, class V>
TT_INLINE V shuffle(V x, V y) {
  if constexpr (sizeof...(Picked) < sizeof x / sizeof x[0]) {
    return shuffle<Source, Picked..., Source(sizeof...(Picked))>(x, y);
  } else {
#ifdef __clang__
    return __builtin_shufflevector(x, y, Picked...);
#else
    return __builtin_shuffle(x, y, decltype(x < y){Picked...});
#endif
  }
}

// Both give y where either is NaN.
template <class V>
TT_INLINE V larger(V x, V y) {
#ifdef TT_X86
  if constexpr (is_same_v<V, Vector<float>>) return TT_X86(max_ps)(x, y);
  if constexpr (is_same_v<V, Vector<double>>) return TT_X86(max_pd)(x, y);
#endif
  return x > y ? x : y;
}

template <class V>
TT_INLINE V smaller(V x, V y) {
#ifdef TT_X86
  if constexpr (is_same_v<V, Vector<float>>) return TT_X86(min_ps)(x, y);
  if constexpr (is_same_v<V, Vector<double>>) return TT_X86(min_pd)(x, y);
#endif
  return x < y ? x : y;
}

// x + Sign * y for floats. With AVX2 it runs as an FMA, which gives the same bits, because on AMD's
// Zen cores additions compete with the maximum for a pipe while the FMA pipes idle. The signs stay
// in memory: the packed kernel has no register left for them.
template <int Sign, class V>
TT_INLINE V add_by_fma(V x, V y) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  static constexpr V kSigns = V{} + Sign;
  if constexpr (is_same_v<V, Vector<float>>) {
    asm("vfmadd231ps %2, %1, %0" : "+x"(x) : "x"(y), "m"(kSigns));
  } else {
    asm("vfmadd231pd %2, %1, %0" : "+x"(x) : "x"(y), "m"(kSigns));
  }
  return x;
#else
  return Sign > 0 ? x + y : x - y;
#endif
}

// x, but NaN wherever `source` is.
template <class V>
TT_INLINE V with_nan_of(V source, V x) {
  const auto is_nan = source != source;  // NOLINT(misc-redundant-expression)
  return V(decltype(is_nan)(x) | is_nan);
}

// Bit i is lane i of the mask.
template <class M>
TT_INLINE unsigned long long bits(M mask) {
  constexpr Size kBytes = sizeof mask[0];
#if defined(__AVX512F__)
  if constexpr (kBytes == 1) return _mm512_movepi8_mask(__m512i(mask));
  if constexpr (kBytes == 2) return _mm512_movepi16_mask(__m512i(mask));
  if constexpr (kBytes == 4) return _mm512_movepi32_mask(__m512i(mask));
  return _mm512_movepi64_mask(__m512i(mask));
#elif defined(TT_X86)
  const auto whole = Vector<Size>(mask);
  if constexpr (kBytes == 1) return static_cast<unsigned>(TT_X86(movemask_epi8)(whole));
  if constexpr (kBytes == 2) {
    // Packing works within each 16 bytes.
    const unsigned spread = TT_X86(movemask_epi8)(TT_X86(packs_epi16)(whole, Vector<Size>{}));
    return (spread | spread >> 8) & 0xffffU;
  }
  if constexpr (kBytes == 4) return static_cast<unsigned>(TT_X86(movemask_ps)(Vector<float>(mask)));
  return static_cast<unsigned>(TT_X86(movemask_pd)(Vector<double>(mask)));
#else
  unsigned bits = 0;
  for (unsigned lane = 0; lane < sizeof mask / kBytes; ++lane) bits |= mask[lane] & (1U << lane);
  return bits;
#endif
}

// bits(x == y). With AVX-512, GCC would turn the comparison's bits into a vector and back.
template <class V>
TT_INLINE unsigned long long equal_bits(V x, V y) {
#ifdef __AVX512F__
  if constexpr (is_same_v<V, Vector<float>>) return _mm512_cmpeq_ps_mask(x, y);
  if constexpr (is_same_v<V, Vector<double>>) return _mm512_cmpeq_pd_mask(x, y);
#endif
  return bits(x == y);
}

template <int Distance>
constexpr int partner(int lane) {
  return lane ^ Distance;
}

// Combines all lanes into one number, by a butterfly of shuffles.
template <int Distance = 1, class V, class Combine>
TT_INLINE auto reduce(V x, const Combine& combine) {
  if constexpr (Distance == sizeof x / sizeof x[0]) {
    return x[0];
  } else {
    return reduce<Distance * 2>(combine(x, shuffle<partner<Distance>>(x, x)), combine);
  }
}

// For vectors of at most 16 lanes.
template <class S>
TT_INLINE Mask<S> lanes_before(Size end) {
  using Lane = Signed<sizeof(S)>;
  static constexpr Lane kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Lane>(kNumbers) < static_cast<Lane>(end);
}

}  // namespace
}  // namespace tropical::cpu
