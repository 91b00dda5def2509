// The best scores so far in the packed and pruned kernels, and how they meet the addend and reach
// the outputs.
#pragma once

#include "matmul/cpu/block_job.h"

namespace tropical::cpu {
namespace {

// The best score of each output of Job::outputs() and its k, in runs of at least one vector.
template <class S>
struct Results {
  S* scores;
  int* winners;  // Null unless indices are wanted.
  Size pitch;

  // If no term beats the lowest score, term 0 wins.
  TT_INLINE void clear(Size count, S lowest_score) const {
    const Results own = *this;
    for (Size i = 0; i < count; i += kLanes<S>) store(own.scores + i, broadcast(lowest_score));
    if (own.winners == nullptr) return;
    for (Size i = 0; i < count; i += kLanes<int>) store(own.winners + i, Vector<int>{});
  }

  template <class Wide>
  TT_INLINE Vector<Wide> scores_at(Size slot) const {
    return __builtin_convertvector((load<S, kLanes<Wide>>(scores + slot)), Vector<Wide>);
  }
};

// Comes before any value of the block is written, because they may be the same memory.
template <class T, class Operation = Min, class S>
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
    Vector<Wide> joined = keep ? best : own;  // NOLINT(misc-const-correctness)
    if constexpr (kSums<Operation>) {  // The last vector overlaps lanes that have their addend.
      joined = lanes_before<Wide>(round_up(lane, kWidth) - lane) ? best : Operation::add(best, own);
    }
    store(results.scores + slot, __builtin_convertvector(joined, Vector<S, kWidth>));
    if (!indexed) return;
    store(results.winners + slot,
          resize<int>(keep) ? load<int, kWidth>(results.winners + slot) : int{kAddendWon});
  };
  for_each_vector<kWidth>(job.outputs(), results.pitch, join);
}

template <class T, class S>
TT_OUTLINE void write_results(const Job& job, const Results<S> results) {
  using Wide = Widened<T>;
  const Outputs<T> outputs(job);
  const bool indexed = job.wants_indices();
  const auto write = [=](Size lane, Size inner, Size outer, Size slot) TT_INLINE_LAMBDA {
    const Vector<Wide> scores = results.template scores_at<Wide>(slot);
    outputs.write_values(lane, inner, outer, scores);
    if (!indexed) return;
    outputs.write_indices(lane, inner, outer, scores,
                          load<int, kLanes<Wide>>(results.winners + slot));
  };
  for_each_vector<kLanes<Wide>>(job.outputs(), results.pitch, write);
  outputs.flush(job);
}

}  // namespace
}  // namespace tropical::cpu
