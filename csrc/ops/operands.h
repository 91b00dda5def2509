// Describes checked tensors as plain data. The product's output must not be empty.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <vector>

#include "../sums/job.h"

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

// Those of the output, and last k. `x` has the shape of a, and `y` that of b. `c` may be null.
sums::Dimensions as_dimensions(const Geometry& geometry, const Tensor& a, const Tensor& b,
                               const Tensor* c, const Tensor& x, const Tensor& y);

// Counts dimensions from the last one. A size of 1 may have any stride, and gets 0.
Size stride_from_end(const Tensor& tensor, size_t back);

// The dtype in which floats like these are summed.
inline ScalarType widened_dtype(const Tensor& like) {
  return like.scalar_type() == ScalarType::Double ? ScalarType::Double : ScalarType::Float;
}

// The numbers of a sums::Normalizer.
constexpr int64_t kNormalizerSize = 3;

inline std::vector<int64_t> normalizers_shape(const Geometry& geometry) {
  std::vector<int64_t> shape = geometry.output_shape;
  shape.push_back(kNormalizerSize);
  return shape;
}

}  // namespace tropical::ops
