// What a pruned pass keeps in scratch memory. The dense kernel runs last, and reuses all but the
// first two parts.
#pragma once

#include "matmul/cuda/plan.h"

namespace tropical::cuda {

// Keeps the stride along k, in bytes, within an int.
constexpr Size kMostPrunedLines = Size{1} << 27;

// An operand is read along k to select its candidates, and across its lines to meet the other's.
// It is copied for each of these reads that its strides do not suit.
inline bool serves_along_k(const Operand& operand) { return operand.k_stride == 1; }

inline bool serves_across(const Product& product, const Operand& operand) {
  const BatchLayout batch = operand.batch.distinct();
  const bool is_stack =
      batch.rank == 0 || (batch.rank == 1 && batch.stride(0) >= product.k * operand.k_stride);
  return is_stack && lies_in_vectors(transposed(operand, product.k), product.dtype) &&
         operand.lines * size_of(product.dtype) % kVectorBytes == 0 &&
         operand.lines <= operand.k_stride && operand.k_stride <= kMostPrunedLines;
}

inline int bundles_in_matrix(Dtype dtype, const Operand& operand) {
  return static_cast<int>(ceil_div(operand.lines, bundle_lines(dtype)));
}

// Offsets in bytes.
struct PrunedLayout : ScratchOffsets {
  struct Side {
    Size along_k;
    Size across;
    Size candidates;
    Size bundles;
    Size cuts;
    bool copies_along_k;
    bool copies_across;
  };

  int pitch;
  Size control;
  Size marks;
  Size dense;
  Size extents;  // Packing reports them, and nothing reads them.
  Size offsets;
  Side sides[2];

  PrunedLayout(const Product& product, const Plan& plan)
      : pitch(bundle_lines(product.dtype) * plan.pruned.ladder.capacity + kListPadding),
        control(take(sizeof(Control))),
        marks(take(plan.tiled.tiles(product))),
        dense(bytes),
        extents(take(sizeof(Extent))),
        offsets(take(round_up(plan.pass_k, pruning::kGroups) * widened_size(product.dtype))),
        sides{take_side(product, plan, product.a), take_side(product, plan, product.b)} {
    bytes = max(bytes, dense + ScratchLayout(product, plan).bytes);
  }

 private:
  // Rows of a copy should not straddle more cache lines than they must.
  Size take(Size size) { return ScratchOffsets::take(size, 128); }

  Side take_side(const Product& product, const Plan& plan, const Operand& operand) {
    const Dtype dtype = product.dtype;
    const Size matrices = distinct_matrices(operand);
    const Size bundles = matrices * bundles_in_matrix(dtype, operand);
    const auto take_copy = [&](bool in_place, Size lines, Size length) {
      return take(in_place ? 0
                           : matrices * lines * packed_pitch(dtype, length) * widened_size(dtype));
    };
    return {take_copy(serves_along_k(operand), operand.lines, plan.pass_k),
            take_copy(serves_across(product, operand), plan.pass_k, operand.lines),
            take(bundles * pitch * 2 * widened_size(dtype)),
            take(bundles * Size{sizeof(Bundle)}),
            take(bundles * bundle_lines(dtype) * 2 * widened_size(dtype)),
            !serves_along_k(operand),
            !serves_across(product, operand)};
  }
};

inline Size scratch_bytes(const Product& product, const Plan& plan) {
  return plan.prunes ? PrunedLayout(product, plan).bytes : ScratchLayout(product, plan).bytes;
}

}  // namespace tropical::cuda
