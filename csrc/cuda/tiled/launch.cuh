// Launches the tiled kernel for a run-time semiring and tile shape.
#pragma once

#include "../../dispatch.h"
#include "../launchers.h"
#include "../user_kernels.cuh"
#include "kernel.cuh"

namespace tropical::cuda {

template <class Words, class Tile>
void launch_tiles(TiledLaunch& launch, TileShape shape, void* stream) {
  const Product& product = launch.pass.product;
  const auto kernel =
      or_users(tiled_product<Words, Tile>, product.user, "tiled_product<UserWords, UserTile<#, #>>",
               Tile::kHasIndices, shape);
  const Size down = pieces_of(product.a.lines, Tile::kRows, Tile::kRim);
  const Size across = pieces_of(product.b.lines, Tile::kColumns, Tile::kRim);
  launch.order = TileOrder(down, across);
  const Size batches_per_grid = greater<Size>(kMaxBlocks / (down * across), 1);
  for (launch.first_batch = 0; launch.first_batch < product.batches;
       launch.first_batch += batches_per_grid) {
    const Size batches = lesser(batches_per_grid, product.batches - launch.first_batch);
    launch_kernel(kernel, {batches * down * across, launch.pass.splits()}, Tile::kThreads, stream,
                  launch);
  }
}

template <class T, bool WithIndices, int Rim>
void launch_tiles_of(TiledLaunch& launch, TileShape shape, void* stream) {
  visit_type(Semirings{}, launch.pass.product.semiring, [&]<class Semiring>(Semiring) {
    using Rules = Scoring<typename Semiring::Operation, T>;
    if constexpr (Semiring::kLogical != kSame<T, Bool>) {
      return;
    } else if constexpr (Words<Rules>::kInPlace) {
      visit_type(Float32Tiles<WithIndices>{}, static_cast<int>(shape), [&]<class Tile>(Tile) {
        launch_tiles<Words<Rules, Semiring::kMinimizes>, typename Tile::template WithRim<Rim>>(
            launch, shape, stream);
      });
    } else {
      launch_tiles<Words<Rules>, PackedTile<T, WithIndices>>(launch, shape, stream);
    }
  });
}

template <class T, bool WithIndices>
void launch_tiled(TiledLaunch& launch, TileShape shape, void* stream) {
  launch_tiles_of<T, WithIndices, 0>(launch, shape, stream);
}

}  // namespace tropical::cuda
