// One thread's outputs, held in registers.
//
// Updating an index at every term would triple the cost. Instead each output remembers the last
// chunk of terms that improved it, and index_search.cuh later finds the term in that chunk.
#pragma once

#include "matmul/cuda/tiled/tile.h"
#include "platform/cuda/ptx.cuh"
#include "reducers/best_with_index.h"

namespace tropical::cuda {

template <class Tile>
class Accumulator {
  using Word = typename Tile::Word;
  static constexpr int kRows = Tile::kThreadRows;
  static constexpr int kColumns = Tile::kThreadColumns;

 public:
  template <class Loop>
  __device__ void reduce(const Loop& loop, const Word* stage, int slab) {
    constexpr int kChunks = Tile::kDepth / Tile::kChunk;
    constexpr int kUnrolledChunks = max(Loop::kUnrolledWords / Tile::kChunk, 1);
    constexpr int kUnrolledVectors = min(Loop::kUnrolledWords, Tile::kChunk) / kVectorWidth<Word>;
    const Word* a = stage + first_row() * Tile::kPitch;
    const Word* b = stage + Tile::kFirstColumnSlot + first_column() * Tile::kPitch;
#pragma unroll kUnrolledChunks
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      Word earlier[kRows][kColumns];
      each([&](int i, int j) { earlier[i][j] = best_[i][j]; });
#pragma unroll kUnrolledVectors
      for (int k = 0; k < Tile::kChunk; k += kVectorWidth<Word>) {
        reduce_vectors(loop, a + chunk * Tile::kChunk + k, b + chunk * Tile::kChunk + k);
      }
      if constexpr (Tile::kHasIndices) {
        each([&](int i, int j) {
          best_[i][j] = loop.settle(best_[i][j]);
          assign_if(loop.improved(best_[i][j], earlier[i][j]), chunk_[i][j],
                    slab * kChunks + chunk);
        });
      }
    }
  }

  // Takes in the terms in a stage's padding, which count as the first chunk of `slab`.
  template <class Words>
  __device__ void reduce_padding(typename Words::Scoring scoring, const Word* stage, int slab,
                                 int terms) {
    const Word* a = stage + first_row() * Tile::kPitch + Tile::kDepth;
    const Word* b = stage + Tile::kFirstColumnSlot + first_column() * Tile::kPitch + Tile::kDepth;
#pragma unroll 1
    for (int k = 0; k < terms; ++k) {
      each([&](int i, int j) {
        const Word term = Words::term(scoring, a[i * Tile::kLaneRows * Tile::kPitch + k],
                                      b[j * Tile::kLaneColumns * Tile::kPitch + (k ^ 1)], 0);
        if constexpr (Tile::kHasIndices) {
          assign_if(beats(term, best_[i][j]), chunk_[i][j], slab * (Tile::kDepth / Tile::kChunk));
        }
        best_[i][j] = maximum(best_[i][j], term);
      });
    }
  }

  // Takes in the first terms of a stage, one by one.
  template <int Lanes, class Loop>
  __device__ void reduce_singly(const Loop& loop, const Word* stage, int terms) {
    const Word* a = stage + first_row() * Tile::kPitch;
    const Word* b = stage + Tile::kFirstColumnSlot + first_column() * Tile::kPitch;
#pragma unroll 1
    for (int k = 0; k < terms; ++k) {
      const int word = k / Lanes;
      each([&](int i, int j) {
        best_[i][j] =
            loop.reduce_lane(best_[i][j], a[i * Tile::kLaneRows * Tile::kPitch + word],
                             b[j * Tile::kLaneColumns * Tile::kPitch + (word ^ 1)], k % Lanes);
      });
    }
  }

  template <class Function>
  __device__ void transform(const Function& function) {
    each([&](int i, int j) { best_[i][j] = function(best_[i][j]); });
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

  // Where this thread's first output lies in the tile.
  static __device__ int first_row() {
    return threadIdx.x / kWarpSize / kWarpsAcross * Tile::kWarpRows +
           threadIdx.x % kWarpSize / Tile::kLaneColumns;
  }
  static __device__ int first_column() {
    return threadIdx.x / kWarpSize % kWarpsAcross * Tile::kWarpColumns +
           threadIdx.x % Tile::kLaneColumns;
  }

  // Calls visit(rows down, columns across, state), counting from that output, for the first `Rows`
  // rows. The state is a Score, or a Winner whose k is its chunk. The visitor may change it.
  template <class Score, int Rows = kRows, class Visitor>
  __device__ void visit_outputs(const Visitor& visit) {
    each([&](int i, int j) {
      if (i >= Rows) return;
      Winner<Score> winner{bit_cast<Score>(best_[i][j]), chunk_[i][j]};
      if constexpr (Tile::kHasIndices) {
        visit(i * Tile::kLaneRows, j * Tile::kLaneColumns, winner);
      } else {
        visit(i * Tile::kLaneRows, j * Tile::kLaneColumns, winner.score);
      }
      best_[i][j] = bit_cast<Word>(winner.score);
      chunk_[i][j] = winner.k;
    });
  }

  // Moves later rows up, so that a loop can work through them without being unrolled.
  template <int Rows>
  __device__ void drop_rows() {
    each([&](int i, int j) {
      if (i + Rows >= kRows) return;
      best_[i][j] = best_[i + Rows][j];
      chunk_[i][j] = chunk_[i + Rows][j];
    });
  }

 private:
  static constexpr int kWarpsAcross = Tile::kSide / Tile::kWarpColumns;

  template <class Body>
  static __device__ void each(const Body& body) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) body(i, j);
    }
  }

  template <class Loop>
  __device__ void reduce_vectors(const Loop& loop, const Word* a, const Word* b) {
    Vector<Word> columns[kColumns];
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      columns[j] = load_vector(b + j * Tile::kLaneColumns * Tile::kPitch);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Vector<Word> row = load_vector(a + i * Tile::kLaneRows * Tile::kPitch);
#pragma unroll
      for (int k = 0; k < kVectorWidth<Word>; k += 2) {
#pragma unroll
        for (int j = 0; j < kColumns; ++j) {
          // The pairs of b are swapped: see pipeline.cuh.
          best_[i][j] = loop.reduce(best_[i][j], row.entries[k], columns[j].entries[k + 1],
                                    row.entries[k + 1], columns[j].entries[k],
                                    (i * kVectorWidth<Word> + k) / 2 * kColumns + j);
        }
      }
    }
  }

  Word best_[kRows][kColumns] = {};
  int chunk_[kRows][kColumns] = {};
};

}  // namespace tropical::cuda
