// The tiled product. A block owns one tile of outputs and a thread a small grid of them in
// registers, so that a word read from shared memory serves several terms.
#pragma once

#include "matmul/cuda/tiled/fringe.cuh"
#include "matmul/cuda/tiled/index_search.cuh"
#include "matmul/cuda/tiled/mainloop.cuh"
#include "matmul/cuda/tiled/tile.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

#if __CUDA_ARCH__ == 750
constexpr int kMostResidentThreads = 1024;
#else
constexpr int kMostResidentThreads = 1536;
#endif

// False if this block has no tile. Branches here would move `tile` out of the uniform registers.
template <class Tile>
__device__ __forceinline__ bool find_tile(const TiledLaunch& launch, TileNumber& tile) {
  const unsigned halves = Tile::kSide == kSmallSide && launch.tail.is_this_launch ? 1 : 0;
  const unsigned number = blockIdx.x >> 2 * halves;
  const TileNumber whole =
      launch.order.tile(launch.first_batch, halves * launch.tail.first_tile + number);
  tile = {whole.batch, whole.down << halves | (blockIdx.x >> 1 & halves),
          whole.across << halves | (blockIdx.x & halves)};
  const bool exists = (halves == 0) | ((number < launch.tail.tiles) & (tile.down <= launch.a.last) &
                                       (tile.across <= launch.b.last));
  return exists && launch.pass.leftovers.has_tile(whole.batch, whole.down, whole.across);
}

template <class Words, class Tile>
__global__ void __launch_bounds__(Tile::kThreads,
                                  min(Tile::kBlocksPerSm, kMostResidentThreads / Tile::kThreads))
    tiled_product(const __grid_constant__ TiledLaunch launch) {
  using Score = typename Words::Score;
  __shared__ union {
    alignas(kVectorBytes) typename Tile::Word stages[Tile::kStages * Tile::kStageSize];
    unsigned char winners[Tile::kHasIndices ? sizeof(Winners<Score, Tile>) : 1];
  } shared;
  if (Words::kInPlace && launch.tail.tiles > 0) trigger_dependent_launch();
  TileNumber tile;
  // The vote tells the compiler that the answer is uniform.
  if (!__all_sync(kWholeWarp, find_tile<Tile>(launch, tile))) {
    // A spare last block keeps the tail's launch from finishing before the main one.
    if (launch.tail.is_this_launch && blockIdx.x == gridDim.x - 1) wait_for_prerequisite_grids();
    return;
  }
  conditional_t<(Tile::kFringe > 0), FringedPipeline<Words, Tile>, Pipeline<Tile>> pipeline(
      launch, tile, Words::kLanes, shared.stages);
  Accumulator<Tile> accumulator;
  run_mainloop<Words>(launch, accumulator, pipeline);
  if constexpr (Tile::kFringe > 0) pipeline.finish(accumulator, launch.pass, tile.batch);

  const Pass& pass = launch.pass;
  const auto& a = pipeline.a;
  const auto& b = pipeline.b;
  const int row = accumulator.first_row();
  const int column = accumulator.first_column();
  const auto owns = [&](int down, int across) {
    return a.owns(row + down) & b.owns(column + across);
  };
  const Epilogue<ReducerOf<typename Words::Scoring, Tile::kHasIndices>> epilogue(
      pass, pass.product.position(tile.batch, a.first_line(), b.first_line()));
  if (epilogue.has_addend()) {
    const auto* first = addend_at<typename Words::Entry>(
        pass.product, tile.batch, a.first_line() + row, b.first_line() + column);
    accumulator.template visit_outputs<Score>([&](int down, int across, auto& state) {
      const auto* addend = first + pass.product.addend.offset(down, across);
      epilogue.include(state, owns(down, across) ? *addend : typename Words::Entry{});
    });
  }

  if constexpr (!Tile::kHasIndices) {
    const Size columns = pass.product.b.lines;
    const auto store_where = [&](const auto& exists) {
      epilogue.moved_by(row * columns + column).store_each([&](const auto& store) {
        accumulator.template visit_outputs<Score>([&](int down, int across, Score score) {
          store(down * columns + across, score, exists(down, across));
        });
      });
    };
    // The checks cost more than the stores, which shows where K is short.
    if (Words::kInPlace && a.owns_all() && b.owns_all()) {
      store_where([](int, int) { return true; });
    } else {
      store_where(owns);
    }
  } else if (Tile::kSearchesShared && pipeline.holds_every_slab()) {
    search_in_shared<Words>(pass, pipeline, accumulator, epilogue);
  } else {
    if constexpr (Tile::kFringe > 0) __syncthreads();  // The fringe has been read from the stages.
    auto& winners = reinterpret_cast<Winners<Score, Tile>&>(shared.winners);
    accumulator.template visit_outputs<Score>([&](int down, int across, auto winner) {
      winners.scores[row + down][column + across] = winner.score;
      winners.chunks[row + down][column + across] = winner.k;
    });
    __syncthreads();
    if (!Words::kInPlace || launch.vector_search) {
      search_in_global<Words, true>(pass, pipeline, winners, epilogue);
    } else {
      search_in_global<Words, false>(pass, pipeline, winners, epilogue);
    }
  }
}

}  // namespace tropical::cuda
