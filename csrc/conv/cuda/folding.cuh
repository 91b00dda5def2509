// Adds the terms of a staged slab to a thread's states.
#pragma once

#include "conv/cuda/tile_place.cuh"

namespace tropical::conv {

template <class Reducer, int Filters, int Runs>
class Folder : TilePlace {
  using Score = typename Reducer::Value;
  using State = typename Reducer::State;
  using Scores = cuda::Vector<Score, kRunLength>;
  using Weights = cuda::Vector<Score, Filters>;
  using States = State[Runs][Filters][kRunLength];
  using Operation = typename decltype(Reducer::scoring)::Operation;

  static constexpr int kScoreBytes = sizeof(Score);
  static constexpr bool kComparesBits =
      is_same_v<State, float> && (is_same_v<Operation, Plus> || is_same_v<Operation, Times>);

  // A row of the window, within a slab.
  struct Cursor {
    int offset;  // Of its inputs in shared memory, like that of its weights.
    int plane;
    int row;
    int k;
    int weights;
  };

 public:
  __device__ Folder(const TilePlace& place, Score* shared)
      : TilePlace(place),
        reducer_(structured::reducer_for<Reducer>(arrays_)),
        inputs_(shared),
        weights_(shared + tiling_.slab_planes * tiling_.plane_entries()) {}

  __device__ __forceinline__ void fold(const Slab& slab, bool needs_masks, States& states) const {
    if constexpr (Reducer::kIdempotent) {
      if (tiling_.slides && !needs_masks) return slide_through(slab, states);
    }
    fold_masked(slab, states);
  }

 private:
  __device__ int staged_offset(const Run& run) const {
    const int line =
        min(run.image, tiling_.images - 1) * tiling_.staged_rows.value() + run.row * stride(1);
    return line * tiling_.pitch() + run.column * stride(0);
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
    const auto fold_by = [&]<class Bits>(Bits (*pick)(Bits, Bits)) {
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
      fold_by(tropical::max<int>);
    } else {
      if (!all_are(true)) return false;
      fold_by(tropical::min<unsigned>);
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
          for_each_output<Some, Filters>([&](int r, int f, int j) {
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
          for_each_output<Runs, Filters>(
              [&](int r, int f, int j) { settle(reducer_, states[r][f][j]); });
        }
      }
    }
  }

  Reducer reducer_;
  Score* inputs_;
  Score* weights_;
};

}  // namespace tropical::conv
