// Sums weights over the entries of some rows, a term at a time.
#pragma once

#include "sparse/terms.h"

namespace tropical::cpu {

template <class Reduction, bool Transposed>
void sum_over_rows(const structured::WeightArrays& weights, const sparse::Layout& layout,
                   Size batch, structured::Interval rows) {
  const Reduction reduction(weights);
  for (Size row = rows.begin; row < rows.end; ++row) {
    const structured::Interval entries = layout.pattern.entries_of(batch, row);
    const bool has_terms = layout.pattern.is_sound(row, entries) && entries.count() > 0;
    for (Size lane = 0; lane < layout.width; ++lane) {
      sparse::RowStates<Reduction, Transposed, 1> output{reduction, layout, batch, row, lane, 1};
      output.clear();
      if (has_terms) output.template add<1>(sparse::Ends::of_all(entries));
      reduction.store(output.place(0), output.states[0], has_terms);
    }
  }
}

}  // namespace tropical::cpu
