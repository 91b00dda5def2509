// Finds each output's winning term inside its winning chunk, and writes values and indices.
//
// A warp takes 32 neighbouring outputs of a row. A chunk is a few vectors long, and that many lanes
// search it together, so that it costs one cache line of each operand. This runs at the end of the
// product's own kernel, where the arithmetic of the other resident blocks hides its latency.
#pragma once

#include "../semiring.h"
#include "memory.cuh"

namespace tropical::cuda {

template <class Tile>
struct Winners {
  typename Tile::Scalar scores[Tile::kRows][Tile::kColumns];
  int chunks[Tile::kRows][Tile::kColumns];
};

// The place in its chunk of the first term that attains this lane's winner.
template <class Semiring, class Tile, bool AsVectors, class A, class B, class Integer>
__device__ __forceinline__ int find_in_chunk(const A& a, const B& b, const Winners<Tile>& winners,
                                             int row, int own_column, Integer k) {
  using T = typename Tile::Scalar;
  constexpr int kWidth = kVectorWidth<T>;
  constexpr int kTeam = Tile::kChunk / kWidth;
  const int member = own_column % kTeam;
  const Integer last_vector = (k - 1) & -kWidth;
  int own_place = 0;
#pragma unroll
  for (int turn = 0; turn < kTeam; ++turn) {
    const int column = own_column - member + turn;
    const T best = winners.scores[row][column];
    const Integer chunk = winners.chunks[row][column];
    const Integer first_k = lesser(chunk * Tile::kChunk + member * kWidth, last_vector);
    const Vector<T> x = a.template read<AsVectors>(row, first_k);
    const Vector<T> y = b.template read<AsVectors>(column, first_k);
    int place = Tile::kChunk;
#pragma unroll
    for (int e = kWidth - 1; e >= 0; --e) {
      const T term = score_of_term<Semiring>(x.entries[e], y.entries[e]);
      if (attains(term, best)) place = member * kWidth + e;
    }
#pragma unroll
    for (int distance = 1; distance < kTeam; distance *= 2) {
      place = min(place, __shfl_xor_sync(kWholeWarp, place, distance));
    }
    if (turn == member) own_place = place;
  }
  return own_place;
}

// `origin` is the position of the tile in the outputs.
template <class Semiring, class Tile, bool AsVectors, class A, class B, class Integer>
__device__ __forceinline__ void search_and_store(const Product& product, Integer k, const A& a,
                                                 const B& b, const Winners<Tile>& winners,
                                                 Size origin) {
  using T = typename Tile::Scalar;
  constexpr int kRowsAtOnce = AsVectors ? 2 : 1;  // Keeps more loads in flight.
  constexpr int kRowStep = Tile::kThreads / kWarpSize * kRowsAtOnce;
  static_assert(Tile::kRows % kRowsAtOnce == 0 && Tile::kColumns % kWarpSize == 0);
  // The shuffle tells the compiler that a warp's lanes stay together.
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);

#pragma unroll 1
  for (int first_column = 0; first_column < b.lines(); first_column += kWarpSize) {
    const int column = first_column + threadIdx.x % kWarpSize;
#pragma unroll 1
    for (int first_row = warp * kRowsAtOnce; first_row < a.lines(); first_row += kRowStep) {
      int places[kRowsAtOnce];
#pragma unroll
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const int row = first_row + i;
        places[i] = find_in_chunk<Semiring, Tile, AsVectors>(a, b, winners, row, column, k);
      }
#pragma unroll
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const int row = first_row + i;
        if (row >= a.lines() || column >= b.lines()) continue;
        const T best = winners.scores[row][column];
        const Size position = origin + row * product.b.lines + column;
        const Size chunk = winners.chunks[row][column];
        const Size index =
            has_winner<Semiring>(best) ? chunk * Tile::kChunk + places[i] : kNoWinner;
        static_cast<T*>(product.values)[position] = Semiring::from_score(best);
        product.indices.visit([&](auto* indices) { indices[position] = index; });
      }
    }
  }
}

}  // namespace tropical::cuda
