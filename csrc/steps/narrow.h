// A step with a short K, as plain data. Each input has a stride of its own along every axis of the
// result, so it is read in place however the labels interleave. Strides count elements.
#pragma once

#include "../problem.h"
#include "../scoring.h"

namespace tropical::steps {

struct Axis {
  Size size;
  Size a;
  Size b;
};

struct Offsets {
  Size a = 0;
  Size b = 0;
};

struct Buffers {
  const void* a;
  const void* b;
  void* values;     // Contiguous.
  Indices indices;  // Of one byte if K is at most 256. They are never negative.
};

struct NarrowStep {
  // Every axis has two or more entries, so no result that fits in memory needs more.
  static constexpr int kMaxRank = BatchLayout::kMaxRank;

  int semiring;
  UserTerms user;
  bool has_one_input;
  Dtype dtype;
  Buffers buffers;
  Axis k;
  Size outputs;
  int rank;
  Axis axes[kMaxRank];  // The innermost first.

  // Adds an outer axis, merged with the previous one where the strides allow.
  void append(Axis axis) {
    outputs *= axis.size;
    if (rank > 0) {
      Axis& last = axes[rank - 1];
      if (axis.a == last.size * last.a && axis.b == last.size * last.b) {
        last.size *= axis.size;
        return;
      }
    }
    axes[rank++] = axis;
  }
};

template <class Integer>
TT_INLINE Offsets locate(Integer output, const Axis* axes, int rank) {
  Offsets offsets;
  TT_KEEP_ROLLED
  for (int axis = 0; axis < rank; ++axis) {
    const auto size = static_cast<Integer>(axes[axis].size);
    const Integer outer = output / size;
    const Size state = output - outer * size;
    offsets.a += state * axes[axis].a;
    offsets.b += state * axes[axis].b;
    output = outer;
  }
  return offsets;
}

}  // namespace tropical::steps
