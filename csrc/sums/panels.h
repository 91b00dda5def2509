// A real product of two batches of matrices, each with a row for every term.
#pragma once

#include "../scalar.h"

namespace tropical::sums {

// Rows of the panels and of the products are padded to a multiple of this.
constexpr int kPanelUnit = 4;

struct PanelShape {
  Size batches;
  Size rows;
  Size columns;
  Size terms;
  Size split_terms;  // Each split of this many has products of its own.

  TT_INLINE Size row_pitch() const { return round_up(rows, kPanelUnit); }
  TT_INLINE Size column_pitch() const { return round_up(columns, kPanelUnit); }
  TT_INLINE Size splits() const { return ceil_div(terms, split_terms); }
  TT_INLINE Size left_entries() const { return batches * terms * row_pitch(); }
  TT_INLINE Size right_entries() const { return batches * terms * column_pitch(); }
  TT_INLINE Size split_entries() const { return batches * rows * column_pitch(); }
};

template <class Real>
struct Panels {
  PanelShape shape;
  Real* left;      // batches x terms x row_pitch
  Real* right;     // batches x terms x column_pitch
  Real* products;  // splits x batches x rows x column_pitch
};

}  // namespace tropical::sums
