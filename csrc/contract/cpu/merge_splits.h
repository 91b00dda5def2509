// Merges the partial states of split terms. contract/reduction.h's SplitReduction shows a Split.
#pragma once

#include "core/scalar.h"

namespace tropical::cpu {

constexpr Size kOutputsMergedAtOnce = 32;

// Pairwise, so that the rounding error of a sum grows only with the logarithm of the splits.
template <class Split>
// NOLINTNEXTLINE(misc-no-recursion)
void merge_pairwise(const Split& split, Size first_split, Size splits, Size first_output,
                    Size count, typename Split::State* states) {
  if (splits == 1) {
    for (Size i = 0; i < count; ++i) states[i] = split.partial(first_split, first_output + i);
    return;
  }
  typename Split::State later[kOutputsMergedAtOnce];
  merge_pairwise(split, first_split, splits / 2, first_output, count, states);
  merge_pairwise(split, first_split + splits / 2, splits - splits / 2, first_output, count, later);
  const auto reducer = split.reducer();
  for (Size i = 0; i < count; ++i) reducer.merge(states[i], later[i]);
}

template <class Split>
void merge_splits(const Split& split) {
  for (Size first = 0; first < split.outputs(); first += kOutputsMergedAtOnce) {
    const Size count = min(kOutputsMergedAtOnce, split.outputs() - first);
    typename Split::State states[kOutputsMergedAtOnce];
    merge_pairwise(split, 0, split.splits, first, count, states);
    for (Size i = 0; i < count; ++i) {
      if (split.wants(first + i)) split.store(first + i, states[i]);
    }
  }
}

}  // namespace tropical::cpu
