// The pruned product's inner loop: the terms of some lines' candidates with the lines of a panel.
//
// Each term needs a load of its own from L2, which hides the cost of tracking its index.
#pragma once

#include "../results.h"
#include "../terms.h"
#include "panel.h"

namespace tropical::cpu::pruned {
namespace {

template <class S>
struct Sweep {
  const S* panel;
  Range k;
  const Candidate<S>** cursors;  // Where each line's list has got to.
  Size lines;
  Size list_pitch;
  Results<S> results;  // A run for each line.
  S zero;
};

// Terms are rounded to T. Those of integers are pruning::Bound's quick ones, and not yet tidy.
template <class Operation, class T, bool WithIndices, class S>
void sweep(const Sweep<S>& work, Lookahead lookahead) {
  constexpr Size kSide = kPanelLines<S>;
  const auto [panel, k, cursors, lines, list_pitch, results, zero] = work;
  lookahead.spread_over(lines);
  for (Size line = 0; line < lines; ++line) {
    lookahead.step();
    Vector<S> best[kPanelVectors];
    Mask<S> winners[kPanelVectors];
#pragma GCC unroll 4
    for (Size v = 0; v < kPanelVectors; ++v) {
      const Size slot = line * kSide + v * kLanes<S>;
      best[v] = k.first == 0 ? broadcast(zero) : load<S>(results.scores + slot);
      winners[v] = k.first == 0 || !WithIndices
                       ? Mask<S>{}
                       : resize<Signed<sizeof(S)>>(load<int, kLanes<S>>(results.winners + slot));
    }
    const Candidate<S>* candidate = cursors[line];
    for (; candidate->k < k.first + k.count; ++candidate) {
      __builtin_prefetch(ahead_of(candidate, 2 * list_pitch * Size{sizeof *candidate}));
      const S* const others = panel + (candidate->k - k.first) * kSide;
      const Vector<S> own = broadcast(candidate->score);
      const Mask<S> position = broadcast(candidate->k);
#pragma GCC unroll 4
      for (Size v = 0; v < kPanelVectors; ++v) {
        const Vector<S> term =
            fit<Operation, T, S>(apply<Operation, S>(own, load<S>(others + v * kLanes<S>)));
        if constexpr (WithIndices) winners[v] = term > best[v] ? position : winners[v];
        best[v] = larger(term, best[v]);
      }
    }
    cursors[line] = candidate;
#pragma GCC unroll 4
    for (Size v = 0; v < kPanelVectors; ++v) {
      const Size slot = line * kSide + v * kLanes<S>;
      store(results.scores + slot, best[v]);
      if constexpr (WithIndices) store(results.winners + slot, resize<int>(winners[v]));
    }
  }
}

}  // namespace
}  // namespace tropical::cpu::pruned
