// Vectors of the instruction set that the including file is compiled for.
//
// This and the headers that build on it keep everything in an unnamed namespace and use nothing
// from the standard library. Otherwise the linker could pick the AVX-512 copy of a shared function
// for a processor that cannot run it.
#pragma once

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "../scalar.h"

namespace tropical::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
constexpr int kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
constexpr int kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16;
constexpr int kRegisters = 32;
#else
constexpr int kVectorBytes = 16;
constexpr int kRegisters = 16;
#endif

template <class T>
struct Simd {
  using Vector __attribute__((vector_size(kVectorBytes))) = T;
  using Mask = decltype(Vector{} < Vector{});
  static constexpr Size kLanes = kVectorBytes / sizeof(T);

  static TT_INLINE Vector load(const T* address) {
    Vector vector;
    __builtin_memcpy(&vector, address, sizeof vector);
    return vector;
  }

  static TT_INLINE void store(T* address, Vector vector) {
    __builtin_memcpy(address, &vector, sizeof vector);
  }

  static TT_INLINE Vector broadcast(T value) { return value - Vector{}; }

  // Counts on through consecutive masks.
  static TT_INLINE Size lane(const Mask* masks, Size number) {
    auto lane = Mask{}[0];
    __builtin_memcpy(&lane, reinterpret_cast<const char*>(masks) + number * sizeof lane,
                     sizeof lane);
    return lane;
  }

  // Exactly x + y. With AVX2 it runs as x + 1 * y, because on AMD's Zen cores additions compete
  // with the maximum while the multipliers idle. The ones stay in memory: no register is left for
  // them.
  static TT_INLINE Vector add_on_multiplier(Vector x, Vector y) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    static constexpr Vector kOnes = Vector{} + 1;
    if constexpr (sizeof(T) == sizeof(float)) {
      asm("vfmadd231ps %2, %1, %0" : "+x"(x) : "x"(y), "m"(kOnes));
    } else {
      asm("vfmadd231pd %2, %1, %0" : "+x"(x) : "x"(y), "m"(kOnes));
    }
    return x;
#else
    return x + y;
#endif
  }

  // Passes over a NaN term, and keeps a NaN `best`.
  static TT_INLINE Vector larger(Vector term, Vector best) {
#if defined(__AVX512F__)
    return by_width(_mm512_max_ps(__m512(term), __m512(best)),
                    _mm512_max_pd(__m512d(term), __m512d(best)));
#elif defined(__AVX2__)
    return by_width(_mm256_max_ps(__m256(term), __m256(best)),
                    _mm256_max_pd(__m256d(term), __m256d(best)));
#elif defined(__SSE2__)
    return by_width(_mm_max_ps(__m128(term), __m128(best)),
                    _mm_max_pd(__m128d(term), __m128d(best)));
#else
    return term > best ? term : best;
#endif
  }

  // Bit i is lane i of the mask.
  static TT_INLINE unsigned bits(Mask mask) {
#if defined(__AVX512F__)
    return by_width(_mm512_movepi32_mask(__m512i(mask)), _mm512_movepi64_mask(__m512i(mask)));
#elif defined(__AVX2__)
    return by_width(_mm256_movemask_ps(__m256(mask)), _mm256_movemask_pd(__m256d(mask)));
#elif defined(__SSE2__)
    return by_width(_mm_movemask_ps(__m128(mask)), _mm_movemask_pd(__m128d(mask)));
#else
    unsigned bits = 0;
    for (int lane = 0; lane < kLanes; ++lane) bits |= mask[lane] & (1U << lane);
    return bits;
#endif
  }

 private:
  template <class Single, class Double>
  static TT_INLINE auto by_width(Single for_float, Double for_double) {
    if constexpr (sizeof(T) == sizeof(float)) {
      return for_float;
    } else {
      return for_double;
    }
  }
};

// The register tile: three quarters of the registers hold scores.
constexpr Size kTileVectors = 2;
constexpr Size kTileRows = kRegisters * 3 / 4 / kTileVectors;
template <class T>
constexpr Size kTileColumns = kTileVectors * Simd<T>::kLanes;

}  // namespace
}  // namespace tropical::cpu
