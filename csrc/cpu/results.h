// A block's best scores so far, and how they meet the addend and reach the outputs.
#pragma once

#include "../scoring.h"
#include "outputs.h"

namespace tropical::cpu {
namespace {

// The best score of each output of Job::outputs() and its k, in runs of at least one vector.
template <class S>
struct Results {
  static constexpr bool kIdempotent = true;  // Folding a term again changes nothing.

  S* scores;
  int* winners;
  Size pitch;

  static TT_INLINE Results in_buffers(const Job& job) {
    return {reinterpret_cast<S*>(job.buffers.scores), reinterpret_cast<int*>(job.buffers.winners),
            round_up(job.outputs().lanes.count, kLanes<S>)};
  }

  // Where only the lowest terms follow, the first of them wins.
  TT_INLINE void clear(Size count, S lowest_score, bool with_winners) const {
    const Results own = *this;
    for (Size i = 0; i < count; i += kLanes<S>) store(own.scores + i, broadcast(lowest_score));
    if (!with_winners) return;
    for (Size i = 0; i < count; i += kLanes<int>) store(own.winners + i, Vector<int>{});
  }

  template <class Wide>
  TT_INLINE Vector<Wide> scores_at(Size slot) const {
    return __builtin_convertvector((load<S, kLanes<Wide>>(scores + slot)), Vector<Wide>);
  }
};

// Calls body(lane, inner, outer, slot in the results) for each vector of a patch. The last of a run
// may overlap its neighbour.
template <Size Width, class Body>
TT_INLINE void for_each_vector(const Patch patch, Size pitch, const Body& body) {
  const Size last = greater<Size>(patch.lanes.count - Width, 0);
  for (Size outer = 0; outer < patch.outer.count; ++outer) {
    for (Size inner = 0; inner < patch.inner.count; ++inner) {
      const Size start = (outer * patch.inner.count + inner) * pitch;
      for (Size lane = 0; lane < last; lane += Width) body(lane, inner, outer, start + lane);
      body(last, inner, outer, start + last);
    }
  }
}

// Calls body(position among the product's outputs, slot in the results) for each output.
template <class Body>
TT_INLINE void for_each_output(const Job& job, Size pitch, const Body& body) {
  const auto [batches, rows, columns] = job.block;
  const Slots slots = job.slots(pitch);
  for (Size batch = 0; batch < batches.count; ++batch) {
    for (Size row = 0; row < rows.count; ++row) {
      const Size line =
          job.product.position(batches.first + batch, rows.first + row, columns.first);
      for (Size column = 0; column < columns.count; ++column) {
        body(line + column, slots.of(batch, row, column));
      }
    }
  }
}

template <class T>
TT_INLINE Runs<const T> view_addend(const Job& job) {
  const Operand& addend = job.product.addend;
  const auto [batches, rows, columns] = job.block;
  const Patch patch = job.patch(batch_lanes(addend.batch, batches, job.buffers.batch_offsets[0]),
                                addend.line_stride, addend.k_stride);
  const T* const corner =
      addend.matrix<const T>(batches.first) + addend.offset(rows.first, columns.first);
  return view(corner, patch, kLanes<Widened<T>>, job.buffers.staged[0]);
}

// Comes before any value of the block is written, because they may be the same memory.
template <class T, class S>
TT_OUTLINE void join_addend(const Job& job, const Results<S> results) {
  using Wide = Widened<T>;
  constexpr Size kWidth = kLanes<Wide>;
  const Runs<const T> runs = view_addend<T>(job);
  const Entries<T> entries(job.minimizes);
  const bool indexed = job.wants_indices();

  const auto join = [=](Size lane, Size inner, Size outer, Size slot) TT_INLINE_LAMBDA {
    const Vector<Wide> own = entries.read(runs.at(inner, outer) + lane);
    const Vector<Wide> best = results.template scores_at<Wide>(slot);
    const auto keep = beats(best, own);
    store(results.scores + slot, __builtin_convertvector(keep ? best : own, Vector<S, kWidth>));
    if (!indexed) return;
    store(results.winners + slot,
          resize<int>(keep) ? load<int, kWidth>(results.winners + slot) : int{kAddendWon});
  };
  for_each_vector<kWidth>(job.outputs(), results.pitch, join);
}

// Before the first term.
template <class T, class S>
TT_INLINE void start_results(const Job& job, const Results<S> results) {
  results.clear(job.outputs().runs() * results.pitch, lowest<T>(), job.wants_indices());
  if (job.product.addend.data != nullptr) join_addend<T>(job, results);
}

template <class T, class S>
TT_OUTLINE void write_results(const Job& job, const Results<S> results) {
  using Wide = Widened<T>;
  const Outputs<T> outputs(job);
  const bool indexed = job.wants_indices();
  const auto write = [=](Size lane, Size inner, Size outer, Size slot) TT_INLINE_LAMBDA {
    const OutputRun<T> run = outputs.run(inner, outer);
    const Vector<Wide> scores = results.template scores_at<Wide>(slot);
    run.write_values(lane, scores);
    if (indexed) run.write_indices(lane, scores, load<int, kLanes<Wide>>(results.winners + slot));
  };
  for_each_vector<kLanes<Wide>>(job.outputs(), results.pitch, write);
  outputs.flush(job);
}

}  // namespace
}  // namespace tropical::cpu
