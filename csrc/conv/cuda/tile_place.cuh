// Where a block's tile lies in the convolution, and a thread's runs in the tile. See tiling.h.
#pragma once

#include "conv/cuda/tiling.h"
#include "platform/cuda/ptx.cuh"
#include "structured/reductions.h"

namespace tropical::conv {

struct TileLaunch {
  structured::ProductArrays arrays;
  Convolution convolution;
  Tiling tiling;
};

// A run's place in the block.
struct Run {
  int column;
  int row;
  int image;
};

struct Slab {
  int first_plane;
  int planes;
  int first_row;
  int rows;
};

// Calls body(run, filter, column) for each of a thread's outputs.
template <int Runs, int Filters, class Body>
__device__ __forceinline__ void for_each_output(const Body& body) {
  cuda::unrolled<Runs * Filters * kRunLength>(
      [&](int i) { body(i / kRunLength / Filters, i / kRunLength % Filters, i % kRunLength); });
}

// The base of the kernel's three stages.
class TilePlace {
 public:
  __device__ TilePlace(const TileLaunch& launch, int own_filters)
      : arrays_(launch.arrays),
        convolution_(launch.convolution),
        tiling_(launch.tiling),
        own_filters_(own_filters) {
    int rest = blockIdx.x;
    const auto take = [&](int axis) {
      const auto [outer, place] = tiling_.blocks_along[axis].divide(rest);
      rest = outer;
      return place;
    };
    first_filter_ = Size{take(0)} * tiling_.filters;
    first_column_ = take(1) * tiling_.runs.value() * kRunLength;
    first_row_ = take(2) * tiling_.rows.value();
    depth_ = take(3);
    group_ = take(4);
    first_image_ = Size{rest} * tiling_.images;

    // The threads that only fill the last warp repeat the last filters, and store nothing.
    own_filter_ = min(tiling_.group_threads.divide(threadIdx.x).quotient * own_filters,
                      tiling_.filters - own_filters);
  }

 protected:
  // Runs past the block's last have an image that it lacks.
  __device__ Run run_of(int r) const {
    // Otherwise the compiler computes all that follows from it at the start, and spills that.
    int thread = threadIdx.x;
    asm volatile("" : "+r"(thread));
    const int member = tiling_.group_threads.divide(thread).remainder;
    const auto [line, run] = tiling_.runs.divide(member + r * tiling_.group_threads.value());
    const auto [image, row] = tiling_.rows.divide(line);
    return {tiling_.slides ? run * kRunLength : run, row, image};
  }

  // From a run's first output to the end of its row. 0 if the run lies outside the outputs.
  __device__ int columns_from(const Run& run) const {
    const bool is_spare =
        threadIdx.x * own_filters_ >= tiling_.group_threads.value() * tiling_.filters;
    const bool exists = !is_spare & (run.image < images()) &
                        (first_row_ + run.row < int(convolution_.axes[1].outputs));
    return exists ? int(convolution_.axes[0].outputs) - first_column_ - run.column : 0;
  }

  __device__ int images() const {
    return min<Size>(convolution_.images - first_image_, tiling_.images);
  }
  __device__ int filters() const {
    return min<Size>(convolution_.filters - first_filter_, tiling_.filters);
  }
  __device__ int column_step() const { return tiling_.slides ? 1 : tiling_.runs.value(); }
  __device__ int stride(int axis) const { return convolution_.axes[axis].stride; }
  __device__ int dilation(int axis) const { return convolution_.axes[axis].dilation; }
  __device__ int taps(int axis) const { return convolution_.axes[axis].taps; }

  __device__ int input_of(int axis, int output, int tap) const {
    return output * stride(axis) + tap * dilation(axis) - int(convolution_.axes[axis].padding);
  }
  __device__ bool has(int axis, int input) const {
    return unsigned(input) < unsigned(convolution_.axes[axis].inputs);
  }

  __device__ int first_k(const Slab& slab) const {
    return (slab.first_plane * taps(1) + slab.first_row) * taps(0);
  }

  // From the block's first image and channel. It may wrap where the place lies outside the tensor.
  static __device__ unsigned near_offset(const Point& strides, int image, int channel, int column,
                                         int row, int depth) {
    return Point{image, channel, {column, row, depth}}.offset_in<unsigned>(strides);
  }

  const structured::ProductArrays& arrays_;
  const Convolution& convolution_;
  const Tiling& tiling_;
  Size first_filter_;  // In the group.
  Size first_image_;
  int first_column_;
  int first_row_;
  int depth_;
  int group_;
  int own_filter_;  // In the block.
  int own_filters_;
};

}  // namespace tropical::conv
