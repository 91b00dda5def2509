// The kernel for short lines: batches of tiny matrices, one huge side, and a vector times a matrix.
//
// Each lane owns an output and walks through its k, so nothing is reduced across lanes and none is
// wasted on a narrow side. Lanes run along the batches, the rows or the columns.
#pragma once

#include "results.h"
#include "terms.h"

namespace tropical::cpu {
namespace {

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
TT_OUTLINE void fold_run(const RunWork<T>& shared_work) {
  using S = Widened<T>;
  using Terms = CarefulTerms<Operation, T>;
  constexpr Size kWidth = kLanes<S>;
  constexpr Size kVectors = 2;  // Hides the latency of the maximum.
  const RunWork<T> work = shared_work;
  const Entries<T> entries(work.minimizes);
  const Terms terms{S(work.minimizes)};
  const auto first_k = broadcast(static_cast<Signed<sizeof(S)>>(work.k.first));
  const Size last = work.count - kWidth;

  for (Size lane = 0; lane < work.count; lane += kVectors * kWidth) {
    // Vectors overlap at a ragged end. Folding the same terms again changes nothing.
    const Size starts[kVectors] = {lesser(lane, last), lesser(lane + kWidth, last)};
    Vector<S> best[kVectors];
    Mask<S> winners[kVectors];
#pragma GCC unroll 2
    for (Size v = 0; v < kVectors; ++v) {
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
      for (Size v = 0; v < kVectors; ++v) {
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
    for (Size v = 0; v < kVectors; ++v) {
      store(work.scores + starts[v], WithIndices ? best[v] : Terms::settle(best[v]));
      if constexpr (WithIndices) store(work.winners + starts[v], resize<int>(winners[v]));
    }
  }
}

// One operand's part in a block.
template <class T>
struct Factor {
  const T* corner;
  Lanes lanes;
  Extent lines;
  Size k_stride;
  bool staged;

  TT_INLINE Runs<const T> slab(Range k, char* buffer) const {
    const T* const start = corner + k.first * k_stride;
    if (!staged) return {start, k_stride, lines.stride};
    return stage(start, {lanes, {k.count, k_stride}, lines}, kLanes<Widened<T>>, buffer);
  }
};

template <class T>
TT_INLINE Factor<T> factor_of(const Job& job, Axis side, Size* table) {
  const Operand& operand = side == Axis::kRows ? job.product.a : job.product.b;
  const Range lines = side == Axis::kRows ? job.block.rows : job.block.columns;
  Factor<T> factor{
      operand.matrix<const T>(job.block.batches.first) + operand.offset(lines.first, 0),
      {},
      {lines.count, operand.line_stride},
      operand.k_stride,
      false};
  if (job.lanes == side) {
    factor.lanes = {lines.count, operand.line_stride};
    factor.lines = {1, 0};
  } else if (job.lanes == Axis::kBatches) {
    factor.lanes = batch_lanes(operand.batch, job.block.batches, table);
    // Runs that lie a power of two apart would push each other out of the cache before their reuse.
    factor.staged = (side == Axis::kRows ? job.block.columns : job.block.rows).count > 2;
  } else {
    return factor;
  }
  factor.staged |= !Patch{factor.lanes, {}}.has_runs(kLanes<Widened<T>>);
  return factor;
}

// The operation only enters through `fold`, so the three share this loop nest.
template <class T>
TT_OUTLINE void fold_block(const Job& job, void (*fold)(const RunWork<T>&)) {
  using S = Widened<T>;
  const bool along_columns = job.lanes == Axis::kColumns;
  const auto x =
      factor_of<T>(job, along_columns ? Axis::kColumns : Axis::kRows, job.buffers.batch_offsets[0]);
  const auto y =
      factor_of<T>(job, along_columns ? Axis::kRows : Axis::kColumns, job.buffers.batch_offsets[1]);
  const Size count = greater(x.lanes.count, kLanes<S>);
  const Results<S> results{reinterpret_cast<S*>(job.buffers.scores),
                           reinterpret_cast<int*>(job.buffers.winners), round_up(count, kLanes<S>)};

  // In place, each k is a stream of its own, and the processor only prefetches so many.
  constexpr Size kStreams = 8;
  const Size staged_lines = greater(x.staged ? x.lines.count : 0, y.staged ? y.lines.count : 0);
  const Size depth = staged_lines > 0 ? kPatchEntries / (count * staged_lines)
                                      : greater(kStreams, kPatchEntries / 2 / count);

  for (Size first_k = 0; first_k < job.product.k; first_k += depth) {
    const Range k{first_k, lesser(depth, job.product.k - first_k)};
    const Runs<const T> xs = x.slab(k, job.buffers.staged[0]);
    const Runs<const T> ys = y.slab(k, job.buffers.staged[1]);
    RunWork<T> work{nullptr, xs.inner_stride, nullptr,         ys.inner_stride, count,
                    k,       results.scores,  results.winners, job.minimizes};
    for (Size i = 0; i < x.lines.count; ++i) {
      for (Size j = 0; j < y.lines.count; ++j) {
        work.x = xs.at(0, i);
        work.y = ys.at(0, j);
        fold(work);
        work.scores += results.pitch;
        work.winners += results.pitch;
      }
    }
  }
  write_results<T>(job, results);
}

template <class Operation, class T>
void multiply_along_outputs(const Job& job) {
  constexpr void (*kFolds[2][2])(const RunWork<T>&) = {
      {fold_run<Operation, T, false, false>, fold_run<Operation, T, false, true>},
      {fold_run<Operation, T, true, false>, fold_run<Operation, T, true, true>}};
  fold_block<T>(job, kFolds[job.wants_indices()][job.lanes != Axis::kBatches]);
}

}  // namespace
}  // namespace tropical::cpu
