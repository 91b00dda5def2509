// The kernel for short lines: batches of tiny matrices, one huge side, and a vector times a matrix.
//
// Each lane owns an output and walks through its k, so nothing is reduced across lanes and none is
// wasted on a narrow side. Lanes run along the batches, the rows or the columns.
#pragma once

#include "matmul/cpu/states.h"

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

// One slab of a block's terms.
template <class T>
struct RunWork {
  Source<T> x;
  Source<T> y;  // Runs like those of `x`, or one entry for all lanes.
  Patch shape;
  Range k;
  Size terms;     // Of all slabs.
  bool resumes;   // Whether the states hold earlier terms or an addend.
  bool finishes;  // In the last slab an idempotent reducer writes straight to the outputs.
  bool minimizes;
  States<Widened<T>> states;
  Outputs<T> outputs;
  Prefetcher prefetcher;
};

// Adds the slab's terms to some vectors of a run, from `lane` on. Several at a time hide the
// latency of an addition, and share the work on `y`. At a ragged end they overlap the lanes before
// `done`, which already have these terms. Only an idempotent reducer may add them again.
template <class Lanes, bool SharedY, Size Vectors, class T>
TT_INLINE void fold_vectors(const RunWork<T>& work, Size inner, Size outer, Size lane, Size done) {
  using S = Widened<T>;
  const Entries<T> entries(Lanes::kIdempotent && work.minimizes);
  Lanes lanes{};
  lanes.scoring.minimizes = work.minimizes;
  const Settling<Lanes> settling(work.terms);
  const Size start = (outer * work.shape.inner.count + inner) * work.states.pitch;
  const auto at = [=](Size v) TT_INLINE_LAMBDA { return lane + v * kLanes<S>; };
  const auto x = [&](Size step, Size v) TT_INLINE_LAMBDA {
    return entries.read(work.x.at(inner, outer, step) + at(v));
  };
  const auto y = [&](Size step, Size v) TT_INLINE_LAMBDA {
    const T* const run = work.y.at(inner, outer, step);
    return SharedY ? entries.read_one(run) : entries.read(run + at(v));
  };

  const Size slab_bytes = work.k.count * work.x.k_stride * Size{sizeof(T)};

  typename Lanes::State states[Vectors];
#pragma GCC unroll 4
  for (Size v = 0; v < Vectors; ++v) {
    states[v] = work.resumes ? work.states.template get<Lanes>(start + at(v))
                             : state_of_term(lanes, x(0, v), y(0, v));
  }
  Size step = work.resumes ? 0 : 1;
  for (Mask<S> k = broadcast(static_cast<Signed<sizeof(S)>>(work.k.first + step));
       step < work.k.count; ++step, k += 1) {
#pragma GCC unroll 4
    for (Size v = 0; v < Vectors; ++v) {
      // A log-sum's terms take so long that the processor does not read ahead by itself.
      if (kHasLargeState<Lanes>)
        __builtin_prefetch(ahead_of(work.x.at(inner, outer, step) + at(v), slab_bytes));
      lanes.add(states[v], x(step, v), y(step, v), k);
      if (settling.follows(work.k.first + step)) settle(lanes, states[v]);
    }
  }

#pragma GCC unroll 4
  for (Size v = 0; v < Vectors; ++v) {
    if constexpr (!Lanes::kIdempotent) {
      if (at(v) < done) {
        const auto stored = work.states.template get<Lanes>(start + at(v));
        states[v] = select_states<S>(lanes_before<S>(done - at(v)), stored, states[v]);
      }
    } else if (work.finishes) {
      if constexpr (kHasIndex<Lanes>) {
        work.outputs.write_values(at(v), inner, outer, states[v].score);
        work.outputs.write_indices(at(v), inner, outer, states[v].score, resize<int>(states[v].k));
      } else {  // Writing a float rounds it anyway.
        using Terms = typename decltype(lanes.scoring)::Terms;
        work.outputs.write_values(at(v), inner, outer,
                                  kIsFloat<T> ? states[v] : Terms::rounded(states[v]));
      }
      continue;
    }
    work.states.template set<Lanes>(start + at(v), states[v]);
  }
}

template <class Lanes, bool SharedY, Size Vectors, class T = typename Lanes::Entry>
TT_OUTLINE void fold_runs(const RunWork<T>& shared_work) {
  constexpr Size kStep = Vectors * kLanes<Widened<T>>;
  const auto work = shared_work;
  const Size last = max<Size>(work.shape.lanes.count - kStep, 0);
  Prefetcher prefetcher = work.prefetcher;
  prefetcher.spread_over(work.shape.runs() * ceil_div(last + kStep, kStep));
  for (Size outer = 0; outer < work.shape.outer.count; ++outer) {
    for (Size inner = 0; inner < work.shape.inner.count; ++inner) {
      for (Size done = 0; done < work.shape.lanes.count; done += kStep) {
        prefetcher.step();
        fold_vectors<Lanes, SharedY, Vectors>(work, inner, outer, min(done, last), done);
      }
    }
  }
}

// One operand's part in a block, read in place or staged in a buffer a slab at a time.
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

  TT_INLINE void prefetch_next_block(Size k, Prefetcher& prefetcher) const {
    if (staged_) prefetcher.add(corner_, to_next_block_, sizeof(T), entries(k));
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

// Takes the reducer as function pointers, so that it is compiled once for each dtype. `write` is
// null if `fold` writes the outputs.
template <class T>
TT_OUTLINE void fold_block(const Job& job, void (*start)(const Job&),
                           void (*fold)(const RunWork<T>&), void (*write)(const Job&)) {
  const Product& product = job.product;
  RunWork<T> work{.shape = job.outputs(),
                  .terms = product.k,
                  .resumes = product.addend.data != nullptr,
                  .minimizes = job.minimizes,
                  .states = States<Widened<T>>(job),
                  .outputs = Outputs<T>(job),
                  .prefetcher = Prefetcher(job.buffers)};
  if (work.resumes) start(job);

  const bool along_columns = job.lanes == Axis::kColumns;
  const Factor<T> x(job, along_columns ? Axis::kColumns : Axis::kRows,
                    job.buffers.batch_offsets[0]);
  const Factor<T> y(job, along_columns ? Axis::kRows : Axis::kColumns,
                    job.buffers.batch_offsets[1]);
  // In place, each k is a stream of its own, and the processor only prefetches so many.
  constexpr Size kStreams = 8;
  const Size per_k = work.states.pitch * max(x.staged_runs(), y.staged_runs());
  const Size depth =
      per_k > 0 ? kPatchEntries / per_k : max(kStreams, kPatchEntries / 2 / work.states.pitch);

  constexpr Size kEntriesInCache = 1 << 19;
  if (product.k <= depth &&
      product.outputs() + product.batches * (product.a.lines + product.b.lines) * product.k >
          kEntriesInCache) {
    x.prefetch_next_block(product.k, work.prefetcher);
    y.prefetch_next_block(product.k, work.prefetcher);
    if (work.shape.lanes.stride != 1 && product.values != nullptr) {
      job.prefetch_outputs(work.prefetcher);
    }
  }
  for (Size first_k = 0; first_k < product.k; first_k += depth) {
    work.k = {first_k, min(depth, product.k - first_k)};
    work.finishes = first_k + depth >= product.k;
    work.x = x.slab(work.k, job.buffers.staged[0]);
    work.y = y.slab(work.k, job.buffers.staged[1]);
    fold(work);
    work.resumes = true;
  }
  write == nullptr ? work.outputs.flush(job) : write(job);
}

template <class Lanes, class T = typename Lanes::Entry>
auto choose_fold(const Job& job) {
  if constexpr (!Lanes::kIdempotent) {
    return job.lanes == Axis::kBatches ? &fold_runs<Lanes, false, 1> : &fold_runs<Lanes, true, 1>;
  } else {
    constexpr Size kWidth = kLanes<Widened<T>>;
    const Size count = job.outputs().lanes.count;
    // Only the cheapest terms gain enough from the widest steps to repay compiling them.
    constexpr Size kGain = kIsFloat<T> && !kIsHalf<T> ? 2 : 1;
    if (job.lanes == Axis::kBatches) {
      return count < kGain * kWidth ? &fold_runs<Lanes, false, 1> : &fold_runs<Lanes, false, kGain>;
    }
    if (count < 2 * kWidth) return &fold_runs<Lanes, true, 1>;
    // Wide steps would overlap too much in a short, ragged run.
    const bool wide =
        count >= 4 * kWidth && 8 * round_up(count, 4 * kWidth) <= 9 * round_up(count, 2 * kWidth);
    return wide ? &fold_runs<Lanes, true, 2 * kGain> : &fold_runs<Lanes, true, 2>;
  }
}

template <template <class> class Reducer, class Operation, class T>
void multiply_along_outputs(const Job& job) {
  using R = Reducers<Reducer, Operation, T>;
  fold_block<T>(job, start_states<typename R::Stored>, choose_fold<typename R::Lanes>(job),
                R::One::kIdempotent ? nullptr : write_states<typename R::Stored>);
}

}  // namespace
}  // namespace tropical::cpu
