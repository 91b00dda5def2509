// Repairs a tile of results from the terms that matter: see contract/sifting.h.
//
// A thread scans a slab for all its results in registers, and notes those that have a term above
// their floor. Only for these does it go back to the slab, and then to the operands. A tile with
// too many such terms is left to reduce_in_tiles.
#pragma once

#include "contract/cuda/panel_reader.cuh"
#include "contract/cuda/spread.h"
#include "contract/sifting.h"

namespace tropical::cuda {

constexpr int kSiftedThreads = 128;

template <class Reduction, class S>
struct SiftedLaunch {
  Reduction reduction;
  contract::Space<contract::kSiftedArrays> space;
  contract::Sieve<S> sieve;
  RunOrder order;
  bool* finished;  // For each tile.
};

template <class Reduction, class S>
class SiftedTile {
  using At = Offsets<contract::kSiftedArrays>;
  static constexpr int kSide = kSiftedSide;
  static constexpr int kWidth = kVectorWidth<float>;
  static constexpr int kRows = 2 * kWidth;  // Of a thread. Its columns are one vector.
  static constexpr int kOwn = kRows * kWidth;
  static constexpr int kStages = 2;
  static constexpr int kSlabsInStage = kSiftedTerms / kPanelSlab;
  static constexpr bool kHasWeights = contract::kSumsWeights<Reduction>;
  using Reader = PanelReader<float, kSiftedThreads, kSide>;

 public:
  struct Slab {
    alignas(kVectorBytes) float left[kPanelSlab][kSide];
    alignas(kVectorBytes) float right[kPanelSlab][kSide];
  };
  struct Shared {
    Slab slabs[kStages][kSlabsInStage];
    At starts[2][kSide];  // Those of the rows include the batch's offset.
  };
  // These are rarely touched, and lie in local memory.
  using States = typename Reduction::State[kOwn];

  __device__ SiftedTile(const SiftedLaunch<Reduction, S>& launch, Shared& shared)
      : launch_(launch),
        shared_(shared),
        corner_(launch.sieve.shape),
        window_(launch.sieve.window()) {}

  // Whether it has stored the results. The whole block must call it.
  __device__ bool run(States& states) {
    if (!window_.is_usable()) return false;
    start(states);
    if (!__syncthreads_or(wanted_)) return true;
    if (!sift(states)) return false;
    bool is_trusted = true;
    unrolled<kOwn>([&](int own) { is_trusted &= contract::Window::can_trust(floors_[own]); });
    if (!__syncthreads_and(is_trusted)) return false;
#pragma unroll 1
    for (unsigned rest = wanted_; rest != 0; rest &= rest - 1) {
      const int own = __ffs(rest) - 1;
      launch_.reduction.store(origin_of(own), states[own]);
    }
    return true;
  }

 private:
  static __device__ int row_of(int own) {
    return threadIdx.x / (kSide / kWidth) * kRows + own / kWidth;
  }
  static __device__ int column_of(int own) {
    return threadIdx.x % (kSide / kWidth) * kWidth + own % kWidth;
  }
  __device__ At origin_of(int own) const {
    return shared_.starts[0][row_of(own)].moved(shared_.starts[1][column_of(own)]);
  }

  __device__ void start(States& states) {
    const auto& [reduction, space, sieve, order, finished] = launch_;
    const int line = threadIdx.x % kSide;
    static_assert(kSiftedThreads == 2 * kSide);
    if (threadIdx.x < kSide) {
      shared_.starts[0][line] =
          space.locate(contract::kRows, min(corner_.row + line, sieve.shape.rows - 1),
                       space.locate(contract::kBatches, corner_.batch));
    } else {
      shared_.starts[1][line] =
          space.locate(contract::kColumns, min(corner_.column + line, sieve.shape.columns - 1));
    }
    __syncthreads();
    float floors[kOwn];
#pragma unroll 4
    for (int own = 0; own < kOwn; ++own) {
      const At at = origin_of(own);
      const bool is_wanted = corner_.row + row_of(own) < sieve.shape.rows &&
                             corner_.column + column_of(own) < sieve.shape.columns &&
                             reduction.wants_result(at);
      wanted_ |= (is_wanted ? 1U : 0U) << own;
      const float floor = window_.floor_given(sieve.own(reduction, at));
      floors[own] = is_wanted ? floor : 0;
      states[own] = reduction.reducer.empty();
    }
    unrolled<kOwn>([&](int own) { floors_[own] = floors[own]; });
  }

  // Fails once forming the terms takes longer than forming them all would have.
  __device__ bool sift(States& states) {
    constexpr int kTermsPerRun = 12;
    // A thread's terms wait for memory one by one, which only the work on its other results hides.
    const int terms_per_run = kTermsPerRun + __popc(wanted_);
    constexpr int kRunsOfCredit = 4;
    const auto& [shape, left_panel, right_panel, spare, shifts, findings] = launch_.sieve;
    const RunOrder order = launch_.order;
    const int terms = static_cast<int>(shape.terms);
    const Size skipped = corner_.batch * terms;
    Reader left(left_panel + skipped * shape.row_pitch(), shape.row_pitch(), corner_.row);
    Reader right(right_panel + skipped * shape.column_pitch(), shape.column_pitch(),
                 corner_.column);
    int fetched = 0;
    const auto start_stage = [&](int stage) {
      const int no_term = __float_as_int(-infinity<float>());
      for (int part = 0; part < kSlabsInStage; ++part) {
        const int rest = terms - fetched * kSiftedTerms - part * kPanelSlab;
        left.start_slab(shared_.slabs[stage][part].left[0], rest, no_term);
        right.start_slab(shared_.slabs[stage][part].right[0], rest, no_term);
      }
      close_copy_group();
      const int next = order.after(fetched);
      left.skip_slabs((next - fetched - 1) * kSlabsInStage);
      right.skip_slabs((next - fetched - 1) * kSlabsInStage);
      fetched = next;
    };

    start_stage(0);
    int current = 0;
    int credit = kRunsOfCredit * terms_per_run;
#pragma unroll 1
    for (int turn = -order.warm_up, stage = 0; turn < order.runs; ++turn, stage ^= 1) {
      await_copy_groups<0>();
      if (__syncthreads_or(credit < 0)) break;
      const int first_term = current * kSiftedTerms;
      current = fetched;
      start_stage(stage ^ 1);
      unsigned long long rest = 0;
#pragma unroll 1
      for (int part = 0; part < kSlabsInStage; ++part) {
        rest |= static_cast<unsigned long long>(scan(shared_.slabs[stage][part]) & wanted_)
                << part * kOwn;
      }
      if (turn < 0) continue;
      credit += terms_per_run;
#pragma unroll 1
      for (; rest != 0 && credit >= 0; rest &= rest - 1) {
        const auto [part, own] = divide(__ffsll(rest) - 1, kOwn);
        credit -=
            add_terms(states[own], own, shared_.slabs[stage][part], first_term + part * kPanelSlab);
      }
    }
    await_copy_groups<0>();
    return !__syncthreads_or(credit < 0);
  }

  // In a gradient only the marked outputs have terms. A warp's lanes look at one k of its rows
  // each.
  static __device__ bool has_terms(const Slab& slab) {
    static_assert(kSide / kWidth == kPanelSlab);
    float best = -infinity<float>();
    unrolled<kRows / kWidth>([&](int part) {
      const auto scores =
          load_vector(&slab.left[lane_id() % kPanelSlab][row_of(0) + part * kWidth]);
      for (const float score : scores.entries) best = fmaxf(best, score);
    });
    return best > -infinity<float>();
  }

  // Raises the floors, and gives a bit for each result that has a sum above its own.
  __device__ unsigned scan(const Slab& slab) {
    if (!__any_sync(kWholeWarp, kHasWeights ? has_terms(slab) : wanted_ != 0)) return 0;
    // Negative floats order as their bits do in reverse, and Hopper compares three integers at
    // once.
    unsigned best[kOwn];
    for (unsigned& bits : best) bits = __float_as_uint(-infinity<float>());
#pragma unroll
    for (int term = 0; term < kPanelSlab; term += 2) {
      Vector<float> xs[2][kRows / kWidth];
      Vector<float> ys[2];
      unrolled<2>([&](int i) {
        unrolled<kRows / kWidth>([&](int part) {
          xs[i][part] = load_vector(&slab.left[term + i][row_of(0) + part * kWidth]);
        });
        ys[i] = load_vector(&slab.right[term + i][column_of(0)]);
        for (float& y : ys[i].entries) y -= kHasWeights ? window_.headroom() : 0;
      });
      unrolled<kOwn>([&](int own) {
        const auto sum = [&](int i) {
          const int row = own / kWidth;
          return __float_as_uint(xs[i][row / kWidth].entries[row % kWidth] +
                                 ys[i].entries[own % kWidth]);
        };
        best[own] = min(min(best[own], sum(0)), sum(1));
      });
    }
    unsigned found = 0;
    unrolled<kOwn>([&](int own) {
      const float sum = __uint_as_float(best[own]);
      if (sum > floors_[own]) found |= 1U << own;
      floors_[own] = fmaxf(floors_[own], window_.floor_below(sum));
    });
    return found;
  }

  // Adds the terms that matter beside the slab's best, and returns their number.
  __device__ int add_terms(typename Reduction::State& state, int own, const Slab& slab,
                           int first_term) const {
    // Only marked outputs have a score, so the terms need not wait for their marks.
    Reduction reduction = launch_.reduction;
    reduction.repairs.needed = nullptr;
    const At origin = origin_of(own);
    const auto of_result = reduction.own(origin);
    auto total = state;
    float sums[kPanelSlab];
    float best = -infinity<float>();
    unrolled<kPanelSlab>([&](int term) {
      sums[term] = slab.left[term][row_of(own)] + slab.right[term][column_of(own)];
      best = fmaxf(best, sums[term]);
    });
    const float floor = window_.floor_below(best - window_.headroom()) + window_.headroom();
    unsigned chosen = 0;
    unrolled<kPanelSlab>([&](int term) {
      chosen = __funnelshift_l(__float_as_uint(floor - sums[kPanelSlab - 1 - term]), chosen, 1);
    });
#pragma unroll 1
    for (unsigned rest = chosen; rest != 0; rest &= rest - 1) {
      const At at = launch_.space.locate(contract::kTerms, first_term + __ffs(rest) - 1, origin);
      reduction.add(total, of_result, reduction.left(at), reduction.right(at));
    }
    settle(reduction.reducer, total);
    state = total;
    return __popc(chosen);
  }

  const SiftedLaunch<Reduction, S>& launch_;
  Shared& shared_;
  TileCorner<kSide, kSide> corner_;
  contract::Window window_;
  unsigned wanted_ = 0;
  float floors_[kOwn];
};

template <class Reduction, class S>
__global__ void __launch_bounds__(kSiftedThreads, 4)
    reduce_sifted(const __grid_constant__ SiftedLaunch<Reduction, S> launch) {
  using Tile = SiftedTile<Reduction, S>;
  __shared__ typename Tile::Shared shared;
  if (!launch.reduction.has_work()) return;
  typename Tile::States states;
  const bool is_finished = Tile(launch, shared).run(states);
  if (threadIdx.x == 0) launch.finished[blockIdx.x] = is_finished;
}

}  // namespace tropical::cuda
