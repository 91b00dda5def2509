// What the host needs to know of how an operand lies in memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "../footprint.h"
#include "hardware.h"

namespace tropical::cuda {

inline Operand without_broadcast(const Operand& operand) {
  Operand distinct{operand.data, operand.lines, operand.line_stride, operand.k_stride, {}};
  for (int dim = 0; dim < operand.batch.rank; ++dim) {
    const Size stride = operand.batch.strides[dim];
    if (stride != 0) distinct.batch.append(operand.batch.sizes[dim], stride);
  }
  return distinct;
}

inline Operand transposed(const Operand& operand, Size k) {
  return {operand.data, k, operand.k_stride, operand.line_stride, operand.batch};
}

// Whether every line is contiguous, and starts on a vector.
inline bool lies_in_vectors(const Operand& operand, Dtype dtype) {
  const auto aligned = [&](Size stride) { return stride * size_of(dtype) % kVectorBytes == 0; };
  return operand.k_stride == 1 && aligned(operand.line_stride) &&
         reinterpret_cast<std::uintptr_t>(operand.data) % kVectorBytes == 0 &&
         std::all_of(operand.batch.strides, operand.batch.strides + operand.batch.rank, aligned);
}

}  // namespace tropical::cuda
