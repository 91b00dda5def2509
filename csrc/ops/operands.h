// Describes checked tensors as plain data. The product's output must not be empty.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <vector>

#include "../problem.h"

namespace tropical::ops {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

enum class Side : unsigned char { kLeft, kRight };

// The shapes of a product, after the promotion of vectors and the broadcasting of batches.
struct Geometry {
  std::vector<int64_t> batch_shape;
  std::vector<int64_t> output_shape;
  Size k;
  bool has_rows;     // False if a is a vector.
  bool has_columns;  // False if b is a vector.
};

// Counts dimensions from the last one, with missing ones of size 1.
inline int64_t size_from_end(torch::headeronly::IntHeaderOnlyArrayRef sizes, size_t back) {
  return back < sizes.size() ? sizes[sizes.size() - 1 - back] : 1;
}

// `tensor` has the shape of the operand on that side.
Operand as_operand(const Tensor& tensor, Side side, const Geometry& geometry);
Operand as_addend(const Tensor& c, const Geometry& geometry);
Indices as_indices(const Tensor& contiguous);

}  // namespace tropical::ops
