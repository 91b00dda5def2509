// What a kernel is asked for: one block of a product's outputs.
#pragma once

#include "patch.h"

namespace tropical::cpu {
namespace {

// Where each output of a block lies in its results.
struct Slots {
  Size batch_step;
  Size row_step;
  Size column_step;

  TT_INLINE Size of(Size batch, Size row, Size column) const {
    return batch * batch_step + row * row_step + column * column_step;
  }
};

// Unless `lanes` is the batches, the block's batches are evenly spaced in every tensor.
struct Job {
  const Product& product;
  void* normalizers;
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

  // For runs of outputs() that lie `pitch` apart.
  TT_INLINE Slots slots(Size pitch) const {
    const Size matrix = outputs().inner.count * pitch;
    if (lanes == Axis::kBatches) return {1, matrix, pitch};
    return lanes == Axis::kRows ? Slots{matrix, 1, pitch} : Slots{matrix, pitch, 1};
  }
};

}  // namespace
}  // namespace tropical::cpu
