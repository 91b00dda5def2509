// Launches the tiled kernel for a run-time semiring and tile shape.
#pragma once

#include "../dispatch.h"
#include "launch.cuh"
#include "tiled_product.cuh"

namespace tropical::cuda {

template <class Semiring, class Tile>
void launch_tiles(TiledLaunch& launch, void* stream) {
  const Product& product = launch.product;
  const Size down = ceil_div(product.a.lines, Tile::kRows);
  const Size across = ceil_div(product.b.lines, Tile::kColumns);
  if (down * across > kMaxBlocks || product.k > kLongestK) {
    throw std::runtime_error(
        "on CUDA the inner size may be at most 2^33, and one matrix of the "
        "result may span at most 2^31 tiles");
  }
  launch.tiles_down = down;
  launch.tiles_across = across;
  const Size batches_per_grid = kMaxBlocks / (down * across);
  for (launch.first_batch = 0; launch.first_batch < product.batches;
       launch.first_batch += batches_per_grid) {
    const Size batches = lesser(batches_per_grid, product.batches - launch.first_batch);
    launch_kernel(tiled_product<Semiring, Tile>, batches * down * across, Tile::kThreads, stream,
                  launch);
  }
}

template <class T, bool WithIndices>
void launch_tiled(TiledLaunch& launch, TileShape shape, void* stream) {
  visit_type(Semirings{}, launch.product.semiring, [&](auto semiring) {
    visit_type(Tiles<T, WithIndices>{}, static_cast<int>(shape), [&](auto tile) {
      launch_tiles<decltype(semiring), decltype(tile)>(launch, stream);
    });
  });
}

}  // namespace tropical::cuda
