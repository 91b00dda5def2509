// Sums weights over the entries of some rows, a term at a time. Their offsets must be sound.
#pragma once

#include "sparse/rows.h"

namespace tropical::cpu {

template <class Reduction, bool Transposed>
void sum_over_rows(const structured::WeightArrays& weights, const sparse::Layout& layout,
                   Size batch, structured::Interval rows) {
  const Reduction reduction(weights);
  for (Size row = rows.begin; row < rows.end; ++row) {
    const structured::Interval entries = layout.pattern.entries_of(batch, row);
    for (Size lane = 0; lane < layout.width; ++lane) {
      const structured::Place result = layout.place<Transposed>(batch, row, 0, 0, lane);
      const auto own = reduction.own(result);
      auto sum = reduction.reducer.empty();
      for (Size entry = entries.begin; entry < entries.end; ++entry) {
        const Size column = layout.pattern.column(batch, entry);
        if (!layout.pattern.has_column(column)) continue;
        const structured::Place at = layout.place<Transposed>(batch, row, entry, column, lane);
        reduction.add(sum, own, reduction.left(at), reduction.right(at));
        settle(reduction.reducer, sum);
      }
      reduction.store(result, sum, 0);
    }
  }
}

}  // namespace tropical::cpu
