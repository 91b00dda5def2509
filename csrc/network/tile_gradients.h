// The backward pass in log of a step that fused_steps.h takes alone, as plain data.
//
// The weights are factored as in the forward pass, so a term takes no exponential. The large
// input's gradient is complete within a column. The small one's is summed in splits, which are then
// added in order. Those take less scratch memory than the normalizers of any other backward step.
#pragma once

#include "network/fused_steps.h"

namespace tropical::network {

struct TileGradients {
  // A unit is one point of `others`, and as many columns as a kernel takes together. The sums of a
  // thread stay short enough for float32.
  static constexpr int kMostUnitsOfThread = 64;

  Dtype dtype;
  const void* large;
  const void* small;  // Of shape (kept, new_rows, terms).
  const void* given;  // The result's gradient.
  void* of_large;     // These two have the layouts of the inputs.
  void* of_small;
  int terms;
  int new_rows;
  int column_count;                          // The columns are contiguous in the large input.
  Size term_stride;                          // There too.
  Size offset_of_new[FusedSteps::kMostNew];  // These two in the result.
  IndexSpace<1, FusedSteps::kMostColumnLabels, int> columns;
  IndexSpace<2, FusedSteps::kMostKeptLabels> kept;  // These two in the large input and the result.
  IndexSpace<2> others;

  TT_INLINE int block_entries() const { return new_rows * terms; }
};

}  // namespace tropical::network
