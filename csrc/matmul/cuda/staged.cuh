// The product for short lines that lie close together: batches of tiny matrices, or a tall `a` with
// a tiny `b`. A block copies the memory that holds its lines, then gives consecutive outputs to
// consecutive threads. So every access to global memory is a whole vector or cache line.
#pragma once

#include "matmul/cuda/epilogue.cuh"
#include "matmul/cuda/staged.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

// Starts copying a block's part of an operand into shared memory. `first` is the part's first
// entry. Like stage(), this moves `room` on and returns the copy.
template <class T>
__device__ __forceinline__ const T* stage_operand(unsigned char*& room, const StagedLaunch& launch,
                                                  const Operand& operand, const LocalOperand& local,
                                                  const T* first, int matrices, int lines) {
  const int length = launch.pass.product.k;
  const int bytes = local.reach(matrices, lines, length) + sizeof(T);
  if constexpr (sizeof(T) >= sizeof(int)) {
    if (local.copy != Copy::kStretch) {
      unsigned char* const start = room;
      room += staged_bytes(bytes);
      const bool of_lines = local.copy == Copy::kRunsOfLines;
      // A warp takes a run.
#pragma unroll 1
      for (int run = threadIdx.x / kWarpSize; run < (of_lines ? 1 : lines) * length;
           run += kStagedThreads / kWarpSize) {
        const auto [line, k] = launch.terms.divide(run);
        T* const target = reinterpret_cast<T*>(start + line * local.line + k * local.k);
        const T* const source = first + operand.offset(line, k);
#pragma unroll 2
        for (int i = threadIdx.x % kWarpSize; i < (of_lines ? lines : matrices); i += kWarpSize) {
          start_copy<1>(target + i, source + i);
        }
      }
      return reinterpret_cast<const T*>(start);
    }
  }
  return stage<kStagedThreads>(room, first, bytes / sizeof(T));
}

template <class Reducer>
__global__ void __launch_bounds__(kStagedThreads)
    staged_product(const __grid_constant__ StagedLaunch launch) {
  using T = typename Reducer::Entry;
  extern __shared__ __align__(kVectorBytes) unsigned char shared[];
  const Product& product = launch.pass.product;
  const auto [group, band] = launch.blocks_in_matrix.divide(blockIdx.x);
  const Size batch = group * launch.plan.matrices;
  const Size first_row = band * launch.plan.rows;
  const int matrices = min<Size>(launch.plan.matrices, product.batches - batch);
  const int rows = min<Size>(launch.plan.rows, product.a.lines - first_row);
  const int columns = product.b.lines;
  const int length = product.k;

  unsigned char* room = shared;
  const T* const first_of_a = product.a.matrix<const T>(batch) + product.a.offset(first_row, 0);
  const T* a = stage_operand(room, launch, product.a, launch.plan.a, first_of_a, matrices, rows);
  const T* b = stage_operand(room, launch, product.b, launch.plan.b,
                             product.b.matrix<const T>(batch), matrices, columns);
  const Epilogue<Reducer> epilogue(launch.pass, product.position(batch, first_row, 0));
  const Reducer reducer = epilogue.reducer();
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
    typename Reducer::State states[kOutputsAtOnce];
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
      if constexpr (kHasFirst<Reducer>) {
        states[i] = reducer.first(reducer.read(*x[i]), reducer.read(*y[i]));
      } else {
        states[i] = reducer.empty();
      }
    };
    // With so few terms to an output, saving a division is worth duplicating the code.
    if (launch.plan.matrices == 1) {
      locate(true, find_lines);
    } else {
      locate(false, find_lines);
    }
#pragma unroll(kHasLargeState<Reducer> ? 1 : 2)
    for (int k = kHasFirst<Reducer> ? 1 : 0; k < length; ++k) {
      each([&](int i, int) {
        reducer.add(states[i], reducer.read(*moved(x[i], k * launch.plan.a.k)),
                    reducer.read(*moved(y[i], k * launch.plan.b.k)), k);
      });
      if (k % kTermsBetweenSettling == 0) each([&](int i, int) { settle(reducer, states[i]); });
    }
    if (const T* corner = addend_at<T>(product, batch, first_row, 0)) {
      locate(false, [&](int i, int matrix, int row, int column) {
        const Size offset =
            matrix * product.addend.batch.stride(0) + product.addend.offset(row, column);
        epilogue.include(states[i], corner[offset]);
      });
    }
    epilogue.moved_by(first).store_each([&](const auto& store) {
      each([&](int i, int output) { store(i * kStagedThreads, states[i], output < outputs); });
    });
  }
}

}  // namespace tropical::cuda
