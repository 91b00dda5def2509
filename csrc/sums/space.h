// The terms of a sum as a grid of axes. Every array that takes part has a stride of its own along
// each axis, so all are read in place, however their dimensions interleave or broadcast.
#pragma once

#include "../divisor.h"

#ifdef __CUDA_ARCH__
#define TT_UNROLL _Pragma("unroll")
#else
#define TT_UNROLL
#endif

namespace tropical::sums {

// The arrays, by their strides. A stride of 0 means that the array lacks the axis.
enum Role : unsigned char {
  kA,
  kB,
  kC,
  kOutput,  // The values, and all else that has an entry for each output.
  kX,       // What has an entry for each of a's: its weights, or its gradient.
  kY,       // Likewise for b.
  kShiftOfA,
  kShiftOfB,
  kScratch,
  kRoles,
};

struct Offsets {
  Size of[kRoles];

  TT_INLINE Size operator[](Role role) const { return of[role]; }

  TT_INLINE Offsets moved(const Offsets& stride, Size steps = 1) const {
    Offsets result;
    TT_UNROLL
    for (int role = 0; role < kRoles; ++role) result.of[role] = of[role] + stride.of[role] * steps;
    return result;
  }
};

struct Axis {
  Divisor size;
  Offsets stride;
};

// The left side of a term lacks the columns, its right side the rows, and a result the terms.
enum Group : unsigned char { kBatches, kRows, kColumns, kTerms, kGroups };

struct Space {
  // As many as a kernel's arguments hold. Each has two or more places.
  static constexpr int kMostAxes = 36;

  Size counts[kGroups];
  int starts[kGroups + 1];
  Axis axes[kMostAxes];  // Group by group, the innermost first.

  TT_INLINE Offsets locate(Group group, Size number, Offsets offsets = {}) const {
    const int last = starts[group + 1] - 1;
    if (last < starts[group]) return offsets;
    TT_KEEP_ROLLED
    for (int axis = starts[group]; axis < last; ++axis) {
      const auto [outer, place] = axes[axis].size.divide(number);
      offsets = offsets.moved(axes[axis].stride, place);
      number = outer;
    }
    return offsets.moved(axes[last].stride, number);
  }

  TT_INLINE Size results() const { return counts[kBatches] * counts[kRows] * counts[kColumns]; }
};

}  // namespace tropical::sums
