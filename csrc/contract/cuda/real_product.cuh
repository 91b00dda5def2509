// The real product of two panels, on the ordinary pipes or on Hopper's float64 tensor cores.
//
// cuBLAS would follow the caller's TF32 setting, and lets the error of a long sum grow with its
// length. Here short runs of terms are added to a total, and that addition's rounding error starts
// the next run, as in Kahan summation.
#pragma once

#include "contract/cuda/panel_reader.cuh"

namespace tropical::cuda {

// A thread's grid of sums. They are compensated unless they are far more precise than the entries.
template <class Sum, int Rows, int Columns, bool Compensates>
struct PanelSums {
  Sum run[Rows][Columns] = {};
  Sum total[Rows][Columns] = {};

  template <class Body>
  static __device__ void each(const Body& body) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
#pragma unroll
      for (int j = 0; j < Columns; ++j) body(i, i % 2 == 0 ? j : Columns - 1 - j);
    }
  }

  __device__ void end_run() {
    if constexpr (Compensates) {
      each([&](int i, int j) {
        const Sum sum = total[i][j] + run[i][j];
        run[i][j] -= sum - total[i][j];
        total[i][j] = sum;
      });
    }
  }

  __device__ Sum operator()(int i, int j) const {
    return Compensates ? total[i][j] + run[i][j] : run[i][j];
  }
};

// A tile says how a block's threads share its sums. A thread's sum (i, j) lies at row_of(i) and
// column_of(j), and each vector's width of j lie side by side.
//
// In this one a warp owns 4 x 8 threads' sums, and each thread two vectors of rows by two of
// columns, so that four loads from shared memory feed all its multiply-adds.
template <class Real>
struct PanelTile {
  using Entry = Real;
  static constexpr int kWidth = kVectorWidth<Real>;
  static constexpr int kWarpsAcross = sizeof(Real) / sizeof(float);
  static constexpr int kRows = 2 * 8 * kWidth;
  static constexpr int kColumns = kWarpsAcross * 16 * kWidth;
  static constexpr int kPadding = 0;
  static constexpr int kThreads = 2 * kWarpsAcross * kWarpSize;
  static constexpr int kBlocksPerSm = 4;
  static constexpr int kStages = 3;
  static constexpr int kOwnRows = 2 * kWidth;
  static constexpr int kOwnColumns = 2 * kWidth;
  using Sums = PanelSums<Real, kOwnRows, kOwnColumns, true>;

  static __device__ int row_of(int i) {
    return (warp_id() / kWarpsAcross * 8 + lane_id() / 8 + i / kWidth * 4) * kWidth + i % kWidth;
  }
  static __device__ int column_of(int j) {
    return (warp_id() % kWarpsAcross * 16 + lane_id() % 8 + j / kWidth * 8) * kWidth + j % kWidth;
  }

  static __device__ void add_slab(Sums& sums, const Real* lefts, const Real* rights) {
#pragma unroll
    for (int term = 0; term < kPanelSlab; ++term) {
      const Real* const x = lefts + term * kRows + row_of(0);
      const Real* const y = rights + term * kColumns + column_of(0);
      const Vector<Real> xs[] = {load_vector(x), load_vector(x + 4 * kWidth)};
      const Vector<Real> ys[] = {load_vector(y), load_vector(y + 8 * kWidth)};
      sums.each([&](int i, int j) {
        sums.run[i][j] += xs[i / kWidth].entries[i % kWidth] * ys[j / kWidth].entries[j % kWidth];
      });
    }
  }
};

// A warp owns 32 x 32 sums, as 2 x 4 of the instruction's 16 x 8. Which lines make up each of those
// is free, and is chosen so that a thread loads its four of each side as vectors.
template <class Real>
struct TensorCoreTile {
  using Entry = Real;
  static constexpr bool kIsDouble = is_same_v<Real, double>;
  static constexpr int kWidth = kVectorWidth<Real>;
  static constexpr int kRows = 2 * kWarpSize;
  static constexpr int kColumns = 2 * kWarpSize;
  static constexpr int kPadding = 2 * kWidth;  // Puts four terms in different banks.
  static constexpr int kThreads = 4 * kWarpSize;
  static constexpr int kBlocksPerSm = kIsDouble ? 3 : 4;
  static constexpr int kStages = kIsDouble ? 2 : 4;
  static constexpr int kOwnRows = 4;
  static constexpr int kOwnColumns = 8;
  using Sums = PanelSums<double, kOwnRows, kOwnColumns, kIsDouble>;

  static __device__ int row_of(int i) { return line_of(warp_id() / 2, lane_id() / 4, i); }
  static __device__ int column_of(int j) {
    return line_of(warp_id() % 2, lane_id() % 4 * 2 + j / 4, j % 4);
  }

  static __device__ void add_slab(Sums& sums, const Real* lefts, const Real* rights) {
#pragma unroll
    for (int first = 0; first < kPanelSlab; first += 8) {
      double x[2][4];
      double y[2][4];
      unrolled<2>([&](int half) {
        const int place = (first + half * 4 + lane_id() % 4) * (kRows + kPadding);
        load_lines(x[half], lefts + place, warp_id() / 2);
        load_lines(y[half], rights + place, warp_id() % 2);
      });
#if __CUDA_ARCH__ >= 900
      unrolled<8>([&](int part) {
        const int i = part / 4 * 2;
        const int j = part % 4;
        asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
            "{%8, %9}, {%0, %1, %2, %3};"
            : "+d"(sums.run[i][j]), "+d"(sums.run[i][j + 4]), "+d"(sums.run[i + 1][j]),
              "+d"(sums.run[i + 1][j + 4])
            : "d"(x[0][i]), "d"(x[0][i + 1]), "d"(x[1][i]), "d"(x[1][i + 1]), "d"(y[0][j]),
              "d"(y[1][j]));
      });
#endif
    }
  }

 private:
  // Line i of the four that one of a warp's eight groups of lanes loads.
  static __device__ int line_of(int half_of_tile, int group, int i) {
    return half_of_tile * kWarpSize + (i / kWidth * 8 + group) * kWidth + i % kWidth;
  }

  static __device__ void load_lines(double (&lines)[4], const Real* term, int half_of_tile) {
#pragma unroll
    for (int i = 0; i < 4; i += kWidth) {
      const Vector<Real> vector = load_vector(term + line_of(half_of_tile, lane_id() / 4, i));
      unrolled<kWidth>([&](int e) { lines[i + e] = static_cast<double>(vector.entries[e]); });
    }
  }
};

template <class Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocksPerSm)
    multiply_panels(const __grid_constant__ contract::Panels<typename Tile::Entry> panels) {
  using Real = typename Tile::Entry;
  constexpr int kLeftPitch = Tile::kRows + Tile::kPadding;
  constexpr int kRightPitch = Tile::kColumns + Tile::kPadding;
  constexpr int kSlabsInRun = 8;
  __shared__ alignas(kVectorBytes) Real lefts[Tile::kStages][kPanelSlab * kLeftPitch];
  __shared__ alignas(kVectorBytes) Real rights[Tile::kStages][kPanelSlab * kRightPitch];

  const contract::PanelShape& shape = panels.shape;
  const TileCorner<Tile::kRows, Tile::kColumns> corner(shape);
  const Size first_term = blockIdx.y * shape.split_terms;
  const int terms = min(shape.split_terms, shape.terms - first_term);
  const Size skipped = corner.batch * shape.terms + first_term;
  PanelReader<Real, Tile::kThreads, Tile::kRows, kLeftPitch> left(
      panels.left + skipped * shape.row_pitch(), shape.row_pitch(), corner.row);
  PanelReader<Real, Tile::kThreads, Tile::kColumns, kRightPitch> right(
      panels.right + skipped * shape.column_pitch(), shape.column_pitch(), corner.column);
  const auto start_slab = [&](int slab, int stage) {
    if (slab * kPanelSlab < terms) {
      left.start_slab(lefts[stage], terms - slab * kPanelSlab);
      right.start_slab(rights[stage], terms - slab * kPanelSlab);
    }
    close_copy_group();
  };

  typename Tile::Sums sums;
#pragma unroll 1
  for (int slab = 0; slab < Tile::kStages - 1; ++slab) start_slab(slab, slab);
#pragma unroll 1
  for (int slab = 0, stage = 0; slab * kPanelSlab < terms; ++slab) {
    await_copy_groups<Tile::kStages - 2>();
    __syncthreads();
    start_slab(slab + Tile::kStages - 1, (stage == 0 ? Tile::kStages : stage) - 1);
    Tile::add_slab(sums, lefts[stage], rights[stage]);
    stage = stage + 1 == Tile::kStages ? 0 : stage + 1;
    if (slab % kSlabsInRun == kSlabsInRun - 1) sums.end_run();
  }

  const Size pitch = shape.column_pitch();
  Real* const products = panels.products + blockIdx.y * shape.split_entries() +
                         (corner.batch * shape.rows + corner.row) * pitch + corner.column;
#pragma unroll
  for (int i = 0; i < Tile::kOwnRows; ++i) {
#pragma unroll
    for (int j = 0; j < Tile::kOwnColumns; j += Tile::kWidth) {
      const int row = Tile::row_of(i);
      const int column = Tile::column_of(j);
      if (corner.row + row >= shape.rows || corner.column + column >= pitch) continue;
      Vector<Real> vector;
      unrolled<Tile::kWidth>([&](int e) { vector.entries[e] = static_cast<Real>(sums(i, j + e)); });
      *reinterpret_cast<Vector<Real>*>(products + row * pitch + column) = vector;
    }
  }
}

}  // namespace tropical::cuda
