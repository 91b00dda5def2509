// Checks a product's operands, and describes them as plain data.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <string>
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
};

Geometry check_operands(const Tensor& a, const Tensor& b);
Dtype dtype_of(const Tensor& a);
int find_semiring(const std::string& name);
void check_index_dtype(ScalarType index_dtype, Size k);
void check_like_output(const Tensor& tensor, const char* name, const Tensor& a,
                       const Geometry& geometry);

// `tensor` has the shape of the operand on that side, and the output must not be empty.
Operand as_operand(const Tensor& tensor, Side side, const Geometry& geometry);
Indices as_indices(const Tensor& contiguous);

}  // namespace tropical::ops
