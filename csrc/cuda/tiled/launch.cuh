// Launches the tiled kernel for a run-time semiring and tile shape.
#pragma once

#include "../../dispatch.h"
#include "../launchers.h"
#include "../user_kernels.cuh"
#include "kernel.cuh"

namespace tropical::cuda {

// All tiles but those of the tail, which this describes for its own launch.
template <class Tile>
void launch_whole_tiles(void (*kernel)(TiledLaunch), TiledLaunch& launch, void* stream) {
  const Size batches = launch.pass.product.batches;
  const Size down = launch.a.last + Size{1};
  const Size across = launch.b.last + Size{1};
  const Size batches_per_grid = greater<Size>(kMaxBlocks / (down * across), 1);
  Tail& tail = launch.tail;
  launch.order = TileOrder(down, across);
  for (Size first = 0; first < batches; first += batches_per_grid) {
    launch.first_batch = first;
    tail.first_tile = lesser(batches_per_grid, batches - first) * down * across - tail.tiles;
    launch_kernel(kernel, {tail.first_tile, launch.pass.splits()}, Tile::kThreads, stream, launch);
  }
  if (tail.tiles > 0) tail.shared_percent = shared_percent(kernel, Tile::kBlocksPerSm);
}

template <class Words, class Tile>
void launch_tiles(TiledLaunch& launch, TileShape shape, void* stream) {
  const Product& product = launch.pass.product;
  const auto kernel =
      or_users(tiled_product<Words, Tile>, product.user, "tiled_product<UserWords, UserTile<#, #>>",
               Tile::kHasIndices, shape);
  launch.a = Panels::of<Tile>(product.a, launch.a.access);
  launch.b = Panels::of<Tile>(product.b, launch.b.access);
  const Tail& tail = launch.tail;
  if (!tail.is_this_launch) return launch_whole_tiles<Tile>(kernel, launch, stream);
  launch_early(kernel, 4 * tail.tiles + 1, Tile::kThreads, stream, launch, 0, tail.shared_percent);
}

template <class T, bool WithIndices, int Rim>
void launch_tiles_of(TiledLaunch& launch, TileShape shape, void* stream) {
  visit_type(Semirings{}, launch.pass.product.semiring, [&]<class Semiring>(Semiring) {
    using Rules = Scoring<typename Semiring::Operation, T>;
    if constexpr (!is_among(kDtypeOf<T>, Semiring::kTakes)) {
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
