// The types of entries, and the wider ones in which kernels hold them.
#pragma once

#include "core/scalar.h"

namespace tropical {

using Int8 = signed char;

struct Float16 {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};
// Not bool: a tensor viewed from bytes may hold values other than 0 and 1.
struct Bool {
  unsigned char byte;
};

enum class Dtype : unsigned char {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kBool,
};
// In the order of Dtype.
using FloatTypes = TypeList<float, double, Float16, BFloat16>;
using EntryTypes = TypeList<float, double, Float16, BFloat16, Int8, short, int, long long, Bool>;

// The length of the list, if T is not in it.
template <class T, class... Types>
TT_INLINE constexpr int position_of(TypeList<Types...> /*types*/) {
  int position = 0;
  (void)((is_same_v<T, Types> || (++position, false)) || ...);
  return position;
}
template <class T>
constexpr Dtype kDtypeOf = static_cast<Dtype>(position_of<T>(EntryTypes{}));

TT_INLINE constexpr int size_of(Dtype dtype) {
  if (dtype == Dtype::kFloat64 || dtype == Dtype::kInt64) return 8;
  if (dtype == Dtype::kFloat32 || dtype == Dtype::kInt32) return 4;
  return dtype == Dtype::kInt8 || dtype == Dtype::kBool ? 1 : 2;
}

TT_INLINE constexpr bool is_float(Dtype dtype) { return dtype <= Dtype::kBFloat16; }

template <class T>
constexpr bool kIsHalf = is_same_v<T, Float16> || is_same_v<T, BFloat16>;
template <class T>
constexpr bool kIsFloat = is_same_v<T, float> || is_same_v<T, double> || kIsHalf<T>;

// A type of at least 32 bits that holds every T.
template <class T>
using Widened = conditional_t<(sizeof(T) >= 4), T, conditional_t<kIsHalf<T>, float, int>>;
TT_INLINE constexpr int widened_size(Dtype dtype) { return max(size_of(dtype), 4); }

template <class T>
TT_INLINE constexpr Widened<T> highest() {
  if constexpr (kIsFloat<T>) {
    return infinity<Widened<T>>();
  } else {
    return is_same_v<T, Bool> ? 1 : static_cast<Widened<T>>(~0ULL >> (65 - 8 * sizeof(T)));
  }
}

template <class T>
TT_INLINE constexpr Widened<T> lowest() {
  if constexpr (kIsFloat<T>) {
    return -highest<T>();
  } else {
    return is_same_v<T, Bool> ? 0 : -highest<T>() - 1;
  }
}

template <class T>
TT_INLINE Widened<T> widen(T entry) {
  return entry;
}

TT_INLINE int widen(Bool entry) { return entry.byte != 0 ? 1 : 0; }

TT_INLINE float widen(BFloat16 entry) { return bit_cast<float>(unsigned{entry.bits} << 16); }

TT_INLINE float widen(Float16 entry) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(entry.bits));
  return wide;
#else
  // Subnormals go through an integer, so that flushing them in float32 does not lose them.
  const unsigned size = entry.bits & 0x7fffU;
  const unsigned normal = (size << 13) + (size >= 0x7c00U ? 224U << 23 : 112U << 23);
  const auto subnormal = bit_cast<unsigned>(static_cast<float>(static_cast<int>(size)) * 0x1p-24F);
  return bit_cast<float>((size < 0x400U ? subnormal : normal) | (entry.bits & 0x8000U) << 16);
#endif
}

TT_INLINE Float16 round_to_float16(float wide) {
#ifdef __CUDA_ARCH__
  Float16 entry;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(entry.bits) : "f"(wide));
  return entry;
#else
  const auto bits = bit_cast<unsigned>(wide);
  const unsigned size = bits & 0x7fffffffU;
  const unsigned normal = (size - (112U << 23) + 0xfffU + (size >> 13 & 1)) >> 13;
  // One unit in the last place of 0.5 is float16's smallest number.
  const unsigned subnormal = bit_cast<unsigned>(bit_cast<float>(size) + 0.5F) & 0x7ffU;
  const unsigned number = size < 113U << 23 ? subnormal : min(normal, 0x7c00U);
  return {static_cast<unsigned short>((size > 0x7f800000U ? 0x7e00U : number) |
                                      (bits >> 16 & 0x8000U))};
#endif
}

TT_INLINE BFloat16 round_to_bfloat16(float wide) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  BFloat16 entry;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(entry.bits) : "f"(wide));
  return entry;
#else
  const auto bits = bit_cast<unsigned>(wide);
  const unsigned number = (bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
  return {static_cast<unsigned short>((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : number)};
#endif
}

// Floats round to nearest even. Integers must be in range.
template <class T>
TT_INLINE T narrow(Widened<T> wide) {
  if constexpr (is_same_v<T, Float16>) {
    return round_to_float16(wide);
  } else if constexpr (is_same_v<T, BFloat16>) {
    return round_to_bfloat16(wide);
  } else if constexpr (is_same_v<T, Bool>) {
    return {static_cast<unsigned char>(wide)};
  } else {
    return static_cast<T>(wide);
  }
}

}  // namespace tropical
