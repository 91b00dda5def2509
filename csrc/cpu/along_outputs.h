// The kernel for short lines: batches of tiny matrices, one huge side, and a vector times a matrix.
//
// Each lane owns an output and walks through its k, so nothing is reduced across lanes and none is
// wasted on a narrow side. Lanes run along the batches, the rows or the columns.
#pragma once

#include "fold_runs.h"

namespace tropical::cpu {
namespace {

// One operand's part in a block.
template <class T>
class Factor {
  static constexpr Size kWidth = kLanes<Widened<T>>;

 public:
  TT_INLINE Factor(const Job& job, Axis side, Size* table) {
    const bool left = side == Axis::kRows;
    const Operand& operand = left ? job.product.a : job.product.b;
    const Range lines = left ? job.block.rows : job.block.columns;
    const Lanes batches = batch_lanes(operand.batch, job.block.batches, table);
    corner_ = operand.matrix<const T>(job.block.batches.first) + operand.offset(lines.first, 0);
    k_stride_ = operand.k_stride;
    patch_ = job.patch(batches, left ? operand.line_stride : 0, left ? 0 : operand.line_stride);
    // Runs that lie a power of two apart would push each other out of the cache before their reuse.
    const bool reused = (left ? job.block.columns : job.block.rows).count > 2;
    staged_ = job.lanes == Axis::kBatches ? reused || !patch_.has_runs(kWidth)
                                          : job.lanes == side && !patch_.has_runs(kWidth);
    varies_with_inner_ = job.lanes == Axis::kBatches && !left;
    const bool moves_along_lanes = job.lanes == Axis::kBatches || lines.count < operand.lines;
    to_next_block_ = moves_along_lanes ? patch_.lanes.count * patch_.lanes.stride
                                       : batches.count * batches.stride;
  }

  // How many runs each k takes in the buffer.
  TT_INLINE Size staged_runs() const { return staged_ ? lines().count : 0; }

  TT_INLINE Source<T> slab(Range k, char* buffer) const {
    const T* const start = corner_ + k.first * k_stride_;
    if (!staged_) return {{start, patch_.inner.stride, patch_.outer.stride}, k_stride_};
    const Runs<const T> runs = stage(start, entries(k.count), kWidth, buffer);
    return {{runs.data, varies_with_inner_ ? runs.outer_stride : 0,
             varies_with_inner_ ? 0 : runs.outer_stride},
            runs.inner_stride};
  }

  TT_INLINE void look_at_next_block(Size k, Lookahead& lookahead) const {
    if (staged_) lookahead.add(corner_, to_next_block_, sizeof(T), entries(k));
  }

 private:
  TT_INLINE Extent lines() const { return varies_with_inner_ ? patch_.inner : patch_.outer; }
  TT_INLINE Patch entries(Size k) const { return {patch_.lanes, {k, k_stride_}, lines()}; }

  const T* corner_;
  Size k_stride_;
  Patch patch_;
  Size to_next_block_;
  bool staged_;
  bool varies_with_inner_;
};

inline void look_at_outputs(const Job& job, Lookahead& lookahead) {
  const Product& product = job.product;
  if (job.outputs().lanes.stride == 1) return;
  lookahead.add(product.values, job.first_output(), size_of(product.dtype), job.outputs());
  if (!job.wants_indices()) return;
  lookahead.add(product.indices.data, job.first_output(), product.indices.bytes, job.outputs());
}

// The operation only enters through `fold`, so all share this loop.
template <class T, class Totals>
TT_OUTLINE void fold_block(const Job& job, void (*fold)(const RunWork<T, Totals>&)) {
  const Product& product = job.product;
  RunWork<T, Totals> work{.shape = job.outputs(),
                          .resumes = product.addend.data != nullptr,
                          .minimizes = job.minimizes,
                          .results = Totals::in_buffers(job),
                          .outputs = Outputs<T>(job),
                          .lookahead = Lookahead(job.buffers)};
  if (work.resumes) start_results<T>(job, work.results);

  const bool along_columns = job.lanes == Axis::kColumns;
  const Factor<T> x(job, along_columns ? Axis::kColumns : Axis::kRows,
                    job.buffers.batch_offsets[0]);
  const Factor<T> y(job, along_columns ? Axis::kRows : Axis::kColumns,
                    job.buffers.batch_offsets[1]);
  // In place, each k is a stream of its own, and the processor only prefetches so many.
  constexpr Size kStreams = 8;
  const Size per_k = work.results.pitch * greater(x.staged_runs(), y.staged_runs());
  const Size depth =
      per_k > 0 ? kPatchEntries / per_k : greater(kStreams, kPatchEntries / 2 / work.results.pitch);

  constexpr Size kEntriesInCache = 1 << 19;
  if (product.k <= depth &&
      product.outputs() + product.batches * (product.a.lines + product.b.lines) * product.k >
          kEntriesInCache) {
    x.look_at_next_block(product.k, work.lookahead);
    y.look_at_next_block(product.k, work.lookahead);
    look_at_outputs(job, work.lookahead);
  }
  for (Size first_k = 0; first_k < product.k; first_k += depth) {
    work.k = {first_k, lesser(depth, product.k - first_k)};
    work.finishes = first_k + depth >= product.k;
    work.x = x.slab(work.k, job.buffers.staged[0]);
    work.y = y.slab(work.k, job.buffers.staged[1]);
    fold(work);
    work.resumes = true;
  }
  if constexpr (Totals::kIdempotent) {
    work.outputs.flush(job);
  } else {
    write_results<T>(job, work.results);
  }
}

template <class Operation, class T, bool WithIndices>
auto choose_fold(const Job& job) {
  constexpr Size kWidth = kLanes<Widened<T>>;
  const Size count = job.outputs().lanes.count;
  // Only the cheapest terms gain enough from the widest steps to repay compiling them.
  constexpr Size kGain = kIsFloat<T> && !kIsHalf<T> ? 2 : 1;
  if (job.lanes == Axis::kBatches) {
    return count < kGain * kWidth
               ? &fold_runs<BestOfVectors<Operation, T, WithIndices, false, 1>>
               : &fold_runs<BestOfVectors<Operation, T, WithIndices, false, kGain>>;
  }
  if (count < 2 * kWidth) return &fold_runs<BestOfVectors<Operation, T, WithIndices, true, 1>>;
  // Wide steps would overlap too much in a short, ragged run.
  const bool wide =
      count >= 4 * kWidth && 8 * round_up(count, 4 * kWidth) <= 9 * round_up(count, 2 * kWidth);
  return wide ? &fold_runs<BestOfVectors<Operation, T, WithIndices, true, 2 * kGain>>
              : &fold_runs<BestOfVectors<Operation, T, WithIndices, true, 2>>;
}

template <class Operation, class T>
void multiply_along_outputs(const Job& job) {
  fold_block<T>(job, job.wants_indices() ? choose_fold<Operation, T, true>(job)
                                         : choose_fold<Operation, T, false>(job));
}

}  // namespace
}  // namespace tropical::cpu
