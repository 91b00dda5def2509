// The tiled product. A block owns one tile of outputs and a thread a small grid of them in
// registers, so that an entry read from shared memory serves several terms.
#pragma once

#include "accumulator.cuh"
#include "index_search.cuh"
#include "pipeline.cuh"

namespace tropical::cuda {

// Tiles run down bands of rows, so that the blocks resident at one time cover a roughly square
// region and share their operands in L2.
__device__ __forceinline__ TileNumber own_tile(const TiledLaunch& launch) {
  constexpr unsigned kBand = 16;
  const unsigned per_matrix = launch.tiles_down * launch.tiles_across;
  const unsigned in_matrix = blockIdx.x % per_matrix;
  const unsigned band_top = in_matrix / launch.tiles_across / kBand * kBand;
  const unsigned band_height = min(kBand, launch.tiles_down - band_top);
  const unsigned in_band = in_matrix - band_top * launch.tiles_across;
  return {launch.first_batch + blockIdx.x / per_matrix, band_top + in_band % band_height,
          in_band / band_height};
}

template <class Maximum, class Accumulator, class Pipeline>
__device__ __forceinline__ void fold_remaining(Accumulator& accumulator, Pipeline& pipeline) {
#pragma unroll 1
  for (; pipeline.has_slab(); pipeline.advance()) {
    accumulator.template fold<Maximum>(pipeline.entries(), pipeline.slab());
  }
}

// Stops on the first slab with a term that is not negative, and leaves it to be folded again. That
// mends the scores, since each is still a real term and no worse than before the slab. Only a NaN
// has to go, because nothing would count as improving on it.
template <class Accumulator, class Pipeline>
__device__ __forceinline__ void fold_while_negative(Accumulator& accumulator, Pipeline& pipeline) {
#pragma unroll 1
  for (; pipeline.has_slab(); pipeline.advance()) {
    accumulator.template fold<NegativeMaximum>(pipeline.entries(), pipeline.slab());
    if (!accumulator.all_signs_are(true)) return accumulator.forget_nan();
  }
}

// Takes the fastest maximum that the signs of the block's scores allow. Scores only grow, so a
// block moves one way: from negative through mixed to non-negative.
template <class Accumulator, class Pipeline>
__device__ __forceinline__ void fold_by_signs(Accumulator& accumulator, Pipeline& pipeline,
                                              bool integer_loops) {
  // Signs that are still mixed after this many slabs tend to stay so, and are checked less often.
  constexpr int kEagerSlabs = 8;
#pragma unroll 1
  while (pipeline.has_slab()) {
    const int slab = pipeline.slab();
    accumulator.template fold<PortableMaximum>(pipeline.entries(), slab);
    pipeline.advance();
    if (!integer_loops || (slab > kEagerSlabs && slab % kEagerSlabs != 0)) continue;
    if (accumulator.all_signs_are(false)) break;
    if (slab == 0 && accumulator.all_signs_are(true)) {
      fold_while_negative(accumulator, pipeline);
    }
  }
  fold_remaining<NonNegativeMaximum>(accumulator, pipeline);
}

template <class Semiring, class Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocksPerSm)
    tiled_product(const __grid_constant__ TiledLaunch launch) {
  using T = typename Tile::Scalar;
  __shared__ union {
    alignas(kVectorBytes) T stages[Tile::kStages * Tile::kStageSize];
    unsigned char winners[Tile::kHasIndices ? sizeof(Winners<Tile>) : 1];
  } shared;
  const TileNumber tile = own_tile(launch);
  Pipeline<Tile> pipeline(launch, tile, shared.stages);
  Accumulator<Semiring, Tile> accumulator;
  if constexpr (sizeof(T) == sizeof(float)) {
    fold_by_signs(accumulator, pipeline, launch.integer_loops);
  } else {
    fold_remaining<PortableMaximum>(accumulator, pipeline);
  }

  const Product& product = launch.product;
  const auto& a = pipeline.a;
  const auto& b = pipeline.b;
  const Size origin = product.position(tile.batch, a.first_line(), b.first_line());
  const int row = accumulator.first_row();
  const int column = accumulator.first_column();
  if constexpr (Tile::kHasIndices) {
    auto& winners = reinterpret_cast<Winners<Tile>&>(shared.winners);
    accumulator.visit_outputs([&](int down, int across, T score, int chunk) {
      winners.scores[row + down][column + across] = score;
      winners.chunks[row + down][column + across] = chunk;
    });
    __syncthreads();
    if (launch.vector_search) {
      const int k = static_cast<int>(product.k);
      search_and_store<Semiring, Tile, true>(product, k, a, b, winners, origin);
    } else {
      search_and_store<Semiring, Tile, false>(product, product.k, a, b, winners, origin);
    }
  } else {
    T* const first = static_cast<T*>(product.values) + origin + row * product.b.lines + column;
    const int rows_left = a.lines() - row;
    const int columns_left = b.lines() - column;
    accumulator.visit_outputs([&](int down, int across, T score, int /*chunk*/) {
      T* const value = first + down * product.b.lines + across;
      if ((down < rows_left) & (across < columns_left)) *value = Semiring::from_score(score);
    });
  }
}

}  // namespace tropical::cuda
