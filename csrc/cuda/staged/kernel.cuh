// The product for short lines that lie close together: batches of tiny matrices, or a tall `a` with
// a tiny `b`. A block copies the memory that holds its lines, then gives consecutive
// outputs to consecutive threads. So every access to global memory is a whole vector or a whole
// cache line, whatever the shape. For folds, see folds/best_term.cuh.
#pragma once

#include "../../sums/rule.h"
#include "operand.cuh"

namespace tropical::cuda {

template <class T>
__device__ __forceinline__ const T* moved(const T* entry, int bytes) {
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(entry) + bytes);
}

template <class Fold>
__global__ void __launch_bounds__(kStagedThreads)
    staged_product(const __grid_constant__ StagedLaunch launch) {
  using T = typename Fold::Entry;
  extern __shared__ __align__(kVectorBytes) unsigned char shared[];
  const Product& product = launch.pass.product;
  const auto [group, band] = launch.blocks_in_matrix.divide(blockIdx.x);
  const Size batch = group * launch.plan.matrices;
  const Size first_row = band * launch.plan.rows;
  const int matrices = lesser<Size>(launch.plan.matrices, product.batches - batch);
  const int rows = lesser<Size>(launch.plan.rows, product.a.lines - first_row);
  const int columns = product.b.lines;
  const int length = product.k;

  unsigned char* room = shared;
  const T* const first_of_a = product.a.matrix<const T>(batch) + product.a.offset(first_row, 0);
  const T* a = stage_operand(room, launch, product.a, launch.plan.a, first_of_a, matrices, rows);
  const T* b = stage_operand(room, launch, product.b, launch.plan.b,
                             product.b.matrix<const T>(batch), matrices, columns);
  const Fold fold(launch.pass, product.position(batch, first_row, 0));
  const int outputs = matrices * rows * columns;
  await_staging();

#pragma unroll 1
  for (int done = 0; done < outputs; done += kOutputsInTurn) {
    const int first = done + threadIdx.x;
    if (first >= outputs) return;
    const auto each = [&](const auto& body) {
#pragma unroll
      for (int i = 0; i < kOutputsAtOnce; ++i) body(i, first + i * kStagedThreads);
    };
    const T* x[kOutputsAtOnce];
    const T* y[kOutputsAtOnce];
    typename Fold::State states[kOutputsAtOnce];
    // Calls use(i, matrix, row, column) for each of this thread's outputs.
    const auto locate = [&](bool one_matrix, const auto& use) {
      each([&](int i, int output) {
        const auto [flat_row, column] = launch.columns.divide(min(output, outputs - 1));
        const auto [matrix, row] =
            one_matrix ? Division<int>{0, flat_row} : launch.rows.divide(flat_row);
        use(i, matrix, row, column);
      });
    };
    const auto find_lines = [&](int i, int matrix, int row, int column) {
      x[i] = moved(a, matrix * launch.plan.a.matrix + row * launch.plan.a.line);
      y[i] = moved(b, matrix * launch.plan.b.matrix + column * launch.plan.b.line);
      states[i] = fold.start(x[i], y[i]);
    };
    // With so few terms to an output, a division less is worth a second copy.
    if (launch.plan.matrices == 1) {
      locate(true, find_lines);
    } else {
      locate(false, find_lines);
    }
#pragma unroll Fold::kUnrolledTerms
    for (int k = Fold::kTermsAtStart; k < length; ++k) {
      each([&](int i, int) {
        fold.add(states[i], fold.read(*moved(x[i], k * launch.plan.a.k)),
                 fold.read(*moved(y[i], k * launch.plan.b.k)), k);
      });
      if (k % sums::kTermsBetweenSettling == 0) each([&](int i, int) { fold.settle(states[i]); });
    }
    if (product.addend.data != nullptr) {
      const T* corner = product.addend.matrix<const T>(batch) + product.addend.offset(first_row, 0);
      locate(false, [&](int i, int matrix, int row, int column) {
        const Size offset =
            matrix * product.addend.batch.strides[0] + product.addend.offset(row, column);
        fold.include(states[i], corner[offset]);
      });
    }
    fold.store_each(first, [&](const auto& store) {
      each([&](int i, int output) { store(i * kStagedThreads, states[i], output < outputs); });
    });
  }
}

}  // namespace tropical::cuda
