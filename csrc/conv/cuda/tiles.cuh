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

// Few outputs need it, so it stays out of the unrolled code.
inline __device__ __noinline__ int first_k_of(const Convolution& convolution, int column, int row,
                                              int depth) {
  return convolution.first_k({.along = {column, row, depth}});
}

template <class Reducer, int Filters, int Runs>
class TileThread {
  using Entry = typename Reducer::Entry;
  using Score = typename Reducer::Value;
  using State = typename Reducer::State;
  using Scores = cuda::Vector<Score, kRunLength>;
  using Weights = cuda::Vector<Score, Filters>;

  static constexpr int kVectorsInFlight = sizeof(Score) == 4 ? 5 : 2;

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
    first_filter_ = Size{take(0)} * tiling_.filters;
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
    const bool has_filters = own_filter_ < tiling_.filters;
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

  // From the block's first image and channel. It may wrap where the place lies outside the tensor.
  static __device__ unsigned near_offset(const Point& strides, int image, int channel, int column,
                                         int row, int depth) {
    return Point{image, channel, {column, row, depth}}.offset_in<unsigned>(strides);
  }

  __device__ __forceinline__ void stage_inputs(const Slab& slab) const {
    const Point& strides = convolution_.input_strides;
    const Entry* const corner =
        cuda::pinned_pointer(static_cast<const Entry*>(arrays_.a) +
                             Point{first_image_, group_ * convolution_.channels}.offset(strides));
    const int images = min<Size>(convolution_.images - first_image_, tiling_.images);
    const int top = input_of(1, first_row_, slab.first_row);
    const int left = input_of(0, first_column_, 0);
    const auto load = [&](int number) {
      const auto [line, vector] = tiling_.staged_vectors.divide(number);
      const auto [picture, staged_row] = tiling_.staged_rows.divide(line);
      const auto [plane, image] = tiling_.staged_images.divide(picture);
      const auto [channel, depth_tap] = tiling_.depth_taps.divide(slab.first_plane + plane);
      const int depth = input_of(2, depth_, depth_tap);
      const int row = top + staged_row;
      const int column = left + vector * kRunLength;
      const bool has_line = (image < images) & has(2, depth) & has(1, row);
      const unsigned offset = near_offset(strides, image, channel, column, row, depth);
      Scores scores;
      cuda::unrolled<kRunLength>([&](int j) {
        const Entry* const entry = corner + (offset + j * unsigned(strides.along[0]));
        scores.entries[j] =
            has_line & has(0, column + j) ? reducer_.read(cuda::load_read_only(entry)) : padding();
      });
      return scores;
    };
    copy<kVectorsInFlight>(slab.planes * tiling_.plane_entries() / kRunLength, load,
                           [&](int number, const Scores& scores) {
                             reinterpret_cast<Scores*>(inputs_)[number] = scores;
                           });
  }

  // They lie term by term, with the filters innermost. Returns whether a term in the padding could
  // count, as with a weight of NaN, or a negative one in max_times.
  __device__ __forceinline__ bool stage_weights(const Slab& slab) const {
    const Entry* const corner = cuda::pinned_pointer(
        static_cast<const Entry*>(arrays_.b) +
        (group_ * convolution_.filters + first_filter_) * tiling_.terms + first_k(slab));
    const int last_filter = min<Size>(convolution_.filters - first_filter_, tiling_.filters) - 1;
    const int last_k = slab.planes * slab.rows * taps(0) - 1;
    bool padding_counts = false;
    const auto load = [&](int number) {
      const auto [filter, k] = tiling_.slab_terms.divide(number);
      const unsigned offset = min(filter, last_filter) * tiling_.terms + min(k, last_k);
      return reducer_.read(cuda::load_read_only(corner + offset));
    };
    copy<Runs == 1 ? 8 : 1>(
        tiling_.filters * tiling_.slab_terms.value(), load, [&](int number, Score weight) {
          const auto [filter, k] = tiling_.slab_terms.divide(number);
          weights_[k * tiling_.weight_pitch + filter] = weight;
          if constexpr (Reducer::kIdempotent) {
            padding_counts |= reducer_.scoring.term(padding(), weight) != padding();
          }
        });
    return padding_counts && tiling_.is_padded;
  }

  // The block calls store(number, load(number)) for each number below `count`.
  template <int InFlight, class Load, class Store>
  static __device__ __forceinline__ void copy(int count, const Load& load, const Store& store) {
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += InFlight * blockDim.x) {
      const auto number = [&](int i) { return min<int>(first + i * blockDim.x, count - 1); };
      decltype(load(0)) loaded[InFlight];
      cuda::unrolled<InFlight>([&](int i) { loaded[i] = load(number(i)); });
      cuda::unrolled<InFlight>([&](int i) {
        if (i == 0 || first + i * blockDim.x < count) store(number(i), loaded[i]);
      });
    }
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
            structured::add_unrounded(reducer_, states[r][f][j], x, weight.entries[f], k);
          });
          weights += tiling_.weight_pitch;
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
      for (int tap = 0; tap < taps(0); ++tap, ++k, weights += tiling_.weight_pitch) {
        const auto weight = *reinterpret_cast<const Weights*>(weights);
        cuda::unrolled<Runs>([&](int r) {
          const bool has_row = has_plane && has(1, input_of(1, first_row_ + runs[r].row, row));
          const int column = input_of(0, first_column_ + runs[r].column, tap);
          const Score* const x = inputs_ + staged_offset(runs[r]) + offset + tap * dilation(0);
          cuda::unrolled<kRunLength>([&](int j) {
            const Score input = x[j * step];
            if (!has_row || !has(0, column + j * step)) return;
            cuda::unrolled<Filters>([&](int f) {
              structured::add_unrounded(reducer_, states[r][f][j], input, weight.entries[f], k);
            });
          });
        });
        if (kSettles<Reducer> && (k + 1) % kTermsBetweenSettling == 0) {
          for_each_state([&](int r, int f, int j) { settle(reducer_, states[r][f][j]); });
        }
      }
    });
  }

  __device__ __forceinline__ void store(State (&states)[Runs][Filters][kRunLength]) const {
    const Point corner{first_image_, group_ * convolution_.filters + first_filter_};
    const int images = min<Size>(convolution_.images - first_image_, tiling_.images);
    const int filters =
        min<Size>(convolution_.filters - first_filter_, tiling_.filters) - own_filter_;
    const int step = column_step();
    Run runs[Runs];
    int columns[Runs];  // From the run's first to the end of its row.
    cuda::unrolled<Runs>([&](int r) {
      const auto [column, row, image] = run_of(r);
      runs[r] = {first_column_ + column, first_row_ + row, image};
      const bool has_run = (image < images) & (runs[r].row < int(convolution_.axes[1].outputs));
      columns[r] = has_run ? int(convolution_.axes[0].outputs) - runs[r].column : 0;
    });
    const auto exists = [&](int r, int f, int j) {
      return (f < filters) & (j * step < columns[r]);
    };
    const auto offset = [&](const Point& strides, int r, int f, int j) {
      return near_offset(strides, runs[r].image, own_filter_ + f, runs[r].column + j * step,
                         runs[r].row, depth_);
    };

    for_each_state([&](int r, int f, int j) {
      structured::complete_if_empty(reducer_, arrays_, states[r][f][j], [&] {
        return first_k_of(convolution_, runs[r].column + j * step, runs[r].row, depth_);
      });
    });
    if (arrays_.addend != nullptr) {
      const Point& strides = convolution_.addend_strides;
      const Entry* const addend =
          cuda::pinned_pointer(static_cast<const Entry*>(arrays_.addend) + corner.offset(strides));
      for_each_state([&](int r, int f, int j) {
        const Entry entry = addend[exists(r, f, j) ? offset(strides, r, f, j) : 0];
        reducer_.include(states[r][f][j], reducer_.read(entry));
      });
    }

    const Point& strides = convolution_.output_strides;
    const Size origin = corner.offset(strides);
    if (!Reducer::kIdempotent || !tiling_.stores_vectors) {
      return store_each(reducer_, arrays_.to, origin, [&](const auto& store) {
        for_each_state([&](int r, int f, int j) {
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

// Blocks hide each other's staging, so it takes as many as its states and inputs leave registers
// for.
template <class Reducer, int Filters, int Runs>
TT_INLINE constexpr int resident_tiles() {
  constexpr Size kBytes =
      Filters * sizeof(typename Reducer::State) + 2 * sizeof(typename Reducer::Value);
  constexpr Size kRegisters = Runs * kRunLength * kBytes / sizeof(int);
  return kRegisters <= 48 ? 4 : kRegisters <= 64 ? 3 : 2;
}

template <class Reducer, int Filters, int Runs, int Less = 0>
__global__ void __launch_bounds__(kTileThreads, resident_tiles<Reducer, Filters, Runs>() - Less)
    convolve_tiles(const __grid_constant__ TileLaunch launch) {
  extern __shared__ __align__(32) unsigned char staged_slab[];
  TileThread<Reducer, Filters, Runs>(launch,
                                     reinterpret_cast<typename Reducer::Value*>(staged_slab))
      .run();
}

}  // namespace tropical::conv
