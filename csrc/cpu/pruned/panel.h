// Copies a slab of some lines, with any strides, into scores that lie one k after another.
#pragma once

#include "../entries.h"
#include "../lookahead.h"
#include "work.h"

namespace tropical::cpu::pruned {
namespace {

template <class S>
constexpr Size kPanelLines = kPanelVectors * kLanes<S>;

// Integers below `floor` are raised to it.
template <class T, class S>
TT_OUTLINE void pack_panel(S* panel, const Operand& operand, Size batch, Range lines, Range k,
                           bool minimizes, S floor) {
  constexpr Size kAhead = 12;
  constexpr Size kSide = kPanelLines<S>;
  T* source = operand.matrix<T>(batch) + operand.offset(lines.first, k.first);
  Size pitch = operand.k_stride;
  if (operand.line_stride != 1 || lines.count < kSide) {
    // The entries of each k go to the start of their place in the panel, and are widened there.
    if (lines.count < kSide) __builtin_memset(panel, 0, k.count * kSide * sizeof(S));
    pitch = kSide * sizeof(S) / sizeof(T);
    copy_patch<sizeof(T), Direction::kGather>(
        reinterpret_cast<char*>(source),
        {{lines.count, operand.line_stride}, {k.count, operand.k_stride}},
        reinterpret_cast<char*>(panel), pitch);
    if (kIsFloat<T> && kSame<T, S> && !minimizes) return;
    source = reinterpret_cast<T*>(panel);
  }
  const Entries<T> entries(minimizes);
  for (Size i = 0; i < k.count; ++i) {
    // From the last vector down, so that widening overwrites only what has been read.
#pragma GCC unroll 4
    for (Size lane = kSide - kLanes<S>; lane >= 0; lane -= kLanes<S>) {
      const T* const own = source + i * pitch + lane;
      __builtin_prefetch(ahead_of(own, kAhead * pitch * Size{sizeof(T)}), 0, 2);
      const Vector<S> scores = entries.read(own);
      store(panel + i * kSide + lane, kIsFloat<T> ? scores : larger(scores, broadcast(floor)));
    }
  }
}

}  // namespace
}  // namespace tropical::cpu::pruned
