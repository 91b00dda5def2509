// Strided index spaces: a grid of axes, along which each of several arrays has its own strides.
// Batches of matrices, the terms of a contraction and a network's steps are all described this way.
#pragma once

#include "core/scalar.h"

namespace tropical {

template <class Integer>
struct Division {
  Integer quotient;
  Integer remainder;
};

// Division by a fixed number, done as a multiplication (Granlund and Montgomery's method). The
// highest bit of each Integer must be clear.
template <class Integer>
class BasicDivisor {
  static constexpr int kBits = 8 * sizeof(Integer);
  using Bits = Unsigned<sizeof(Integer)>;
  using Double = conditional_t<kBits == 64, unsigned __int128, unsigned long long>;

 public:
  BasicDivisor() = default;

  explicit TT_INLINE BasicDivisor(Integer value) : value_(value) {
    while ((Double{1} << shift_) < static_cast<Bits>(value)) ++shift_;
    magic_ = static_cast<Bits>((((Double{1} << shift_) - value) << kBits) / value + 1);
  }

  TT_INLINE Integer value() const { return value_; }

  TT_INLINE Division<Integer> divide(Integer number) const {
    const auto bits = static_cast<Bits>(number);
    const auto high = static_cast<Bits>(static_cast<Double>(bits) * magic_ >> kBits);
    const auto quotient = static_cast<Integer>((high + bits) >> shift_);
    return {quotient, number - quotient * value_};
  }

 private:
  Integer value_ = 1;
  Bits magic_ = 1;
  int shift_ = 0;
};

using Divisor = BasicDivisor<Size>;

constexpr int kSmallDivisorLimit = 1 << 15;

// In two instructions, for numbers up to kSmallDivisorLimit.
class SmallDivisor {
 public:
  explicit TT_INLINE SmallDivisor(int value) : value_(value), magic_((1U << 31) / value + 1) {}

  TT_INLINE int value() const { return value_; }

  TT_INLINE Division<int> divide(int number) const {
    const auto quotient =
        static_cast<int>(static_cast<unsigned long long>(2U * number) * magic_ >> 32);
    return {quotient, number - quotient * value_};
  }

 private:
  int value_;
  unsigned magic_;
};

template <class Integer>
TT_INLINE Division<Integer> divide(Integer number, Size divisor) {
  const Integer quotient = number / static_cast<Integer>(divisor);
  return {quotient, number - quotient * static_cast<Integer>(divisor)};
}

template <class Integer>
TT_INLINE Division<Integer> divide(Integer number, const BasicDivisor<Integer>& divisor) {
  return divisor.divide(number);
}

// A position in each array, or a step in each. Both count entries.
template <int Arrays>
struct Offsets {
  Size of[Arrays];

  TT_INLINE Size operator[](int array) const { return of[array]; }

  TT_INLINE Offsets moved(const Offsets& stride, Size steps = 1) const {
    Offsets result;
    TT_UNROLL
    for (int i = 0; i < Arrays; ++i) result.of[i] = of[i] + stride.of[i] * steps;
    return result;
  }

  TT_INLINE bool operator==(const Offsets& other) const {
    bool equal = true;
    for (int i = 0; i < Arrays; ++i) equal = equal && of[i] == other.of[i];
    return equal;
  }
};

// An array that lacks the axis, or is broadcast along it, has stride 0. Length is Size, or a
// BasicDivisor where a kernel locates many points.
template <int Arrays, class Length = Size>
struct StridedAxis {
  Length size;
  Offsets<Arrays> stride;
};

// The offsets of a point, counted from `at`. Points are numbered with the first axis innermost.
template <int Arrays, class Length, class Integer>
TT_INLINE Offsets<Arrays> locate(const StridedAxis<Arrays, Length>* axes, int rank, Integer point,
                                 Offsets<Arrays> at = {}) {
  using Place = Unsigned<sizeof(Integer)>;  // Multiplying by it needs no sign extension.
  if (rank <= 0) return at;
  TT_KEEP_ROLLED
  for (int axis = 0; axis < rank - 1; ++axis) {
    const auto [outer, place] = divide(point, axes[axis].size);
    at = at.moved(axes[axis].stride, static_cast<Place>(place));
    point = outer;
  }
  return at.moved(axes[rank - 1].stride, static_cast<Place>(point));
}

// Every axis has two or more points, so nothing that fits in memory needs more than 40.
template <int Arrays, int MaxRank = 40, class Length = Size>
struct IndexSpace {
  static constexpr int kMaxRank = MaxRank;

  int rank;
  StridedAxis<Arrays, Length> axes[MaxRank];  // The innermost first.

  // Adds an outer axis, merged with the previous one where all the strides allow.
  TT_INLINE void append(Size size, const Offsets<Arrays>& stride) {
    if (size == 1) return;
    if (rank > 0 && stride == Offsets<Arrays>{}.moved(axes[rank - 1].stride, axes[rank - 1].size)) {
      axes[rank - 1].size *= size;
    } else {
      axes[rank++] = {static_cast<Length>(size), stride};
    }
  }

  TT_INLINE Size count() const {
    Size count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= axes[axis].size;
    return count;
  }

  template <class Integer>
  TT_INLINE Offsets<Arrays> locate(Integer point, Offsets<Arrays> at = {}) const {
    return tropical::locate(axes, rank, point, at);
  }
};

}  // namespace tropical
