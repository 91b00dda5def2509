// The tiles that the pruned kernel leaves to the dense one. Only the card knows which they are, so
// the dense kernel is always launched, and its blocks return where they have nothing to do.
#pragma once

#include "../problem.h"

namespace tropical::cuda {

struct Leftovers {
  static constexpr int kNone = 0;
  static constexpr int kSome = 1;
  static constexpr int kAll = 2;

  int* share;  // Null where nothing is pruned.
  unsigned char* marks;
  int side;
  Size down;
  Size across;

  TT_INLINE bool has_tile(Size batch, Size row_of_tiles, Size column_of_tiles) const {
    return share == nullptr ||
           ((*share == kAll) | (mark(batch, row_of_tiles, column_of_tiles) != 0));
  }
  TT_INLINE bool has_output(const Product& product, Size position) const {
    if (share == nullptr) return true;
    const Size row = position / product.b.lines;
    return has_tile(row / product.a.lines, row % product.a.lines / side,
                    position % product.b.lines / side);
  }
  TT_INLINE void add_output(Size batch, Size row, Size column) const {
    mark(batch, row / side, column / side) = 1;
    *share = kSome;
  }

 private:
  // The last tile of a side may have a rim.
  TT_INLINE unsigned char& mark(Size batch, Size row_of_tiles, Size column_of_tiles) const {
    return marks[(batch * down + lesser(row_of_tiles, down - 1)) * across +
                 lesser(column_of_tiles, across - 1)];
  }
};

}  // namespace tropical::cuda
