// What a plan keeps in scratch memory, and where.
#pragma once

#include "operands.h"
#include "plan.h"

namespace tropical::cuda {

// The length of a packed line of k entries, in words.
inline Size packed_pitch(Dtype dtype, Size k) {
  return round_up(ceil_div(k, lanes_in_word(dtype)), kVectorBytes / word_bytes(dtype));
}

inline int partial_value_bytes(const Product& product) {
  return product.user.sums ? word_bytes(product.dtype) : size_of(product.dtype);
}

inline double bytes_per_split(const Product& product) {
  const int index_bytes = product.indices.data == nullptr ? 0 : sizeof(int);
  return static_cast<double>(product.outputs()) * (partial_value_bytes(product) + index_bytes);
}

// The length, in whole units, that cuts a pass into about `splits` splits. Their partial results
// may take half of the scratch memory.
inline Size split_length(const Product& product, Size pass_k, Size splits, Size unit,
                         std::optional<When> forced) {
  constexpr Size kForcedSplits = 3;
  const double affordable = product_bytes(product) / 2 / bytes_per_split(product);
  splits = static_cast<Size>(lesser(static_cast<double>(splits), affordable));
  if (forced) splits = forced == When::kAlways ? greater(splits, kForcedSplits) : 1;
  return round_up(ceil_div(pass_k, greater<Size>(splits, 1)), unit);
}

// Hands out the offsets of parts of one buffer.
struct Offsets {
  Size bytes = 0;

  Size take(Size size, Size alignment = kVectorBytes) {
    const Size offset = bytes;
    bytes += round_up(size, alignment);
    return offset;
  }
};

struct ScratchLayout : Offsets {
  Size packed_a = 0;
  Size packed_b = 0;
  Size extents = 0;
  Size partial_values = 0;
  Size partial_indices = 0;

  ScratchLayout(const Product& product, const Plan& plan) {
    if (plan.kernel == Kernel::kTiled) {
      const Size line_bytes = packed_pitch(product.dtype, plan.pass_k) * word_bytes(product.dtype);
      if (plan.tiled.a.pack) packed_a = take(distinct_lines(product.a) * line_bytes);
      if (plan.tiled.b.pack) packed_b = take(distinct_lines(product.b) * line_bytes);
      if (needs_extents(product.dtype)) extents = take(2 * sizeof(Extent));
    }
    if (plan.splits() == 1) return;
    const Size partials = plan.splits() * product.outputs();
    partial_values = take(partials * partial_value_bytes(product));
    if (product.indices.data != nullptr) partial_indices = take(partials * Size{sizeof(int)});
  }
};

}  // namespace tropical::cuda
