// Streams both operands through shared memory, a slab of k at a time. While the block folds one
// slab, the next ones are on their way from global memory.
#pragma once

#include "arguments.h"
#include "panel.cuh"

namespace tropical::cuda {

template <class Tile>
class Pipeline {
  using T = typename Tile::Word;

 public:
  __device__ Pipeline(const TiledLaunch& launch, const TileNumber& tile, int lanes, T* stages)
      : Pipeline(launch, tile, launch.pass.split_start() / lanes,
                 (launch.pass.split_length() + lanes - 1) / lanes, stages) {
    if (rim_terms() > 0) {
      a.start_padding_copy(stage(slabs_ - 1), slabs_ * Tile::kDepth);
      b.start_padding_copy(stage(slabs_ - 1) + Tile::kFirstColumnSlot, slabs_ * Tile::kDepth);
    }
#pragma unroll 1
    while (slab_ < 0) advance();
  }

  __device__ bool has_slab() const { return slab_ < slabs_; }
  __device__ int slab() const { return slab_; }
  __device__ const T* entries() const { return stage(slab_); }

  __device__ int words() const { return words_; }
  __device__ int rim_terms() const {
    return Tile::kRim > 0 ? max(words_ - slabs_ * Tile::kDepth, 0) : 0;
  }
  __device__ const T* last_slab() const { return stage(slabs_ - 1); }
  __device__ bool holds_every_slab() const { return slabs_ <= Tile::kStages; }
  // Only while it holds every slab.
  __device__ const T* chunk_in_place(unsigned chunk) const {
    constexpr unsigned kChunks = Tile::kDepth / Tile::kChunk;
    if (Tile::kRim > 0 && chunk == slabs_ * kChunks) return last_slab() + Tile::kDepth;
    return stages_ + chunk / kChunks * Tile::kStageSize + chunk % kChunks * Tile::kChunk;
  }

  // A barrier: the whole block must call it.
  __device__ void advance() {
    await_copy_groups<Tile::kStages - 2>();
    __syncthreads();
    if (const int next = slab_ + Tile::kStages; next < slabs_) {
      a.start_slab_copy(stage(next), next);
      b.start_slab_copy(stage(next) + Tile::kFirstColumnSlot, next);
    }
    close_copy_group();
    ++slab_;
  }

  Panel<Tile, false> a;
  Panel<Tile, true> b;

 private:
  __device__ Pipeline(const TiledLaunch& launch, const TileNumber& tile, int first_word, int words,
                      T* stages)
      : a(launch.pass.product.a, launch.a, first_word, words, tile.batch, tile.down),
        b(launch.pass.product.b, launch.b, first_word, words, tile.batch, tile.across),
        stages_(stages),
        words_(words),
        slabs_(pieces_of<unsigned>(words, Tile::kDepth, Tile::kRim)) {}

  __device__ T* stage(unsigned slab) const {
    return stages_ + slab % Tile::kStages * Tile::kStageSize;
  }

  T* stages_;
  int words_;
  int slabs_;
  int slab_ = -Tile::kStages;
};

}  // namespace tropical::cuda
