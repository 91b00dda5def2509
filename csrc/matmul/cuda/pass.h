// One launch's share of a product: a range of k, which the grid's y dimension may split further.
#pragma once

#include "matmul/product.h"

namespace tropical::cuda {

// The tiles that the pruned kernel leaves to the dense one. Only the GPU knows which they are, so
// the dense kernel is always launched, and its blocks return where they have nothing to do.
struct Leftovers {
  static constexpr int kNone = 0;
  static constexpr int kSome = 1;
  static constexpr int kAll = 2;

  int* share;            // One of the three above. Null where nothing is pruned.
  unsigned char* marks;  // For each dense tile, whether it is left over.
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
  // The last tile of a side may have a fringe.
  TT_INLINE unsigned char& mark(Size batch, Size row_of_tiles, Size column_of_tiles) const {
    return marks[(batch * down + min(row_of_tiles, down - 1)) * across +
                 min(column_of_tiles, across - 1)];
  }
};

struct Pass {
  // Its K fits an int. A split pass writes the results of each split as matmul/split.h says.
  Product product;
  // Where the range starts. After the first pass, the addend is the result so far.
  Size first_k;
  int split_k;
  bool minimizes;
  Leftovers leftovers;

  TT_INLINE Size splits() const { return ceil_div(product.k, split_k); }

#ifdef __CUDACC__
  __device__ int split_start() const { return blockIdx.y * split_k; }
  __device__ int split_length() const {
    return min(split_k, static_cast<int>(product.k) - split_start());
  }
#endif
};

// For merge_splits, which must leave the outputs of the pruned kernel alone.
template <class Split>
struct SplitPass : Split {
  Leftovers leftovers;

  TT_INLINE bool wants(Size output) const { return leftovers.has_output(this->whole, output); }
};

}  // namespace tropical::cuda
