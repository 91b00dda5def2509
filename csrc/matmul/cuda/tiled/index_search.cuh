// Finds each output's winning term inside its winning chunk, and writes values and indices. This
// runs at the end of the product's own kernel, where the arithmetic of the other resident blocks
// hides its latency.
#pragma once

#include "matmul/cuda/epilogue.cuh"
#include "matmul/cuda/tiled/accumulator.cuh"
#include "matmul/cuda/tiled/pipeline.cuh"
#include "matmul/cuda/tiled/words.cuh"

namespace tropical::cuda {

// Sets `place` if a term of these vectors attains `best`. The pairs of y are swapped.
template <class Words, class Word>
__device__ __forceinline__ void search_vectors(typename Words::Scoring scoring,
                                               const Vector<Word>& x, const Vector<Word>& y,
                                               typename Words::Score best, int first_word,
                                               int& place) {
#pragma unroll
  for (int e = kVectorWidth<Word> - 1; e >= 0; --e) {
    Words::search(scoring, x.entries[e], y.entries[e ^ 1], best, (first_word + e) * Words::kLanes,
                  place);
  }
}

template <class Words, class Tile>
__device__ __forceinline__ int k_in_chunk(int chunk, int place) {
  return chunk == kAddendWon ? chunk : chunk * Tile::kChunk * Words::kLanes + place;
}

// For a K so short that every slab is still in shared memory. Each thread searches its own outputs.
template <class Words, class Tile>
__device__ __forceinline__ void search_in_shared(
    const Pass& pass, const Pipeline<Tile>& pipeline, Accumulator<Tile>& accumulator,
    const Epilogue<BestWithIndex<typename Words::Scoring>>& epilogue) {
  using Word = typename Tile::Word;
  using Score = typename Words::Score;
  constexpr int kRowsAtOnce = 2;
  const int column = accumulator.first_column();
#pragma unroll 1
  for (int turn = 0; turn < Tile::kThreadRows; turn += kRowsAtOnce) {
    const int row = accumulator.first_row() + turn * Tile::kLaneRows;
    accumulator.template visit_outputs<Score, kRowsAtOnce>([&](int down, int across, auto& winner) {
      const Word* start = pipeline.chunk_in_place(max(winner.k, 0));
      const Word* x = start + (row + down) * Tile::kPitch;
      const Word* y = start + Tile::kFirstColumnSlot + (column + across) * Tile::kPitch;
      int place = 0;
#pragma unroll
      for (int k = Tile::kChunk - kVectorWidth<Word>; k >= 0; k -= kVectorWidth<Word>) {
        search_vectors<Words>({pass.minimizes}, load_vector(x + k), load_vector(y + k),
                              winner.score, k, place);
      }
      winner.k = k_in_chunk<Words, Tile>(winner.k, place);
    });
    epilogue.moved_by(row * pass.product.b.lines + column).store_each([&](const auto& store) {
      accumulator.template visit_outputs<Score, kRowsAtOnce>(
          [&](int down, int across, auto winner) {
            store(down * pass.product.b.lines + across, winner,
                  pipeline.a.owns(row + down) & pipeline.b.owns(column + across));
          });
    });
    accumulator.template drop_rows<kRowsAtOnce>();
  }
}

template <class Score, class Tile>
struct Winners {
  Score scores[Tile::kSide][Tile::kSide];
  int chunks[Tile::kSide][Tile::kSide];
};

// The place in its chunk of the first term that attains this lane's winner. A chunk is a few
// vectors long, and that many lanes search it together, so that it costs one cache line of each
// operand.
template <class Words, bool AsVectors, class Tile>
__device__ __forceinline__ int find_in_chunk(const Pass& pass, const Pipeline<Tile>& pipeline,
                                             const Winners<typename Words::Score, Tile>& winners,
                                             int row, int own_column) {
  constexpr int kWidth = kVectorWidth<typename Tile::Word>;
  constexpr int kTeam = Tile::kChunk / kWidth;
  const int member = own_column % kTeam;
  const int last_vector = (pipeline.words() - 1) & -kWidth;
  int own_place = 0;
#pragma unroll
  for (int turn = 0; turn < kTeam; ++turn) {
    const int column = own_column - member + turn;
    const int chunk = max(winners.chunks[row][column], 0);
    const int first_word = min(chunk * Tile::kChunk + member * kWidth, last_vector);
    int place = Tile::kChunk * Words::kLanes;
    search_vectors<Words>({pass.minimizes}, pipeline.a.template read<AsVectors>(row, first_word),
                          pipeline.b.template read<AsVectors>(column, first_word),
                          winners.scores[row][column], member * kWidth, place);
#pragma unroll
    for (int distance = 1; distance < kTeam; distance *= 2) {
      place = min(place, __shfl_xor_sync(kWholeWarp, place, distance));
    }
    if (turn == member) own_place = place;
  }
  return own_place;
}

// A warp takes 32 neighbouring outputs of a row.
template <class Words, bool AsVectors, class Tile>
__device__ __forceinline__ void search_in_global(
    const Pass& pass, const Pipeline<Tile>& pipeline,
    const Winners<typename Words::Score, Tile>& winners,
    const Epilogue<BestWithIndex<typename Words::Scoring>>& epilogue) {
  constexpr int kRowsAtOnce = AsVectors ? 2 : 1;  // Keeps more loads in flight.
  constexpr int kRowStep = Tile::kThreads / kWarpSize * kRowsAtOnce;
  static_assert(Tile::kSide % kRowsAtOnce == 0 && Tile::kSide % kWarpSize == 0);
  // The shuffle tells the compiler that a warp's lanes stay together.
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);

#pragma unroll 1
  for (int first_column = 0; first_column < pipeline.b.lines(); first_column += kWarpSize) {
    const int column = first_column + threadIdx.x % kWarpSize;
#pragma unroll 1
    for (int row = warp * kRowsAtOnce; row < pipeline.a.lines(); row += kRowStep) {
      int ks[kRowsAtOnce];
#pragma unroll
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const int place = find_in_chunk<Words, AsVectors>(pass, pipeline, winners, row + i, column);
        ks[i] = k_in_chunk<Words, Tile>(winners.chunks[row + i][column], place);
      }
      epilogue.store_each([&](const auto& store) {
#pragma unroll
        for (int i = 0; i < kRowsAtOnce; ++i) {
          store((row + i) * pass.product.b.lines + column, {winners.scores[row + i][column], ks[i]},
                pipeline.a.owns(row + i) & pipeline.b.owns(column));
        }
      });
    }
  }
}

}  // namespace tropical::cuda
