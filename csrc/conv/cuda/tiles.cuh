// The tiled kernel of convolutions, and how it stores its results. tiling.h says who takes what.
#pragma once

#include "conv/cuda/folding.cuh"
#include "conv/cuda/staging.cuh"

namespace tropical::conv {

// Few outputs need it, so it stays out of the unrolled code.
inline __device__ __noinline__ int first_k_of(const Convolution& convolution, int column, int row,
                                              int depth) {
  return convolution.first_k({.along = {column, row, depth}});
}

template <class Reducer, int Filters, int Runs>
class Writer : TilePlace {
  using Entry = typename Reducer::Entry;
  using State = typename Reducer::State;

 public:
  __device__ Writer(const TilePlace& place)
      : TilePlace(place), reducer_(structured::reducer_for<Reducer>(arrays_)) {}

  __device__ __forceinline__ void store(State (&states)[Runs][Filters][kRunLength]) const {
    const Point corner{first_image_, group_ * convolution_.filters + first_filter_};
    const int step = column_step();
    Run runs[Runs];
    int columns[Runs];
    cuda::unrolled<Runs>([&](int r) {
      const Run run = run_of(r);
      runs[r] = {first_column_ + run.column, first_row_ + run.row, run.image};
      columns[r] = columns_from(run);
    });
    const auto exists = [&](int r, int f, int j) {
      return (own_filter_ + f < filters()) & (j * step < columns[r]);
    };
    const auto offset = [&](const Point& strides, int r, int f, int j) {
      return near_offset(strides, runs[r].image, own_filter_ + f, runs[r].column + j * step,
                         runs[r].row, depth_);
    };

    for_each_output<Runs, Filters>([&](int r, int f, int j) {
      structured::complete_if_empty(reducer_, arrays_, states[r][f][j], [&] {
        return first_k_of(convolution_, runs[r].column + j * step, runs[r].row, depth_);
      });
    });
    if (arrays_.addend != nullptr) {
      const Point& strides = convolution_.addend_strides;
      const Entry* const addend =
          cuda::pinned_pointer(static_cast<const Entry*>(arrays_.addend) + corner.offset(strides));
      for_each_output<Runs, Filters>([&](int r, int f, int j) {
        const Entry entry = addend[exists(r, f, j) ? offset(strides, r, f, j) : 0];
        reducer_.include(states[r][f][j], reducer_.read(entry));
      });
    }

    const Point& strides = convolution_.output_strides;
    const Size origin = corner.offset(strides);
    if (!Reducer::kIdempotent || !tiling_.stores_vectors) {
      return store_each(reducer_, arrays_.to, origin, [&](const auto& store) {
        for_each_output<Runs, Filters>([&](int r, int f, int j) {
          store(offset(strides, r, f, j), states[r][f][j], exists(r, f, j));
        });
      });
    }
    const auto write = [&]<class T>(T* array, const auto& entry_of) {
      array = cuda::pinned_pointer(array + origin);
      cuda::unrolled<Runs * Filters>([&](int i) {
        const int r = i / Filters;
        const int f = i % Filters;
        cuda::Vector<T, kRunLength> vector;
        cuda::unrolled<kRunLength>([&](int j) { vector.entries[j] = entry_of(states[r][f][j]); });
        if (exists(r, f, 0)) cuda::store_vector(array + offset(strides, r, f, 0), vector);
      });
    };
    write(static_cast<Entry*>(arrays_.to.values),
          [&](State state) { return reducer_.store(state); });
    if constexpr (kHasIndex<Reducer>) {
      arrays_.to.indices.visit([&](auto* indices) {
        write(indices, [&](State best) {
          return reducer_.scoring.has_winner(best.score) ? best.k : int{kNoWinner};
        });
      });
    }
  }

 private:
  Reducer reducer_;
};

// More blocks hide each other's staging better, but only the lightest have the registers.
template <class Reducer, int Filters>
constexpr int kResidentTiles =
    Filters == 1 && !kHasIndex<Reducer> && sizeof(typename Reducer::Value) == 4 ? 3 : 2;

template <class Reducer, int Filters, int Runs>
__global__ void __launch_bounds__(kTileThreads, kResidentTiles<Reducer, Filters>)
    convolve_tiles(const __grid_constant__ TileLaunch launch) {
  extern __shared__ __align__(32) unsigned char staged_slab[];
  auto* const shared = reinterpret_cast<typename Reducer::Value*>(staged_slab);
  const TilePlace place(launch, Filters);
  const Stager<Reducer, Filters> stager(place, shared);
  const Folder<Reducer, Filters, Runs> folder(place, shared);

  typename Reducer::State states[Runs][Filters][kRunLength];
  for_each_output<Runs, Filters>([&](int r, int f, int j) { states[r][f][j] = Reducer::empty(); });
  const Tiling& tiling = launch.tiling;
  const int planes = launch.convolution.channels * launch.convolution.axes[2].taps;
  const int rows = launch.convolution.axes[1].taps;
  for (int plane = 0; plane < planes; plane += tiling.slab_planes) {
    for (int row = 0; row < rows; row += tiling.slab_rows) {
      const Slab slab{plane, min(tiling.slab_planes, planes - plane), row,
                      min(tiling.slab_rows, rows - row)};
      if (plane + row > 0) __syncthreads();
      folder.fold(slab, stager.stage(slab), states);
    }
  }
  Writer<Reducer, Filters, Runs>(place).store(states);
}

}  // namespace tropical::conv
