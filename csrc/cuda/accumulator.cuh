// The inner loop: one thread's outputs, held in registers.
//
// Updating an index at every term would triple the cost. Instead each output remembers the last
// chunk of terms that improved it, and index_search.cuh later finds the term in that chunk.
#pragma once

#include "maximum.cuh"
#include "memory.cuh"

namespace tropical::cuda {

// A plain select would compete with the maximum for its pipe. This runs on the multiply-add pipes,
// and is exact because small integers are the bit patterns of finite floats.
__device__ __forceinline__ void assign_if(bool condition, int& target, int value) {
  asm("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p fma.rn.f32 %0, %0, 0f00000000, %2; }"
      : "+r"(target)
      : "r"(static_cast<int>(condition)), "r"(value));
}

template <class Semiring, class Tile>
class Accumulator {
  using T = typename Tile::Scalar;
  static constexpr int kRows = Tile::kThreadRows;
  static constexpr int kColumns = Tile::kThreadColumns;

 public:
  __device__ Accumulator() {
    each([&](int i, int j) {
      best_[i][j] = -infinity<T>();
      chunk_[i][j] = 0;
    });
  }

  template <class Maximum>
  __device__ void fold(const T* stage, int slab) {
    constexpr int kChunks = Tile::kDepth / Tile::kChunk;
    const T* a = stage + first_row() * Tile::kPitch;
    const T* b = stage + (Tile::kRows + first_column()) * Tile::kPitch;
    constexpr int kUnrolled = Maximum::kUnrollSlab ? kChunks : kShortLoop / Tile::kChunk;
#pragma unroll kUnrolled
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      T earlier[kRows][kColumns];
      each([&](int i, int j) { earlier[i][j] = best_[i][j]; });
#pragma unroll
      for (int k = 0; k < Tile::kChunk; k += kVectorWidth<T>) {
        fold_vectors<Maximum>(a + chunk * Tile::kChunk + k, b + chunk * Tile::kChunk + k);
      }
      if constexpr (Tile::kHasIndices) {
        each([&](int i, int j) {
          assign_if(Maximum::improved(best_[i][j], earlier[i][j]), chunk_[i][j],
                    slab * kChunks + chunk);
        });
      }
    }
  }

  // A barrier: the whole block must call it.
  __device__ bool all_signs_are(bool negative) const {
    int agreed = -1;
    each([&](int i, int j) {
      const int bits = __float_as_int(best_[i][j]);
      agreed &= negative ? bits : ~bits;
    });
    // The vote tells the compiler that the answer is uniform, which keeps loop state out of the
    // threads' registers.
    return __all_sync(kWholeWarp, __syncthreads_and(agreed < 0));
  }

  __device__ void forget_nan() {
    each([&](int i, int j) { best_[i][j] = fmaxf(best_[i][j], -infinity<T>()); });
  }

  // Where this thread's first output lies in the tile.
  static __device__ int first_row() {
    return threadIdx.x / kWarpSize / kWarpsAcross * Tile::kWarpRows +
           threadIdx.x % kWarpSize / Tile::kLaneColumns;
  }
  static __device__ int first_column() {
    return threadIdx.x / kWarpSize % kWarpsAcross * Tile::kWarpColumns +
           threadIdx.x % Tile::kLaneColumns;
  }

  // Calls visit(rows down, columns across, best score, winning chunk), counting from that output.
  template <class Visitor>
  __device__ void visit_outputs(const Visitor& visit) const {
    each([&](int i, int j) {
      visit(i * Tile::kLaneRows, j * Tile::kLaneColumns, best_[i][j], chunk_[i][j]);
    });
  }

 private:
  static constexpr int kWarpsAcross = Tile::kColumns / Tile::kWarpColumns;

  template <class Body>
  static __device__ void each(const Body& body) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) body(i, j);
    }
  }

  template <class Maximum>
  __device__ void fold_vectors(const T* a, const T* b) {
    Vector<T> columns[kColumns];
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      columns[j] = load_vector(b + j * Tile::kLaneColumns * Tile::kPitch);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Vector<T> row = load_vector(a + i * Tile::kLaneRows * Tile::kPitch);
#pragma unroll
      for (int k = 0; k < kVectorWidth<T>; k += 2) {
#pragma unroll
        for (int j = 0; j < kColumns; ++j) {
          // The pairs of b are swapped: see panel.cuh.
          best_[i][j] = Maximum::fold(
              best_[i][j], score_of_term<Semiring>(row.entries[k], columns[j].entries[k + 1]),
              score_of_term<Semiring>(row.entries[k + 1], columns[j].entries[k]));
        }
      }
    }
  }

  T best_[kRows][kColumns];
  int chunk_[kRows][kColumns];
};

}  // namespace tropical::cuda
