// The kernel for short lines: batches of tiny matrices, one huge side, and a vector times a matrix.
//
// Each lane owns an output and walks through its k, so nothing is reduced across lanes and none is
// wasted on a narrow side. Lanes run along the batches, the rows or the columns.
#pragma once

#include "fold_run.h"
#include "results.h"

namespace tropical::cpu {
namespace {

// One operand's part in a block.
template <class T>
struct Factor {
  const T* corner;
  Lanes lanes;
  Extent lines;
  Size k_stride;
  bool staged;
  bool has_next_block = false;  // One of the same size follows along the lanes.

  TT_INLINE Runs<const T> slab(Range k, char* buffer) const {
    const T* const start = corner + k.first * k_stride;
    if (!staged) return {start, k_stride, lines.stride};
    return stage(start, {lanes, {k.count, k_stride}, lines}, kLanes<Widened<T>>, buffer);
  }

  TT_INLINE void look_at_next_block(Size k, Lookahead& lookahead) const {
    if (has_next_block)
      lookahead.add(corner, lanes.count * lanes.stride, sizeof(T), {lanes, {k, k_stride}, lines});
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
    factor.has_next_block = lines.first + 2 * lines.count <= operand.lines;
  } else if (job.lanes == Axis::kBatches) {
    factor.lanes = batch_lanes(operand.batch, job.block.batches, table);
    factor.has_next_block =
        job.block.batches.first + 2 * job.block.batches.count <= operand.batch.sizes[0];
    // Runs that lie a power of two apart would push each other out of the cache before their reuse.
    factor.staged = (side == Axis::kRows ? job.block.columns : job.block.rows).count > 2;
  } else {
    return factor;
  }
  factor.staged |= !Patch{factor.lanes, {}}.has_runs(kLanes<Widened<T>>);
  return factor;
}

inline void look_at_outputs(const Job& job, Lookahead& lookahead) {
  const Product& product = job.product;
  lookahead.add(product.values, job.first_output(), size_of(product.dtype), job.outputs());
  if (!job.wants_indices()) return;
  lookahead.add(product.indices.data, job.first_output(), product.indices.bytes, job.outputs());
}

// The operation only enters through `fold`, so the three share this loop nest.
template <class T>
TT_OUTLINE void fold_block(const Job& job, void (*fold)(const RunWork<T>&, Lookahead&)) {
  using S = Widened<T>;
  const Product& product = job.product;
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

  constexpr Size kOutputsInCache = 1 << 18;
  Lookahead lookahead(job.buffers);
  if (product.k <= depth && product.outputs() > kOutputsInCache && count > kMaxLanes) {
    x.look_at_next_block(product.k, lookahead);
    y.look_at_next_block(product.k, lookahead);
    look_at_outputs(job, lookahead);
    lookahead.spread_over(x.lines.count * y.lines.count * ceil_div(count, kRunVectors * kLanes<S>));
  }

  for (Size first_k = 0; first_k < product.k; first_k += depth) {
    const Range k{first_k, lesser(depth, product.k - first_k)};
    const Runs<const T> xs = x.slab(k, job.buffers.staged[0]);
    const Runs<const T> ys = y.slab(k, job.buffers.staged[1]);
    RunWork<T> work{nullptr, xs.inner_stride, nullptr,         ys.inner_stride, count,
                    k,       results.scores,  results.winners, job.minimizes};
    for (Size i = 0; i < x.lines.count; ++i) {
      for (Size j = 0; j < y.lines.count; ++j) {
        work.x = xs.at(0, i);
        work.y = ys.at(0, j);
        fold(work, lookahead);
        work.scores += results.pitch;
        work.winners += results.pitch;
      }
    }
  }
  write_results<T>(job, results);
}

template <class Operation, class T>
void multiply_along_outputs(const Job& job) {
  constexpr void (*kFolds[2][2])(const RunWork<T>&, Lookahead&) = {
      {fold_run<Operation, T, false, false>, fold_run<Operation, T, false, true>},
      {fold_run<Operation, T, true, false>, fold_run<Operation, T, true, true>}};
  fold_block<T>(job, kFolds[job.wants_indices()][job.lanes != Axis::kBatches]);
}

}  // namespace
}  // namespace tropical::cpu
