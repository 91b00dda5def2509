// The inner loop of the kernel along outputs: folds some terms into one run of outputs.
#pragma once

#include "lookahead.h"
#include "terms.h"

namespace tropical::cpu {
namespace {

constexpr Size kRunVectors = 2;  // Hides the latency of the maximum.

// The terms of one run of outputs, for some k. `y` is a run like `x`, or one entry for all lanes.
template <class T>
struct RunWork {
  const T* x;
  Size x_k_stride;
  const T* y;
  Size y_k_stride;
  Size count;
  Range k;
  Widened<T>* scores;
  int* winners;
  bool minimizes;
};

template <class Operation, class T, bool WithIndices, bool SharedY>
TT_OUTLINE void fold_run(const RunWork<T>& shared_work, Lookahead& shared_lookahead) {
  using S = Widened<T>;
  using Terms = CarefulTerms<Operation, T>;
  constexpr Size kWidth = kLanes<S>;
  const RunWork<T> work = shared_work;
  Lookahead lookahead = shared_lookahead;
  const Entries<T> entries(work.minimizes);
  const Terms terms{S(work.minimizes)};
  const auto first_k = broadcast(static_cast<Signed<sizeof(S)>>(work.k.first));
  const Size last = work.count - kWidth;

  for (Size lane = 0; lane < work.count; lane += kRunVectors * kWidth) {
    lookahead.step();
    // Vectors overlap at a ragged end. Folding the same terms again changes nothing.
    const Size starts[kRunVectors] = {lesser(lane, last), lesser(lane + kWidth, last)};
    Vector<S> best[kRunVectors];
    Mask<S> winners[kRunVectors];
#pragma GCC unroll 2
    for (Size v = 0; v < kRunVectors; ++v) {
      best[v] = broadcast(lowest<T>());
      winners[v] = Mask<S>{};
      if (work.k.first == 0) continue;
      best[v] = load<S>(work.scores + starts[v]);
      if constexpr (WithIndices)
        winners[v] = resize<Signed<sizeof(S)>>(load<int, kWidth>(work.winners + starts[v]));
    }
    Mask<S> k = first_k;
    for (Size step = 0; step < work.k.count; ++step, k += 1) {
      const T* const x = work.x + step * work.x_k_stride;
      const T* const y = work.y + step * work.y_k_stride;
#pragma GCC unroll 2
      for (Size v = 0; v < kRunVectors; ++v) {
        Vector<S> term = terms.draft(entries.read(x + starts[v]),
                                     SharedY ? entries.read_one(y) : entries.read(y + starts[v]));
        if constexpr (WithIndices) {
          term = Terms::settle(term);
          winners[v] = beats(term, best[v]) ? k : winners[v];
        }
        best[v] = Terms::fold(term, best[v]);
      }
    }
#pragma GCC unroll 2
    for (Size v = 0; v < kRunVectors; ++v) {
      store(work.scores + starts[v], WithIndices ? best[v] : Terms::settle(best[v]));
      if constexpr (WithIndices) store(work.winners + starts[v], resize<int>(winners[v]));
    }
  }
  shared_lookahead = lookahead;
}

}  // namespace
}  // namespace tropical::cpu
