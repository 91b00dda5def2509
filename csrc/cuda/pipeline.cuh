// Streams both operands through shared memory, a slab of k at a time. While the block folds one
// slab, the next ones are on their way from global memory.
#pragma once

#include "panel.cuh"

namespace tropical::cuda {

struct TileNumber {
  Size batch;
  unsigned down;
  unsigned across;
};

template <class Tile>
class Pipeline {
  using T = typename Tile::Scalar;

 public:
  __device__ Pipeline(const TiledLaunch& launch, const TileNumber& tile, T* stages)
      : a(launch.product.a, launch.a_access, launch.product.k, tile.batch, tile.down),
        b(launch.product.b, launch.b_access, launch.product.k, tile.batch, tile.across),
        stages_(stages),
        slabs_(static_cast<int>(ceil_div(launch.product.k, Tile::kDepth))) {
#pragma unroll 1
    while (slab_ < 0) advance();
  }

  __device__ bool has_slab() const { return slab_ < slabs_; }
  __device__ int slab() const { return slab_; }
  __device__ const T* entries() const { return stage(slab_); }

  // A barrier: the whole block must call it.
  __device__ void advance() {
    await_copy_groups<Tile::kStages - 2>();
    __syncthreads();
    if (const int next = slab_ + Tile::kStages; next < slabs_) {
      a.start_slab_copy(stage(next), next);
      b.start_slab_copy(stage(next) + Tile::kRows * Tile::kPitch, next);
    }
    close_copy_group();
    ++slab_;
  }

  Panel<Tile, Tile::kRows, false> a;
  Panel<Tile, Tile::kColumns, true> b;

 private:
  __device__ T* stage(unsigned slab) const {
    return stages_ + slab % Tile::kStages * Tile::kStageSize;
  }

  T* stages_;
  int slabs_;
  int slab_ = -Tile::kStages;
};

}  // namespace tropical::cuda
