// The real product of two panels. A warp owns 4 x 8 threads' outputs, and each thread two vectors
// of rows by two of columns, so that four loads from shared memory feed all its multiply-adds.
//
// cuBLAS would follow the caller's TF32 setting, and lets the error of a long sum grow with its
// length. Here short runs of terms are added to a total, and that addition's rounding error starts
// the next run, as in Kahan summation.
#pragma once

#include "contract/factors.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

constexpr int kPanelSlab = 16;

template <class Real, int WarpsDown, int WarpsAcross, int BlocksPerSm>
struct PanelTile {
  using Entry = Real;
  static constexpr int kWidth = kVectorWidth<Real>;
  static constexpr int kWarpsAcross = WarpsAcross;
  static constexpr int kRows = WarpsDown * 8 * kWidth;
  static constexpr int kColumns = WarpsAcross * 16 * kWidth;
  static constexpr int kThreads = WarpsDown * WarpsAcross * kWarpSize;
  static constexpr int kBlocksPerSm = BlocksPerSm;
  static constexpr int kStages = 3;
};

// Copies one side of a tile, a slab at a time. Lines past the edge repeat the last ones.
template <class Tile, int Lines>
class PanelReader {
  using Real = typename Tile::Entry;
  static constexpr int kLanes = Lines / Tile::kWidth;
  static constexpr int kTermsAtOnce = Tile::kThreads / kLanes;

 public:
  __device__ PanelReader(const Real* first_term, Size pitch, Size first_line)
      : source_(first_term + threadIdx.x / kLanes * pitch +
                min<Size>(first_line + threadIdx.x % kLanes * Tile::kWidth, pitch - Tile::kWidth)),
        step_(kTermsAtOnce * pitch) {}

  __device__ void start_slab(Real* slab, int terms) {
    Real* const target = slab + threadIdx.x * Tile::kWidth;
#pragma unroll
    for (int term = 0; term < kPanelSlab; term += kTermsAtOnce, source_ += step_) {
      if (terms >= kPanelSlab || term + static_cast<int>(threadIdx.x / kLanes) < terms) {
        start_copy<Tile::kWidth>(target + term * Lines, source_);
      } else {
        *reinterpret_cast<int4*>(target + term * Lines) = {};
      }
    }
  }

 private:
  const Real* source_;
  Size step_;
};

template <class Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocksPerSm)
    multiply_panels(const __grid_constant__ contract::Panels<typename Tile::Entry> panels) {
  using Real = typename Tile::Entry;
  constexpr int kWidth = Tile::kWidth;
  constexpr int kSide = 2 * kWidth;
  constexpr int kSlabsInRun = 8;
  __shared__ alignas(kVectorBytes) Real lefts[Tile::kStages][kPanelSlab * Tile::kRows];
  __shared__ alignas(kVectorBytes) Real rights[Tile::kStages][kPanelSlab * Tile::kColumns];

  const contract::PanelShape& shape = panels.shape;
  const auto down = static_cast<unsigned>(ceil_div(shape.rows, Tile::kRows));
  const auto across = static_cast<unsigned>(ceil_div(shape.columns, Tile::kColumns));
  const Size batch = blockIdx.x / across / down;
  const Size first_row = Size{blockIdx.x / across % down} * Tile::kRows;
  const Size first_column = Size{blockIdx.x % across} * Tile::kColumns;
  const Size first_term = blockIdx.y * shape.split_terms;
  const int terms = min(shape.split_terms, shape.terms - first_term);
  const Size skipped = batch * shape.terms + first_term;
  PanelReader<Tile, Tile::kRows> left(panels.left + skipped * shape.row_pitch(), shape.row_pitch(),
                                      first_row);
  PanelReader<Tile, Tile::kColumns> right(panels.right + skipped * shape.column_pitch(),
                                          shape.column_pitch(), first_column);
  const auto start_slab = [&](int slab, int stage) {
    if (slab * kPanelSlab < terms) {
      left.start_slab(lefts[stage], terms - slab * kPanelSlab);
      right.start_slab(rights[stage], terms - slab * kPanelSlab);
    }
    close_copy_group();
  };

  const int warp = threadIdx.x / kWarpSize;
  const int row = (warp / Tile::kWarpsAcross * 8 + threadIdx.x % kWarpSize / 8) * kWidth;
  const int column = (warp % Tile::kWarpsAcross * 16 + threadIdx.x % 8) * kWidth;
  Real run[kSide][kSide] = {};
  Real total[kSide][kSide] = {};
  const auto each = [](const auto& body) {
#pragma unroll
    for (int i = 0; i < kSide; ++i) {
#pragma unroll
      for (int j = 0; j < kSide; ++j) body(i, i % 2 == 0 ? j : kSide - 1 - j);
    }
  };

#pragma unroll 1
  for (int slab = 0; slab < Tile::kStages - 1; ++slab) start_slab(slab, slab);
#pragma unroll 1
  for (int slab = 0, stage = 0; slab * kPanelSlab < terms; ++slab) {
    await_copy_groups<Tile::kStages - 2>();
    __syncthreads();
    start_slab(slab + Tile::kStages - 1, (stage == 0 ? Tile::kStages : stage) - 1);
#pragma unroll
    for (int term = 0; term < kPanelSlab; ++term) {
      const Real* const x = lefts[stage] + term * Tile::kRows + row;
      const Real* const y = rights[stage] + term * Tile::kColumns + column;
      const Vector<Real> xs[] = {load_vector(x), load_vector(x + 4 * kWidth)};
      const Vector<Real> ys[] = {load_vector(y), load_vector(y + 8 * kWidth)};
      each([&](int i, int j) {
        run[i][j] += xs[i / kWidth].entries[i % kWidth] * ys[j / kWidth].entries[j % kWidth];
      });
    }
    stage = stage + 1 == Tile::kStages ? 0 : stage + 1;
    if (slab % kSlabsInRun != kSlabsInRun - 1) continue;
    each([&](int i, int j) {
      const Real sum = total[i][j] + run[i][j];
      run[i][j] -= sum - total[i][j];
      total[i][j] = sum;
    });
  }

  const Size pitch = shape.column_pitch();
  Real* const products = panels.products + blockIdx.y * shape.split_entries() +
                         (batch * shape.rows + first_row + row) * pitch + first_column + column;
#pragma unroll
  for (int i = 0; i < kSide; ++i) {
#pragma unroll
    for (int j = 0; j < kSide; j += kWidth) {
      const int rows_on = i / kWidth * 4 * kWidth + i % kWidth;
      if (first_row + row + rows_on >= shape.rows || first_column + column + 8 * j >= pitch)
        continue;
      Vector<Real> vector;
#pragma unroll
      for (int e = 0; e < kWidth; ++e) vector.entries[e] = total[i][j + e] + run[i][j + e];
      *reinterpret_cast<Vector<Real>*>(products + rows_on * pitch + 8 * j) = vector;
    }
  }
}

}  // namespace tropical::cuda
