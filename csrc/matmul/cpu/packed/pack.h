// Copies a slab of an operand, with any strides, into scores in the order the microkernel reads.
// Padding repeats a real line or term, so that it cannot rule out the quick terms.
#pragma once

#include "matmul/cpu/packed/microkernel.h"
#include "matmul/cpu/patch.h"

namespace tropical::cpu {
namespace {

// The type of packed scores. One of or_and holds kWordBits values of k.
template <class T>
using Packed =
    conditional_t<!kIsFloat<T> && !is_same_v<T, Bool> && sizeof(T) <= 2, short, Widened<T>>;

template <class T>
struct Slab {
  const T* corner;
  Extent lines;
  Extent k;
  bool minimizes;
  char* buffer;
};

// Calls pack(runs, their lanes, their numbers) on pieces of a slab. Runs hold a multiple of `unit`
// lanes, and come in multiples of `group`.
template <class T, class Pack>
TT_INLINE void for_each_piece(const Slab<T>& slab, Extent lanes, Extent runs, Size unit, Size group,
                              const Pack& pack) {
  constexpr Size kCapacity = sizeof(Buffers::Buffer) / sizeof(T);
  const Size whole = lanes.count / unit * unit;
  for (Size lane = 0; lane < lanes.count;) {
    const Size count = lane < whole ? min(whole - lane, kSlabDepth) : lanes.count - lane;
    const Size padded = max(count, unit);
    const Size step =
        lanes.stride == 1 && lane < whole ? runs.count : kCapacity / padded / group * group;
    for (Size run = 0; run < runs.count; run += step) {
      const Patch piece{{count, lanes.stride}, {min(step, runs.count - run), runs.stride}};
      // NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): only an addend may lack data.
      pack(view(slab.corner + lane * lanes.stride + run * runs.stride, piece, unit, slab.buffer),
           Range{lane, padded}, Range{run, piece.inner.count});
    }
    lane += count;
  }
}

// Rows of `a` become contiguous lines, kLinePitch apart.
template <class T, class S>
TT_OUTLINE Bounds<S> pack_rows(S* target, const Slab<T> slab) {
  const Entries<T, S> entries(slab.minimizes);
  BoundsFinder<T, S> finder;
  for_each_piece(slab, slab.k, slab.lines, kChunk<S>, 8,
                 [&](Runs<const T> source, Range k, Range rows) TT_INLINE_LAMBDA {
                   for (Size row = 0; row < rows.count; ++row) {
                     for (Size i = 0; i < k.count; i += kLanes<S>) {
                       const Vector<S> scores = entries.read(source.at(row) + i);
                       finder.note(scores);
                       store(target + (rows.first + row) * kLinePitch + k.first + i, scores);
                     }
                   }
                 });
  return finder.bounds();
}

// Columns of `b` become panels, one register tile wide, that hold one k after another. The panel
// of column c starts at c * kLinePitch.
template <class T, class S>
TT_OUTLINE Bounds<S> pack_columns(S* target, const Slab<T> slab) {
  constexpr Size kWidth = kTileColumns<S>;
  constexpr Size kAhead = 8;  // The processor does not prefetch across rows of `b` by itself.
  const Entries<T, S> entries(slab.minimizes);
  BoundsFinder<T, S> finder;
  for_each_piece(slab, slab.lines, slab.k, kWidth, 16,
                 [&](Runs<const T> source, Range columns, Range k) TT_INLINE_LAMBDA {
                   for (Size i = 0; i < k.count; ++i) {
                     const T* const later = source.at(min(i + kAhead, k.count - 1));
                     for (Size column = 0; column < columns.count; column += kWidth) {
                       S* const panel =
                           target + (columns.first + column) * kLinePitch + (k.first + i) * kWidth;
#pragma GCC unroll 2
                       for (Size lane = 0; lane < kWidth; lane += kLanes<S>) {
                         __builtin_prefetch(later + column + lane);
                         const Vector<S> scores = entries.read(source.at(i) + column + lane);
                         finder.note(scores);
                         store(panel + lane, scores);
                       }
                     }
                   }
                 });
  return finder.bounds();
}

inline Bounds<int> pack_rows(int* target, const Slab<Bool> slab) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  constexpr Size kWidth = kLanes<char>;
  // The search for indices reads whole chunks.
  const Size last_chunk = (slab.k.count - 1) / kWordBits / kChunk<int> * kChunk<int>;
  for (Size row = 0; row < slab.lines.count; ++row) {
    __builtin_memset(target + row * kLinePitch + last_chunk, 0, kChunk<int> * sizeof(int));
  }
  for_each_piece(
      slab, slab.k, slab.lines, kWidth, 16, [&](Runs<const Bool> source, Range k, Range rows) {
        for (Size row = 0; row < rows.count; ++row) {
          char* const line = reinterpret_cast<char*>(target + (rows.first + row) * kLinePitch);
          for (Size i = 0; i < k.count; i += kWidth) {
            const auto word = bits(load<signed char>(source.at(row) + i) != 0);
            __builtin_memcpy(line + (k.first + i) / 8, &word, kWidth / 8);
          }
        }
      });
  return {};
}

inline Bounds<int> pack_columns(int* target, const Slab<Bool> slab) {
  constexpr Size kWidth = kTileColumns<int>;
  const Entries<Bool> entries(false);
  for_each_piece(slab, slab.lines, slab.k, kWidth, kWordBits,
                 [&](Runs<const Bool> source, Range columns, Range k) {
                   for (Size first = 0; first < k.count; first += kWordBits) {
                     for (Size lane = 0; lane < columns.count; lane += kLanes<int>) {
                       Vector<unsigned> words{};
                       for (Size i = min(first + kWordBits, k.count); i-- > first;) {
                         words += words + Vector<unsigned>(entries.read(source.at(i) + lane));
                       }
                       const Size panel = columns.first + lane / kWidth * kWidth;
                       store(target + panel * kLinePitch + (k.first + first) / kWordBits * kWidth +
                                 lane % kWidth,
                             words);
                     }
                   }
                 });
  return {};
}

// A panel's columns as contiguous lines, in which the search for indices can compare whole vectors.
template <class S>
TT_OUTLINE void transpose_panel(S* lines, S* panel, Size depth) {
  constexpr Size kWidth = kTileColumns<S>;
  // The search reads whole chunks, but always finds its term before the padding.
  const Size padded = round_up(depth, kChunk<S>);
  for (Size i = depth * kWidth; i < padded * kWidth; i += kLanes<S>) store(panel + i, Vector<S>{});
  copy_runs<sizeof(S), Direction::kGather>(reinterpret_cast<char*>(panel), {padded, kWidth},
                                           {kWidth, 1}, reinterpret_cast<char*>(lines), kLinePitch);
}

// Readies `count` packed integers for quick sums: replaces `zero`, and adds Scoring::carry or a
// bias.
template <class S>
void insert_sentinels(S* scores, Size count, S zero, S added) {
  for (Size i = 0; i < count; i += kLanes<S>) {
    const Vector<S> own = load<S>(scores + i);
    store(scores + i,
          apply<Plus, S>(own == zero ? broadcast(kSentinel<S>) : own, broadcast(added)));
  }
}

}  // namespace
}  // namespace tropical::cpu
