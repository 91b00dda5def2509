// Dynamic time warping as plain data, and the order in which both devices take its cells.
//
// A strip is 32 rows, each in a lane of its own. The wavefront moves along it by antidiagonals: on
// diagonal d, lane l is at column d - l. A tile is 32 diagonals of a strip.
#pragma once

#include "core/dtype.h"

namespace tropical::dtw {

constexpr int kStripRows = 32;
constexpr int kTileDiagonals = 32;

// Floats of shape (batch, rows, columns). Their dtype is a run-time value, to spare instantiations.
struct Array {
  void* data;
  Dtype dtype;
  Size batch_stride;
  Size row_stride;
  Size column_stride;

  TT_INLINE Size offset(Size pair, Size row, Size column) const {
    return pair * batch_stride + row * row_stride + column * column_stride;
  }

  // Calls body(typed pointer to the entries).
  template <class Body>
  TT_INLINE auto visit(const Body& body) const {
    if (dtype == Dtype::kFloat32) return body(static_cast<float*>(data));
    if (dtype == Dtype::kFloat64) return body(static_cast<double*>(data));
    if (dtype == Dtype::kFloat16) return body(static_cast<Float16*>(data));
    return body(static_cast<BFloat16*>(data));
  }

  TT_INLINE double read(Size at) const {
    return visit([=](auto* entries) -> double { return widen(entries[at]); });
  }

  TT_INLINE void write(Size at, double value) const {
    visit([=]<class T>(T* entries) { entries[at] = narrow<T>(static_cast<Widened<T>>(value)); });
  }
};

// The cells that count in one pair of series. It has no rows if a length is out of range.
struct Region {
  Size rows;
  Size columns;
  Size least_offset;  // Of a cell's column from its row.
  Size most_offset;

  TT_INLINE Size first(Size row) const { return max<Size>(row + least_offset, 0); }
  TT_INLINE Size last(Size row) const { return min(row + most_offset, columns - 1); }
  TT_INLINE bool holds(Size row, Size column) const {
    return row >= 0 && row < rows && column >= first(row) && column <= last(row);
  }
};

// V[a, b] is the probability that a path which ends at cell a visits cell b.
enum class Task : unsigned char {
  kDistances,         // From the costs. It also writes the steps, unless they are null.
  kGradient,          // The last cell's row of V, times one factor for each pair.
  kVisits,            // V times the input.
  kVisitsTransposed,  // Its transpose times the input.
};

struct Job {
  Task task;
  Size batch;
  Size rows;
  Size columns;
  const Size* row_lengths;  // Either may be null.
  const Size* column_lengths;
  Size band;  // From 0 to the longer side.
  double temperature;
  Array input;
  Array output;  // Contiguous.
  // How each cell was reached, in the order of slot(): a Step at temperature 0, and else Weights.
  // Those of cells outside a region are neither written nor read.
  void* steps;
  bool is_double;  // Whether the costs are, and so the Weights.

  TT_INLINE Size strips() const { return ceil_div(rows, kStripRows); }

  // Whether the output has cells that no wavefront or path writes.
  TT_INLINE bool starts_from_zeros() const {
    return task != Task::kDistances && (temperature == 0 || row_lengths != nullptr ||
                                        column_lengths != nullptr || band < min(rows, columns));
  }

  // Unequal lengths widen the band by their difference, so that it holds both corners.
  TT_INLINE Region region(Size pair) const {
    const Size down = row_lengths == nullptr ? rows : row_lengths[pair];
    const Size across = column_lengths == nullptr ? columns : column_lengths[pair];
    if (down < 1 || down > rows || across < 1 || across > columns) return {};
    return {down, across, min<Size>(across - down, 0) - band, max<Size>(across - down, 0) + band};
  }

  // A strip's steps lie diagonal by diagonal, so that its lanes touch adjacent memory. Diagonals
  // past the last column wrap around into the corner that the first ones leave free.
  TT_INLINE Size first_slot(Size pair, Size top) const { return (pair * rows + top) * columns; }
  TT_INLINE int pitch(Size top) const {
    return static_cast<int>(min<Size>(rows - top, kStripRows));
  }
  TT_INLINE Size wrapped(Size diagonal) const {
    if (diagonal < columns) return diagonal;
    return diagonal < 2 * columns ? diagonal - columns : diagonal % columns;
  }
  TT_INLINE Size slot(Size pair, Size top, int lane, Size diagonal) const {
    return first_slot(pair, top) + wrapped(diagonal) * pitch(top) + lane;
  }
};

// The positions from `begin` up to `end`, within a tile or a strip.
struct Span {
  int begin;
  int end;

  static TT_INLINE Span clipped(Size first, Size last, int size) {
    const auto begin = static_cast<int>(min<Size>(max<Size>(first, 0), size));
    return {begin, static_cast<int>(max<Size>(min<Size>(last + 1, size), begin))};
  }

  TT_INLINE bool holds(int position) const { return position >= begin && position < end; }
};

struct Strip {
  Region region;
  Size pair;
  Size top;  // Its first row.

  TT_INLINE int height() const {
    return static_cast<int>(min<Size>(region.rows - top, kStripRows));
  }
  TT_INLINE bool is_last() const { return top + kStripRows >= region.rows; }

  // It starts one early, where lane 0 meets the cell that lies diagonally before its first.
  TT_INLINE Size first_diagonal() const { return region.first(top) - 1; }
  TT_INLINE Size last_diagonal() const { return region.last(top + height() - 1) + height() - 1; }
  TT_INLINE Size tiles() const { return (last_diagonal() - first_diagonal()) / kTileDiagonals + 1; }

  // The first diagonal of a tile, and how many it has.
  TT_INLINE Size start_of(Size tile) const { return first_diagonal() + tile * kTileDiagonals; }
  TT_INLINE int diagonals_from(Size start) const {
    return static_cast<int>(min<Size>(last_diagonal() + 1 - start, kTileDiagonals));
  }

  // The diagonals of a tile on which a lane is inside the region.
  TT_INLINE Span diagonals_of(int lane, Size start) const {
    return lane < height() ? columns_of(top + lane, start - lane) : Span{};
  }

  // Those on which lane 0 has a cell of the region above it.
  TT_INLINE Span upper_edge(Size start) const {
    return top > 0 ? columns_of(top - 1, start) : Span{};
  }

  // Those on which the last lane borders on the next strip.
  TT_INLINE Span lower_edge(Size start) const {
    return is_last() ? Span{} : diagonals_of(kStripRows - 1, start);
  }

  // The lanes that are inside the region on a diagonal.
  TT_INLINE Span lanes_on(Size diagonal) const {
    const Size offset = diagonal - top;  // It falls by 2 from lane to lane.
    return Span::clipped(max(diagonal - region.columns + 1, (offset - region.most_offset + 1) >> 1),
                         min(diagonal, (offset - region.least_offset) >> 1), height());
  }

 private:
  TT_INLINE Span columns_of(Size row, Size from) const {
    return Span::clipped(region.first(row) - from, region.last(row) - from, kTileDiagonals);
  }
};

}  // namespace tropical::dtw
