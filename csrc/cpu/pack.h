// Copies a slab of an operand, with any strides, into scores in the order the microkernel reads.
// Padding repeats a real line or term, so that it cannot send a tile to the careful loop.
#pragma once

#include "../semiring.h"
#include "block.h"
#include "simd.h"

namespace tropical::cpu {
namespace {

template <class T>
struct Slab {
  const T* corner;
  Size lines;
  Size depth;
  Size line_stride;
  Size k_stride;

  Slab(const Operand& operand, Size batch, Range line_range, Range k_range)
      : corner(operand.matrix<const T>(batch) + operand.offset(line_range.first, k_range.first)),
        lines(line_range.count),
        depth(k_range.count),
        line_stride(operand.line_stride),
        k_stride(operand.k_stride) {}
};

// Writes `count` scores, then repeats the last one up to `padded_count`.
template <class Semiring, class T>
TT_INLINE void copy_run(T* target, const T* source, Size stride, Size count, Size padded_count) {
  using S = Simd<T>;
  Size i = 0;
  if (stride == 1) {
    for (; i + S::kLanes <= count; i += S::kLanes) {
      S::store(target + i, Semiring::to_score(S::load(source + i)));
    }
  }
  for (; i < count; ++i) target[i] = Semiring::to_score(source[i * stride]);
  for (; i < padded_count; ++i) target[i] = target[count - 1];
}

// Rows of `a` become contiguous lines, kLinePitch apart.
template <class Semiring, class T>
void pack_rows(T* target, const Slab<T>& slab) {
  // A transposed operand is read in short runs of k, so that each cache line is used up at once.
  const Size run = slab.k_stride == 1 ? kSlabDepth : kChunk;
  for (Size k = 0; k < slab.depth; k += run) {
    const Size count = lesser(run, slab.depth - k);
    for (Size row = 0; row < round_up(slab.lines, kTileRows); ++row) {
      const T* source = slab.corner + lesser(row, slab.lines - 1) * slab.line_stride;
      copy_run<Semiring>(target + row * kLinePitch + k, source + k * slab.k_stride, slab.k_stride,
                         count, round_up(count, kChunk));
    }
  }
}

// Columns of `b` become panels, one register tile wide, that hold one k after another. The panel
// of column c starts at c * kLinePitch.
template <class Semiring, class T>
void pack_columns(T* target, const Slab<T>& slab) {
  constexpr Size kWidth = kTileColumns<T>;
  constexpr Size kAhead = 8;  // The processor does not prefetch across rows of `b` by itself.
  const Size side_by_side = slab.line_stride == 1 ? slab.lines / kWidth * kWidth : 0;
  for (Size k = 0; k < slab.depth; ++k) {
    const T* source = slab.corner + k * slab.k_stride;
    const T* later = slab.corner + lesser(k + kAhead, slab.depth - 1) * slab.k_stride;
    for (Size column = 0; column < side_by_side; column += kWidth) {
      __builtin_prefetch(later + column);
      __builtin_prefetch(later + column + kWidth - 1);
      copy_run<Semiring>(target + column * kLinePitch + k * kWidth, source + column, 1, kWidth,
                         kWidth);
    }
  }
  for (Size column = side_by_side; column < slab.lines; column += kWidth) {
    for (Size k = 0; k < slab.depth; ++k) {
      copy_run<Semiring>(target + column * kLinePitch + k * kWidth,
                         slab.corner + column * slab.line_stride + k * slab.k_stride,
                         slab.line_stride, lesser(kWidth, slab.lines - column), kWidth);
    }
  }
}

// A panel's columns as contiguous lines, in which the search for indices can compare whole vectors.
template <class T>
void panel_to_lines(T* __restrict lines, const T* __restrict panel, Size depth) {
  constexpr Size kWidth = kTileColumns<T>;
  for (Size k = 0; k < depth; ++k) {
#pragma GCC unroll 32
    for (Size column = 0; column < kWidth; ++column) {
      lines[column * kLinePitch + k] = panel[k * kWidth + column];
    }
  }
  // The search reads whole chunks, but always finds its term before these.
  for (Size column = 0; column < kWidth; ++column) {
    for (Size k = depth; k < round_up(depth, kChunk); ++k) lines[column * kLinePitch + k] = T(0);
  }
}

}  // namespace
}  // namespace tropical::cpu
