// The inner loops of the kernel along outputs: they fold one slab of terms into a block's runs.
#pragma once

#include "lookahead.h"
#include "results.h"
#include "terms.h"

namespace tropical::cpu {
namespace {

// Where the entries for run (inner, outer) start, and the step from one k to the next.
template <class T>
struct Source {
  Runs<const T> runs;
  Size k_stride;

  TT_INLINE const T* at(Size inner, Size outer, Size step) const {
    return runs.at(inner, outer) + step * k_stride;
  }
};

template <class T, class Totals = Results<Widened<T>>>
struct RunWork {
  Source<T> x;
  Source<T> y;  // Runs like those of `x`, or one entry for all lanes.
  Patch shape;
  Range k;
  bool resumes;   // From the results.
  bool finishes;  // An idempotent fold then writes the outputs, and not the results.
  bool minimizes;
  Totals results;
  Outputs<T> outputs;
  Lookahead lookahead;

  TT_INLINE Size first_slot(Size inner, Size outer) const {
    return (outer * shape.inner.count + inner) * results.pitch;
  }
};

// Several vectors at a time hide the latency of the maximum, and share the work on `y`.
template <class Operation, class T, bool WithIndices, bool SharedY, Size Vectors>
struct BestOfVectors {
  using Work = RunWork<T>;
  static constexpr Size kOutputs = Vectors * kLanes<Widened<T>>;

  static TT_INLINE void fold(const Work& work, Size inner, Size outer, Size lane, Size /*done*/) {
    using S = Widened<T>;
    using K = Signed<sizeof(S)>;
    using Terms = CarefulTerms<Operation, T>;
    const Entries<T> entries(work.minimizes);
    const Terms terms{S(work.minimizes)};
    const Size start = work.first_slot(inner, outer);
    const auto at = [=](Size v) TT_INLINE_LAMBDA { return lane + v * kLanes<S>; };
    const auto draft = [&](Size step, Size v) TT_INLINE_LAMBDA {
      const T* const x = work.x.at(inner, outer, step);
      const T* const y = work.y.at(inner, outer, step);
      const Vector<S> term = terms.draft(entries.read(x + at(v)),
                                         SharedY ? entries.read_one(y) : entries.read(y + at(v)));
      return WithIndices ? Terms::settle(term) : term;
    };

    Vector<S> best[Vectors];
    Vector<K> winners[Vectors] = {};
#pragma GCC unroll 4
    for (Size v = 0; v < Vectors; ++v) {
      best[v] = work.resumes ? load<S>(work.results.scores + start + at(v)) : draft(0, v);
      if (WithIndices && work.resumes) {
        winners[v] = resize<K>(load<int, kLanes<S>>(work.results.winners + start + at(v)));
      }
    }
    Size step = work.resumes ? 0 : 1;
    for (Vector<K> k = broadcast(static_cast<K>(work.k.first + step)); step < work.k.count;
         ++step, k += 1) {
#pragma GCC unroll 4
      for (Size v = 0; v < Vectors; ++v) {
        const Vector<S> term = draft(step, v);
        if constexpr (WithIndices) winners[v] = beats(term, best[v]) ? k : winners[v];
        best[v] = Terms::fold(term, best[v]);
      }
    }
    const OutputRun<T> run = work.outputs.run(inner, outer);
#pragma GCC unroll 4
    for (Size v = 0; v < Vectors; ++v) {
      if (work.finishes) {
        // Writing a float rounds it anyway.
        run.write_values(at(v), WithIndices || kIsFloat<T> ? best[v] : Terms::settle(best[v]));
        if constexpr (WithIndices) run.write_indices(at(v), best[v], resize<int>(winners[v]));
      } else {
        store(work.results.scores + start + at(v), best[v]);
        if constexpr (WithIndices) {
          store(work.results.winners + start + at(v), resize<int>(winners[v]));
        }
      }
    }
  }
};

// A Fold takes kOutputs lanes of a run through the slab. At a ragged end these reach back over
// lanes that are done, which only an idempotent fold may ignore.
template <class Fold>
TT_OUTLINE void fold_runs(const typename Fold::Work& shared_work) {
  constexpr Size kStep = Fold::kOutputs;
  const auto work = shared_work;
  const Size last = greater<Size>(work.shape.lanes.count - kStep, 0);
  Lookahead lookahead = work.lookahead;
  lookahead.spread_over(work.shape.runs() * ceil_div(last + kStep, kStep));
  for (Size outer = 0; outer < work.shape.outer.count; ++outer) {
    for (Size inner = 0; inner < work.shape.inner.count; ++inner) {
      for (Size done = 0; done < work.shape.lanes.count; done += kStep) {
        lookahead.step();
        Fold::fold(work, inner, outer, lesser(done, last), done);
      }
    }
  }
}

}  // namespace
}  // namespace tropical::cpu
