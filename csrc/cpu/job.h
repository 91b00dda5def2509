// What a kernel is asked for: one block of a product's outputs.
#pragma once

#include "patch.h"

namespace tropical::cpu {
namespace {

// Unless `lanes` is the batches, the block's batches are evenly spaced in every tensor.
struct Job {
  const Product& product;
  Block block;
  Axis lanes;
  bool minimizes;
  bool zero_is_no_path;
  Buffers& buffers;

  TT_INLINE bool wants_indices() const { return product.indices.data != nullptr; }

  // The block's part of a tensor that is shaped like the output.
  TT_INLINE Patch patch(Lanes batches, Size row_stride, Size column_stride) const {
    const Extent rows{block.rows.count, row_stride};
    const Extent columns{block.columns.count, column_stride};
    const Extent outer{batches.count, batches.stride};
    if (lanes == Axis::kBatches) return {batches, columns, rows};
    if (lanes == Axis::kRows) return {{rows.count, rows.stride}, columns, outer};
    return {{columns.count, columns.stride}, rows, outer};
  }

  TT_INLINE Size first_output() const {
    return product.position(block.batches.first, block.rows.first, block.columns.first);
  }

  TT_INLINE Patch outputs() const {
    return patch({block.batches.count, product.a.lines * product.b.lines}, product.b.lines, 1);
  }
};

}  // namespace
}  // namespace tropical::cpu
