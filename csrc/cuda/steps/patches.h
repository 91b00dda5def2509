// How the threads of a narrow step share its outputs: a pure function of sizes and strides.
#pragma once

#include "../../divisor.h"
#include "../../steps/narrow.h"

namespace tropical::cuda {

constexpr int kPatchBits = 4;
constexpr int kPatchOutputs = 1 << kPatchBits;
constexpr int kMostColumns = 4;

// In the two inputs and the result.
struct Spot {
  Size a;
  Size b;
  Size output;

  TT_INLINE Spot operator+(Spot other) const {
    return {a + other.a, b + other.b, output + other.output};
  }
  TT_INLINE Spot operator*(Size times) const { return {a * times, b * times, output * times}; }
};

struct ThreadAxis {
  BasicDivisor<int> size;
  Spot stride;
};

struct Patches {
  static constexpr int kMaxRank = 31;

  // A patch is a grid of rows in `a` and this many columns in `b`, with its rows innermost. Where
  // there is no such grid this is 0, and each output has its own entries.
  int columns;
  Spot offsets[kPatchOutputs];  // Patches overlap where a size is odd.
  int threads;
  int rank;
  ThreadAxis axes[kMaxRank];  // That of neighbouring threads first.

  TT_INLINE Spot start_of(int thread) const {
    Spot start{};
    TT_KEEP_ROLLED
    for (int axis = 0; axis < rank; ++axis) {
      const auto [outer, state] = axes[axis].size.divide(thread);
      start = start + axes[axis].stride * static_cast<unsigned>(state);
      thread = outer;
    }
    return start;
  }
};

}  // namespace tropical::cuda
