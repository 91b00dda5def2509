// The terms of each entry of a sparse matrix, for the sums of weights onto its values.
#pragma once

#include "sparse/rows.h"
#include "structured/boxes.h"

namespace tropical::sparse {

// The Boxes of structured/boxes.h. An entry has a term in every lane.
struct EntryLanes {
  static constexpr const char* kName = "sparse::EntryLanes";
  static constexpr bool kIsAlongTerms = true;

  Layout layout;
  Size results;
  Place steps[structured::kBoxRank];
  Size longest[structured::kBoxRank];

  explicit TT_INLINE EntryLanes(const Layout& of)
      : layout(of),
        results(of.batches * of.pattern.entries),
        steps{of.place(0, 0, 0, 0, 1)},
        longest{of.width, 1, 1, 1} {}

  TT_INLINE structured::Box box(Size result) const {
    const auto [batch, entry] = divide(result, layout.pattern.entries);
    const Size column = layout.pattern.column(batch, entry);
    const bool is_inside = layout.pattern.has_column(column);
    return {
        layout.place(batch, layout.pattern.row_of(batch, entry), entry, is_inside ? column : 0, 0),
        {is_inside ? layout.width : 0, 1, 1, 1}};
  }
};

}  // namespace tropical::sparse
