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
  using States = State[Runs][Filters][kRunLength];
  using Operation = typename decltype(Reducer::scoring)::Operation;

  static constexpr int kScoreBytes = sizeof(Score);
  static constexpr bool kComparesBits =
      is_same_v<State, float> && (is_same_v<Operation, Plus> || is_same_v<Operation, Times>);
  static constexpr int kVectorsInFlight = sizeof(Score) == 4 ? (Filters > 1 ? 8 : 5) : 2;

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

  // A row of the window, within a slab.
  struct Cursor {
    int offset;  // Of its inputs.
    int plane;
    int row;
    int k;
    int weights;  // Likewise.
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

    // The threads that only fill the last warp repeat the last filters, and store nothing.
    own_filter_ = min(tiling_.group_threads.divide(threadIdx.x).quotient * Filters,
                      tiling_.filters - Filters);
  }

  __device__ __forceinline__ void run() {
    States states;
    for_each_state([&](int r, int f, int j) { states[r][f][j] = Reducer::empty(); });
    const int planes = convolution_.channels * convolution_.axes[2].taps;
    const int rows = convolution_.axes[1].taps;
    for (int plane = 0; plane < planes; plane += tiling_.slab_planes) {
      for (int row = 0; row < rows; row += tiling_.slab_rows) {
        const Slab slab{plane, min(tiling_.slab_planes, planes - plane), row,
                        min(tiling_.slab_rows, rows - row)};
        if (plane + row > 0) __syncthreads();
        stage_inputs(slab);
        const bool needs_masks = __syncthreads_or(stage_weights(slab));
        if constexpr (Reducer::kIdempotent) {
          if (tiling_.slides && !needs_masks) {
            slide_through(slab, states);
            continue;
          }
        }
        fold_masked(slab, states);
      }
    }
    store(states);
  }

 private:
  template <int Some = Runs, class Body>
  static __device__ __forceinline__ void for_each_state(const Body& body) {
    cuda::unrolled<Some * Filters * kRunLength>(
        [&](int i) { body(i / kRunLength / Filters, i / kRunLength % Filters, i % kRunLength); });
  }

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
    const bool is_spare = threadIdx.x * Filters >= tiling_.group_threads.value() * tiling_.filters;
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
    const int top = input_of(1, first_row_, slab.first_row);
    const int left = input_of(0, first_column_, 0);
    const Entry outside = reducer_.scoring.from_score(padding());
    const auto load = [&](int number) {
      const auto [line, vector] = tiling_.staged_vectors.divide(number);
      const auto [picture, staged_row] = tiling_.staged_rows.divide(line);
      const auto [plane, image] = tiling_.staged_images.divide(picture);
      const auto [channel, depth_tap] = tiling_.depth_taps.divide(slab.first_plane + plane);
      const int depth = input_of(2, depth_, depth_tap);
      const int row = top + staged_row;
      const int column = left + vector * kRunLength;
      const bool has_line = (image < images()) & has(2, depth) & has(1, row);
      const unsigned offset = near_offset(strides, image, channel, column, row, depth);
      cuda::Vector<Entry, kRunLength> entries;
      cuda::unrolled<kRunLength>([&](int j) {
        const Entry* const entry = corner + (offset + j * unsigned(strides.along[0]));
        entries.entries[j] = has_line & has(0, column + j) ? cuda::load_read_only(entry) : outside;
      });
      return entries;
    };
    copy<kVectorsInFlight>(slab.planes * tiling_.plane_entries() / kRunLength, load,
                           [&](int number, const auto& entries) {
                             reinterpret_cast<Scores*>(inputs_)[number] = scores_of(entries);
                           });
  }

  template <int Count>
  __device__ __forceinline__ auto scores_of(const cuda::Vector<Entry, Count>& entries) const {
    cuda::Vector<Score, Count> scores;
    cuda::unrolled<Count>([&](int i) { scores.entries[i] = reducer_.read(entries.entries[i]); });
    return scores;
  }

  // They lie term by term, with the filters innermost. Returns whether a term in the padding could
  // count, as with a weight of NaN, or a negative one in max_times.
  __device__ __forceinline__ bool stage_weights(const Slab& slab) const {
    const Entry* const corner = cuda::pinned_pointer(
        static_cast<const Entry*>(arrays_.b) +
        (group_ * convolution_.filters + first_filter_) * tiling_.terms + first_k(slab));
    constexpr int kAtOnce = min(Filters, kRunLength);
    const int last_k = slab.planes * slab.rows * taps(0) - 1;
    const auto load = [&](int number) {
      const auto [part, k] = tiling_.slab_terms.divide(number);
      cuda::Vector<Entry, kAtOnce> entries;
      cuda::unrolled<kAtOnce>([&](int i) {
        const unsigned offset =
            min(part * kAtOnce + i, filters() - 1) * tiling_.terms + min(k, last_k);
        entries.entries[i] = cuda::load_read_only(corner + offset);
      });
      return entries;
    };
    bool padding_counts = false;
    const auto store = [&](int number, const auto& entries) {
      const auto [part, k] = tiling_.slab_terms.divide(number);
      using Some = cuda::Vector<Score, kAtOnce>;
      const Some weights = scores_of(entries);
      reinterpret_cast<Some*>(weights_)[k * (tiling_.weight_pitch / kAtOnce) + part] = weights;
      if constexpr (Reducer::kIdempotent) {
        cuda::unrolled<kAtOnce>([&](int i) {
          padding_counts |= reducer_.scoring.term(padding(), weights.entries[i]) != padding();
        });
      }
    };
    copy<Filters == 1 ? 1 : 5>(tiling_.filters / kAtOnce * tiling_.slab_terms.value(), load, store);
    return padding_counts && tiling_.is_padded;
  }

  // The block calls store(number, load(number)) for each number below `count`.
  template <int InFlight, class Load, class Store>
  static __device__ __forceinline__ void copy(int count, const Load& load, const Store& store) {
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += InFlight * blockDim.x) {
      // Past the end it loads the last again, which is quicker than a branch.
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

  __device__ Cursor start_of(const Slab& slab) const {
    return {0, slab.first_plane, slab.first_row, first_k(slab), 0};
  }

  __device__ __forceinline__ void advance(Cursor& cursor, const Slab& slab) const {
    const int row_step = dilation(1) * tiling_.pitch();
    const bool ends_plane = ++cursor.row == slab.first_row + slab.rows;
    cursor.offset += ends_plane ? tiling_.plane_entries() - (slab.rows - 1) * row_step : row_step;
    cursor.plane += ends_plane;
    cursor.row = ends_plane ? slab.first_row : cursor.row;
    cursor.k += taps(0);
    cursor.weights += taps(0) * tiling_.weight_pitch;
  }

  __device__ __forceinline__ void slide_through(const Slab& slab, States& states) const {
    Cursor cursor = start_of(slab);
    const auto slide_singly = [&](int rows) {
      slide<1, Runs>(slab, cursor, rows, 0, states,
                     [&](State& state, const auto& x, const auto& y, int k) {
                       structured::add_unrounded(reducer_, state, x[0], y[0], k);
                     });
    };
    int rows = slab.planes * slab.rows;
    if constexpr (kComparesBits) {
      while (rows > 0) {
        const bool may_pair = rows >= 2 * tiling_.rows_between_votes;
        if (may_pair && cursor.k > 0 && slide_in_pairs(slab, cursor, rows / 2, states)) rows %= 2;
        const int count = may_pair ? min(rows, tiling_.rows_between_votes) : rows;
        slide_singly(count);
        rows -= count;
      }
    } else {
      slide_singly(rows);
    }
  }

  // Hopper has a three-input maximum for integers and none for floats, whose bits order like
  // integers once the warp's best scores have one sign. See matmul/cuda/tiled/loops.cuh. Returns
  // false if the rows must yet be folded. The states then hold terms that can only be beaten.
  __device__ __forceinline__ bool slide_in_pairs(const Slab& slab, Cursor& cursor, int pairs,
                                                 States& states) const {
    const auto all_are = [&](bool negative) {
      int others = 0;
      cuda::unrolled<Runs>([&](int r) {
        const int columns = columns_from(run_of(r));
        cuda::unrolled<kRunLength>([&](int j) {
          int signs = 0;
          cuda::unrolled<Filters>(
              [&](int f) { signs |= bit_cast<int>(states[r][f][j]) ^ -negative; });
          if (j < columns) others |= signs;
        });
      });
      return __all_sync(cuda::kWholeWarp, others >= 0);
    };
    // Registers hold two rows for only two runs at a time.
    constexpr int kRuns = min(Runs, 2);
    Cursor ahead;
    const auto fold = [&]<class Bits>(Bits (*pick)(Bits, Bits)) {
      cuda::unrolled<Runs / kRuns>([&](int part) {
        ahead = cursor;
        slide<2, kRuns>(
            slab, ahead, pairs, part * kRuns, states,
            [&](State& best, const auto& x, const auto& y, int /*k*/) {
              const auto term = [&](int i) { return bit_cast<Bits>(Operation::apply(x[i], y[i])); };
              best = bit_cast<State>(pick(pick(bit_cast<Bits>(best), term(0)), term(1)));
            });
      });
    };
    if (all_are(false)) {
      fold(tropical::max<int>);
    } else {
      if (!all_are(true)) return false;
      fold(tropical::min<unsigned>);
      if (!all_are(true)) return false;
    }
    cursor = ahead;
    return true;
  }

  // Takes `count` times Rows rows of the window for Some runs, and calls add(state, inputs,
  // weights, k) with an entry of each. A vector of inputs is loaded once for a row, and serves up
  // to seven taps.
  template <int Rows, int Some, class Add>
  __device__ __forceinline__ void slide(const Slab& slab, Cursor& cursor, int count, int first_run,
                                        States& states, const Add& add) const {
    unsigned starts[Some];
    cuda::unrolled<Some>([&](int r) {
      starts[r] = cuda::pinned_address(inputs_ + staged_offset(run_of(first_run + r)));
    });
    const unsigned first_weights = cuda::pinned_address(weights_ + own_filter_);
#pragma unroll 1
    for (; count > 0; --count) {
      unsigned inputs[Rows][Some];
      unsigned weights[Rows];
      int k = cursor.k;
      cuda::unrolled<Rows>([&](int i) {
        cuda::unrolled<Some>(
            [&](int r) { inputs[i][r] = starts[r] + cursor.offset * kScoreBytes; });
        weights[i] = first_weights + cursor.weights * kScoreBytes;
        advance(cursor, slab);
      });
      using Vectors = Scores[Rows][Some];
      const auto load_next = [&](Vectors& vectors) {
        cuda::unrolled<Rows * Some>([&](int i) {
          vectors[i / Some][i % Some] = cuda::load_shared<Scores>(inputs[i / Some][i % Some]);
          inputs[i / Some][i % Some] += sizeof(Scores);
        });
      };
      // Returns whether the rows have further taps.
      const auto take_four = [&](const Vectors& near, Vectors& far, int rest) {
        load_next(far);
#pragma unroll
        for (int tap = 0; tap < kRunLength; ++tap, ++k) {
          Weights of_tap[Rows];
          cuda::unrolled<Rows>([&](int i) {
            of_tap[i] = cuda::load_shared<Weights>(weights[i]);
            weights[i] += tiling_.weight_pitch * kScoreBytes;
          });
          for_each_state<Some>([&](int r, int f, int j) {
            Score x[Rows];
            Score y[Rows];
            cuda::unrolled<Rows>([&](int i) {
              x[i] = (tap + j < kRunLength ? near : far)[i][r].entries[(tap + j) % kRunLength];
              y[i] = of_tap[i].entries[f];
            });
            add(states[first_run + r][f][j], x, y, k);
          });
          if (rest == tap + 1) return false;
        }
        return true;
      };
      Vectors even;
      Vectors odd;
      load_next(even);
#pragma unroll 1
      for (int rest = taps(0);
           take_four(even, odd, rest) && take_four(odd, even, rest - kRunLength);) {
        rest -= 2 * kRunLength;
      }
    }
  }

  // For any stride, dilation, reducer and weights: terms in the padding are left out one by one.
  __device__ __forceinline__ void fold_masked(const Slab& slab, States& states) const {
    Run runs[Runs];
    cuda::unrolled<Runs>([&](int r) { runs[r] = run_of(r); });
    const int step = column_step() * stride(0);
#pragma unroll 1
    for (Cursor at = start_of(slab); at.plane < slab.first_plane + slab.planes; advance(at, slab)) {
      const bool has_plane =
          has(2, input_of(2, depth_, tiling_.depth_taps.divide(at.plane).remainder));
#pragma unroll 1
      for (int tap = 0; tap < taps(0); ++tap) {
        const auto weight = *reinterpret_cast<const Weights*>(weights_ + own_filter_ + at.weights +
                                                              tap * tiling_.weight_pitch);
        cuda::unrolled<Runs>([&](int r) {
          const bool has_row = has_plane && has(1, input_of(1, first_row_ + runs[r].row, at.row));
          const int column = input_of(0, first_column_ + runs[r].column, tap);
          const Score* const x = inputs_ + staged_offset(runs[r]) + at.offset + tap * dilation(0);
          cuda::unrolled<kRunLength>([&](int j) {
            const Score input = x[j * step];
            if (!has_row || !has(0, column + j * step)) return;
            cuda::unrolled<Filters>([&](int f) {
              structured::add_unrounded(reducer_, states[r][f][j], input, weight.entries[f],
                                        at.k + tap);
            });
          });
        });
        if (kSettles<Reducer> && (at.k + tap + 1) % kTermsBetweenSettling == 0) {
          for_each_state([&](int r, int f, int j) { settle(reducer_, states[r][f][j]); });
        }
      }
    }
  }

  __device__ __forceinline__ void store(States& states) const {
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
};

// More blocks would hide each other's staging better, but only the lightest have the registers.
template <class Reducer, int Filters, int Runs>
__global__ void __launch_bounds__(kTileThreads,
                                  Filters == 1 && sizeof(typename Reducer::State) == 4 ? 3 : 2)
    convolve_tiles(const __grid_constant__ TileLaunch launch) {
  extern __shared__ __align__(32) unsigned char staged_slab[];
  TileThread<Reducer, Filters, Runs>(launch,
                                     reinterpret_cast<typename Reducer::Value*>(staged_slab))
      .run();
}

}  // namespace tropical::conv
