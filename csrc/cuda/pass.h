// One launch's share of a product: a range of k, which the grid's y dimension may split further.
#pragma once

#include "../problem.h"
#include "leftovers.h"

namespace tropical::cuda {

struct Pass {
  // Its K fits an int. A split pass writes one whole array of values and indices for each split.
  Product product;
  // Where the range starts. After the first pass, the addend is the result so far.
  Size first_k;
  int split_k;
  bool minimizes;
  void* normalizers;  // Of the log product, laid out like the values. May be null.
  Leftovers leftovers;
  bool stays_wide;  // Whether the values are a user's partial sums, which are not rounded.

  TT_INLINE Size splits() const { return ceil_div(product.k, split_k); }

#ifdef __CUDACC__
  __device__ int split_start() const { return blockIdx.y * split_k; }
  __device__ int split_length() const {
    return min(split_k, static_cast<int>(product.k) - split_start());
  }
#endif
};

}  // namespace tropical::cuda
