// How much memory a product's operands and results take. Scratch memory is measured against it.
#pragma once

#include "problem.h"

namespace tropical {

inline Size distinct_matrices(const Operand& operand) {
  Size count = 1;
  for (int dim = 0; dim < operand.batch.rank; ++dim) {
    if (operand.batch.strides[dim] != 0) count *= operand.batch.sizes[dim];
  }
  return count;
}

inline Size distinct_lines(const Operand& operand) {
  return distinct_matrices(operand) * operand.lines;
}

// Expanded and overlapping entries count once. Floating point cannot overflow, whatever the sizes.
inline double operand_bytes(const Product& product, const Operand& operand) {
  const double entries =
      static_cast<double>(distinct_lines(operand)) * static_cast<double>(product.k);
  Size last = operand.offset(operand.lines - 1, product.k - 1);
  for (int dim = 0; dim < operand.batch.rank; ++dim) {
    last += (operand.batch.sizes[dim] - 1) * operand.batch.strides[dim];
  }
  return lesser(entries, static_cast<double>(last + 1)) * size_of(product.dtype);
}

inline double result_bytes(const Product& product) {
  const int index_bytes = product.indices.data == nullptr ? 0 : product.indices.bytes;
  return static_cast<double>(product.outputs()) * (size_of(product.dtype) + index_bytes);
}

// The size of the operands and the results, which scratch memory must not exceed.
inline double product_bytes(const Product& product) {
  return operand_bytes(product, product.a) + operand_bytes(product, product.b) +
         result_bytes(product);
}

}  // namespace tropical
