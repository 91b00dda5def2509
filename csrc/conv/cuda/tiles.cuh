// The tiled kernel of convolutions. tiling.h says who takes what.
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

template <class Reducer, int Filters, int Runs>
class TileThread {
  using Entry = typename Reducer::Entry;
  using Score = typename Reducer::Value;
  using State = typename Reducer::State;
  using Scores = cuda::Vector<Score, kRunLength>;
  using Weights = cuda::Vector<Score, Filters>;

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

 public:
  __device__ TileThread(const TileLaunch& launch, Score* shared)
      : arrays_(launch.arrays),
        convolution_(launch.convolution),
        tiling_(launch.tiling),
        reducer_(structured::reducer_for<Reducer>(launch.arrays)),
        inputs_(shared),
        weights_(shared + tiling_.slab_planes * tiling_.plane_entries()) {
    int rest = blockIdx.x;
    const auto take = [&](int axis) {
      const auto [outer, place] = tiling_.blocks_along[axis].divide(rest);
      rest = outer;
      return place;
    };
    first_filter_ = Size{take(0)} * tiling_.filters.value();
    first_column_ = take(1) * tiling_.runs.value() * kRunLength;
    first_row_ = take(2) * tiling_.rows.value();
    depth_ = take(3);
    group_ = take(4);
    first_image_ = Size{rest} * tiling_.images;

    const auto [group, member] = tiling_.group_threads.divide(threadIdx.x);
    own_filter_ = group * Filters;
    member_ = member;
  }

  __device__ __forceinline__ void run() {
    State states[Runs][Filters][kRunLength];
    for_each_state([&](int r, int f, int j) { states[r][f][j] = Reducer::empty(); });
    const int planes = convolution_.channels * convolution_.axes[2].taps;
    const int rows = convolution_.axes[1].taps;
    const bool has_filters = own_filter_ < tiling_.filters.value();
    for (int plane = 0; plane < planes; plane += tiling_.slab_planes) {
      for (int row = 0; row < rows; row += tiling_.slab_rows) {
        const Slab slab{plane, min(tiling_.slab_planes, planes - plane), row,
                        min(tiling_.slab_rows, rows - row)};
        if (plane + row > 0) __syncthreads();
        stage_inputs(slab);
        const bool needs_masks = __syncthreads_or(stage_weights(slab));
        if (!has_filters) continue;
        if constexpr (Reducer::kIdempotent) {
          if (tiling_.slides && !needs_masks) {
            slide(slab, states);
            continue;
          }
        }
        fold_masked(slab, states);
      }
    }
    if (has_filters) store(states);
  }

 private:
  template <class Body>
  static __device__ __forceinline__ void for_each_state(const Body& body) {
    cuda::unrolled<Runs * Filters * kRunLength>(
        [&](int i) { body(i / kRunLength / Filters, i / kRunLength % Filters, i % kRunLength); });
  }

  // Runs past the block's last have an image that it lacks.
  __device__ Run run_of(int r) const {
    const auto [line, run] = tiling_.runs.divide(member_ + r * tiling_.group_threads.value());
    const auto [image, row] = tiling_.rows.divide(line);
    return {tiling_.slides ? run * kRunLength : run, row, image};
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

  __device__ int staged_offset(const Run& run) const {
    const int line =
        min(run.image, tiling_.images - 1) * tiling_.staged_rows.value() + run.row * stride(1);
    return line * tiling_.pitch() + run.column * stride(0);
  }

  // What the padding holds, although it counts only if no term with it can win.
  static __device__ Score padding() { return lowest<Entry>(); }

  __device__ __forceinline__ void stage_inputs(const Slab& slab) const {
    constexpr int kInFlight = 4;
    const Point& strides = convolution_.input_strides;
    const Entry* const corner = static_cast<const Entry*>(arrays_.a) +
                                first_image_ * strides.image +
                                group_ * convolution_.channels * strides.channel;
    const int images = min<Size>(convolution_.images - first_image_, tiling_.images);
    const int count = slab.planes * tiling_.plane_entries() / kRunLength;
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += kInFlight * blockDim.x) {
      Scores scores[kInFlight];
      cuda::unrolled<kInFlight>([&](int i) {
        const int number = first + i * blockDim.x;
        const auto [line, vector] = tiling_.staged_vectors.divide(number);
        const auto [picture, staged_row] = tiling_.staged_rows.divide(line);
        const auto [plane, image] = tiling_.staged_images.divide(picture);
        const auto [channel, depth_tap] = tiling_.depth_taps.divide(slab.first_plane + plane);
        const int depth = input_of(2, depth_, depth_tap);
        const int row = input_of(1, first_row_, slab.first_row) + staged_row;
        const int column = input_of(0, first_column_, 0) + vector * kRunLength;
        const bool has_line = number < count && image < images && has(2, depth) && has(1, row);
        const Entry* const source =
            corner + Point{image, channel, {column, row, depth}}.offset(strides);
        cuda::unrolled<kRunLength>([&](int j) {
          scores[i].entries[j] =
              has_line && has(0, column + j)
                  ? reducer_.read(cuda::load_read_only(source + j * strides.along[0]))
                  : padding();
        });
      });
      cuda::unrolled<kInFlight>([&](int i) {
        const int number = first + i * blockDim.x;
        if (number < count) reinterpret_cast<Scores*>(inputs_)[number] = scores[i];
      });
    }
  }

  // They lie term by term, with the filters innermost. Returns whether a term in the padding could
  // count, as with a weight of NaN, or a negative one in max_times.
  __device__ __forceinline__ bool stage_weights(const Slab& slab) const {
    const Size terms = convolution_.terms();
    const Entry* const corner = static_cast<const Entry*>(arrays_.b) +
                                (group_ * convolution_.filters + first_filter_) * terms +
                                first_k(slab);
    const int last = min<Size>(convolution_.filters - first_filter_, tiling_.filters.value()) - 1;
    const int count = slab.planes * slab.rows * taps(0) * tiling_.filters.value();
    bool padding_counts = false;
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const auto [k, filter] = tiling_.filters.divide(i);
      const Score weight =
          reducer_.read(cuda::load_read_only(corner + min(filter, last) * terms + k));
      weights_[i] = weight;
      if constexpr (Reducer::kIdempotent) {
        padding_counts |= reducer_.scoring.term(padding(), weight) != padding();
      }
    }
    return padding_counts && tiling_.is_padded;
  }

  __device__ int first_k(const Slab& slab) const {
    return (slab.first_plane * taps(1) + slab.first_row) * taps(0);
  }

  // Calls body(plane, row, the offset of its inputs) for each row of the window in the slab.
  template <class Body>
  __device__ __forceinline__ void for_each_row(const Slab& slab, const Body& body) const {
    const int row_step = dilation(1) * tiling_.pitch();
#pragma unroll 1
    for (int plane = 0; plane < slab.planes; ++plane) {
      int offset = plane * tiling_.plane_entries();
#pragma unroll 1
      for (int row = 0; row < slab.rows; ++row, offset += row_step) {
        body(slab.first_plane + plane, slab.first_row + row, offset);
      }
    }
  }

  // Each vector of inputs is loaded once for a row of the window, and serves up to seven taps.
  __device__ __forceinline__ void slide(const Slab& slab,
                                        State (&states)[Runs][Filters][kRunLength]) const {
    const Score* starts[Runs];
    cuda::unrolled<Runs>([&](int r) { starts[r] = inputs_ + staged_offset(run_of(r)); });
    const Score* weights = weights_ + own_filter_;
    const int columns = taps(0);
    int k = first_k(slab);
    for_each_row(slab, [&](int /*plane*/, int /*row*/, int offset) {
      Scores even[Runs];
      Scores odd[Runs];
      const auto load = [&](Scores(&vectors)[Runs], int tap) {
        cuda::unrolled<Runs>([&](int r) {
          vectors[r] = *reinterpret_cast<const Scores*>(starts[r] + offset + tap);
        });
      };
      // Returns whether the row has further taps.
      const auto take_four = [&](const Scores(&near)[Runs], Scores(&far)[Runs], int first) {
        load(far, first + kRunLength);
#pragma unroll
        for (int tap = 0; tap < kRunLength; ++tap) {
          const auto weight = *reinterpret_cast<const Weights*>(weights);
          for_each_state([&](int r, int f, int j) {
            const Score x = (tap + j < kRunLength ? near : far)[r].entries[(tap + j) % kRunLength];
            reducer_.add(states[r][f][j], x, weight.entries[f], k);
          });
          weights += tiling_.filters.value();
          ++k;
          if (first + tap + 1 == columns) return false;
        }
        return true;
      };
      load(even, 0);
#pragma unroll 1
      for (int tap = 0; take_four(even, odd, tap) && take_four(odd, even, tap + kRunLength);) {
        tap += 2 * kRunLength;
      }
    });
  }

  // For any stride, dilation, reducer and weights: terms in the padding are left out one by one.
  __device__ __forceinline__ void fold_masked(const Slab& slab,
                                              State (&states)[Runs][Filters][kRunLength]) const {
    Run runs[Runs];
    cuda::unrolled<Runs>([&](int r) { runs[r] = run_of(r); });
    const Score* weights = weights_ + own_filter_;
    const int step = column_step() * stride(0);
    int k = first_k(slab);
    for_each_row(slab, [&](int plane, int row, int offset) {
      const bool has_plane =
          has(2, input_of(2, depth_, tiling_.depth_taps.divide(plane).remainder));
#pragma unroll 1
      for (int tap = 0; tap < taps(0); ++tap, ++k, weights += tiling_.filters.value()) {
        const auto weight = *reinterpret_cast<const Weights*>(weights);
        cuda::unrolled<Runs>([&](int r) {
          const bool has_row = has_plane && has(1, input_of(1, first_row_ + runs[r].row, row));
          const int column = input_of(0, first_column_ + runs[r].column, tap);
          const Score* const x = inputs_ + staged_offset(runs[r]) + offset + tap * dilation(0);
          cuda::unrolled<kRunLength>([&](int j) {
            const Score input = x[j * step];
            if (!has_row || !has(0, column + j * step)) return;
            cuda::unrolled<Filters>(
                [&](int f) { reducer_.add(states[r][f][j], input, weight.entries[f], k); });
          });
        });
        if (kSettles<Reducer> && (k + 1) % kTermsBetweenSettling == 0) {
          for_each_state([&](int r, int f, int j) { settle(reducer_, states[r][f][j]); });
        }
      }
    });
  }

  // The loop is rolled to keep the kernel small, so the states move up as it goes.
  __device__ __forceinline__ void store(State (&states)[Runs][Filters][kRunLength]) const {
#pragma unroll 1
    for (int i = 0; i < Runs * Filters; ++i) {
      const Run run = run_of(i / Filters);
      const Size filter = first_filter_ + own_filter_ + i % Filters;
      const Point first{first_image_ + run.image,
                        group_ * convolution_.filters + filter,
                        {first_column_ + run.column, first_row_ + run.row, depth_}};
      if (run.image < tiling_.images && first.image < convolution_.images &&
          filter < convolution_.filters && first.along[1] < convolution_.axes[1].outputs) {
        store_run(first, states[0][0]);
      }
      cuda::unrolled<(Runs * Filters - 1) * kRunLength>([&](int number) {
        const int to = number / kRunLength;
        const int j = number % kRunLength;
        states[to / Filters][to % Filters][j] = states[(to + 1) / Filters][(to + 1) % Filters][j];
      });
    }
  }

  __device__ __forceinline__ void store_run(const Point& first, State (&run)[kRunLength]) const {
    const Size offset = first.offset(convolution_.output_strides);
    const Size addend_offset = first.offset(convolution_.addend_strides);
    const int step = column_step();
    const int columns = convolution_.axes[0].outputs - first.along[0];
    if constexpr (Reducer::kIdempotent) {
      bool is_whole = step == 1 && convolution_.output_strides.along[0] == 1 &&
                      columns >= kRunLength && offset % kRunLength == 0;
      using Operation = typename decltype(reducer_.scoring)::Operation;
      if constexpr (!structured::kEmptyIsZero<Operation>) {
        for (const State& state : run) is_whole = is_whole && Reducer::score(state) != padding();
      }
      if (is_whole) return store_vectors(offset, addend_offset, run);
    }
#pragma unroll 1
    for (int column = 0; column < min(columns, kRunLength * step); column += step) {
      structured::complete(reducer_, arrays_,
                           addend_offset + column * convolution_.addend_strides.along[0], run[0],
                           [&] {
                             Point output = first;
                             output.along[0] += column;
                             return convolution_.first_k(output);
                           });
      structured::store_one(reducer_, arrays_.to,
                            offset + column * convolution_.output_strides.along[0], run[0]);
      cuda::unrolled<kRunLength - 1>([&](int j) { run[j] = run[j + 1]; });
    }
  }

  __device__ __forceinline__ void store_vectors(Size offset, Size addend_offset,
                                                State (&run)[kRunLength]) const {
    if (const auto* const addend = static_cast<const Entry*>(arrays_.addend)) {
      cuda::unrolled<kRunLength>([&](int j) {
        const Entry entry = addend[addend_offset + j * convolution_.addend_strides.along[0]];
        reducer_.include(run[j], reducer_.read(entry));
      });
    }
    const auto write = [&]<class T>(T* array, const auto& entry_of) {
      cuda::Vector<T, kRunLength> vector;
      cuda::unrolled<kRunLength>([&](int j) { vector.entries[j] = entry_of(run[j]); });
      *reinterpret_cast<decltype(vector)*>(array + offset) = vector;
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

  const structured::ProductArrays& arrays_;
  const Convolution& convolution_;
  const Tiling& tiling_;
  Reducer reducer_;
  Score* inputs_;
  Score* weights_;
  Size first_filter_;  // In the group.
  Size first_image_;
  int first_column_;
  int first_row_;
  int depth_;
  int group_;
  int own_filter_;  // In the block.
  int member_;
};

template <class Reducer, int Filters, int Runs>
__global__ void __launch_bounds__(kTileThreads, 2)
    convolve_tiles(const __grid_constant__ TileLaunch launch) {
  extern __shared__ __align__(32) unsigned char staged_slab[];
  TileThread<Reducer, Filters, Runs>(launch,
                                     reinterpret_cast<typename Reducer::Value*>(staged_slab))
      .run();
}

}  // namespace tropical::conv
