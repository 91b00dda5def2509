// A sparse matrix in compressed rows, times a dense one, as plain data. `a` holds the sparse values
// and `b` the dense entries, whichever comes first in the product. An output's index is the number
// of its winning entry. Of equal terms that of the lowest column wins, and then the first entry.
#pragma once

#include "reducers/best_with_index.h"
#include "structured/arrays.h"

namespace tropical::sparse {

using structured::Interval;
using structured::Place;

// So that entries fit the indices of BestWithIndex, with room above them. Rows and columns have the
// same limit.
constexpr Size kMostEntries = 2'000'000'000;

// The offsets and columns come from the caller, and may hold anything.
struct Pattern {
  Size rows;
  Size columns;
  Size entries;
  Indices row_offsets;
  Indices column_numbers;
  Size row_offsets_stride;  // From one batch to the next, like the next.
  Size column_numbers_stride;

  TT_INLINE Size offset(Size batch, Size row) const {
    return structured::number_at(row_offsets, batch * row_offsets_stride + row);
  }

  TT_INLINE Size column(Size batch, Size entry) const {
    return structured::number_at(column_numbers, batch * column_numbers_stride + entry);
  }
  TT_INLINE bool has_column(Size column) const { return 0 <= column && column < columns; }

  // Not to be followed unless is_sound().
  TT_INLINE Interval entries_of(Size batch, Size row) const {
    return {offset(batch, row), offset(batch, row + 1)};
  }
  TT_INLINE bool is_sound(Size row, Interval of_row) const {
    const auto [begin, end] = of_row;
    return (row == 0 ? begin == 0 : begin >= 0) && begin <= end &&
           (row == rows - 1 ? end == entries : end <= entries);
  }

  // Some row, even if the offsets are unsound. More Ways take fewer steps, each with more loads.
  template <int Ways = 2>
  TT_INLINE int row_of(Size batch, Size entry) const {
    return row_offsets.visit([&](const auto* offsets) {
      offsets += batch * row_offsets_stride;
      unsigned low = 0;
      for (auto count = static_cast<unsigned>(rows); count > 1;) {
        const unsigned step = (count + Ways - 1) / Ways;
        unsigned passed = 0;
        TT_UNROLL
        for (unsigned way = 1; way < Ways; ++way) {
          if ((offsets[low + min(way * step, count - 1)] <= entry) & (way * step < count))
            passed = way * step;
        }
        low += passed;
        count = min(step, count - passed);
      }
      return static_cast<int>(low);
    });
  }
};

// The values, the dense rows and the outputs are each contiguous. Kernels only get a product that
// has outputs.
struct Layout {
  Pattern pattern;
  Size batches;
  Size width;          // Of a dense row, and of a row of outputs.
  Size outputs_down;   // The sparse matrix's rows, also where the pattern is its transpose's.
  Size values_stride;  // From one batch to the next.
  Size dense_stride;
  Size dense_pitch;
  Size addend_strides[3];  // Of batches, rows and lanes.

  // With Transposed, the pattern's rows are those of the dense operand, which is then `a`.
  template <bool Transposed = false>
  TT_INLINE Place place(Size batch, Size row, Size entry, Size column, Size lane) const {
    const Size output_row = Transposed ? column : row;
    const Size value = batch * values_stride + entry;
    const Size dense = batch * dense_stride + (Transposed ? row : column) * dense_pitch + lane;
    return structured::place_of(
        Transposed ? dense : value, Transposed ? value : dense,
        (batch * outputs_down + output_row) * width + lane,
        batch * addend_strides[0] + output_row * addend_strides[1] + lane * addend_strides[2],
        entry);
  }
};

struct Product {
  structured::ProductArrays arrays;
  Layout layout;
  Size* winning_columns;  // May be null. Gets each winner's column, or kNoWinner.
};

// For a sum onto the dense operand, the pattern and the values are those of the transpose.
struct WeightSums {
  structured::WeightArrays arrays;
  Layout layout;
  structured::Onto onto;
};

// The gradients have the layout's strides, and the amounts those of the outputs.
struct Scatter {
  structured::ScatterArrays arrays;
  Layout layout;

  template <class S>
  TT_INLINE void send(Size batch, Size row, Size lane, bool to_values, bool to_dense) const {
    const Size output = layout.place(batch, row, 0, 0, lane)[kOutput];
    const Size entry = structured::number_at(arrays.indices, output);
    if (entry < 0 || entry >= layout.pattern.entries) return;
    if (to_values) arrays.a.add(batch * layout.values_stride + entry, arrays.a.amount<S>(output));
    if (!to_dense) return;
    if (const Size column = layout.pattern.column(batch, entry);
        layout.pattern.has_column(column)) {
      arrays.b.add(layout.place(batch, row, entry, column, lane)[kB], arrays.b.amount<S>(output));
    }
  }
};

}  // namespace tropical::sparse
