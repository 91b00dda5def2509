// The pruned product. A block owns a square tile of outputs, and sweeps it with the candidates of
// its rows, then with those of its columns. Where the candidates are many, it streams the other
// operand through shared memory. matmul/pruning.h explains the method.
#pragma once

#include "matmul/cuda/epilogue.cuh"
#include "matmul/cuda/pruned/lists.h"
#include "matmul/cuda/pruned/sweep.cuh"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

// Finishes a tile after its sweeps, and lies in shared memory. Outputs that the bound settles are
// stored. If few remain, the block takes all their terms, and else leaves them to the dense kernel.
template <class Scoring>
class Outcome {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  static constexpr int kSide = pruned_side(kDtypeOf<T>);
  // More than this are quicker in dense tiles.
  static constexpr int kMostToComplete = kSide * kSide / 24;

 public:
  Size batch;
  Size first_lines[2];
  pruning::Cut<Score> cuts[2][kSide];

  __device__ void start(const Pass& pass, const TileNumber& tile) {
    const Product& product = pass.product;
    batch = tile.batch;
    first_lines[0] = Size{tile.down} * kSide;
    first_lines[1] = Size{tile.across} * kSide;
    rows_ = static_cast<int>(min<Size>(product.a.lines - first_lines[0], kSide));
    columns_ = static_cast<int>(min<Size>(product.b.lines - first_lines[1], kSide));
    position_ = product.position(batch, first_lines[0], first_lines[1]);
    addends_ = addend_at<T>(product, batch, first_lines[0], first_lines[1]);
    unsettled_ = 0;
    dense_parts_ = 0;
  }

  // Takes a thread's outputs in one row, which lie a warp's width apart.
  template <int Count>
  __device__ void take(const Pass& pass, int row, Winner<Score> (&winners)[Count]) {
    if (row >= rows_) return;
    const pruning::Bound<Scoring> bound{{pass.minimizes}};
    const auto column_of = [](int i) { return i * kWarpSize + lane_id(); };
    Score rivals[Count];
    for (Score& rival : rivals) rival = bound.zero();
    const bool has_addend = addends_ != nullptr;
    if (has_addend) {
      unrolled<Count>([&](int i) {
        if (column_of(i) < columns_)
          rivals[i] = bound.scoring.to_score(*addend(pass, row, column_of(i)));
      });
    }
    bool are_settled[Count];
    unsigned unsettled = 0;
    unrolled<Count>([&](int i) {
      const bool holds =
          bound.settles(winners[i].score, rivals[i], cuts[0][row], cuts[1][column_of(i)].all);
      are_settled[i] = holds & (column_of(i) < columns_);
      if (!holds & (column_of(i) < columns_)) unsettled |= 1U << i;
    });
    if (has_addend)
      unrolled<Count>([&](int i) { BestWithIndex<Scoring>::include(winners[i], rivals[i]); });
    const Size first = position_ + row * pass.product.b.lines + lane_id();
    if (pass.product.wants_indices()) {
      Epilogue<BestWithIndex<Scoring>>(pass, first).store_each([&](const auto& store) {
        unrolled<Count>([&](int i) { store(i * kWarpSize, winners[i], are_settled[i]); });
      });
    } else {
      Epilogue<Best<Scoring>>(pass, first).store_each([&](const auto& store) {
        unrolled<Count>([&](int i) { store(i * kWarpSize, winners[i].score, are_settled[i]); });
      });
    }
#pragma unroll 1
    for (; unsettled != 0; unsettled &= unsettled - 1)
      note_unsettled(row, column_of(__ffs(unsettled) - 1));
  }

  // After a barrier. The whole block must call it.
  __device__ void finish(const Pass& pass) {
    if (unsettled_ == 0) return;
    if (unsettled_ <= kMostToComplete) return complete(pass);
    if (threadIdx.x < kParts * kParts && (dense_parts_ >> threadIdx.x & 1) != 0) {
      pass.leftovers.add_output(batch, first_lines[0] + threadIdx.x / kParts * kWarpSize,
                                first_lines[1] + threadIdx.x % kParts * kWarpSize);
    }
  }

 private:
  // Along a side. No part straddles two dense tiles.
  static constexpr int kParts = kSide / kWarpSize;

  __device__ const T* addend(const Pass& pass, int row, int column) const {
    return addends_ + pass.product.addend.offset(row, column);
  }

  __device__ void note_unsettled(int row, int column) {
    const int slot = atomicAdd(&unsettled_, 1);
    if (slot < kMostToComplete) places_[slot] = row * kSide + column;
    atomicOr(&dense_parts_, 1U << (row / kWarpSize * kParts + column / kWarpSize));
  }

  __device__ void store(const Pass& pass, int row, int column, Winner<Score> winner) const {
    store_winner<Scoring, true>(pass, position_ + row * pass.product.b.lines + column, winner,
                                addends_ ? addend(pass, row, column) : nullptr);
  }

  // The fewer the outputs, the more warps share each.
  __device__ void complete(const Pass& pass) {
    const Product& product = pass.product;
    const Scoring scoring{pass.minimizes};
    const int team = max(kPrunedThreads >> ceil_log2(unsettled_), kWarpSize);
    const int member = threadIdx.x % team;
    const int warp = threadIdx.x / kWarpSize;
    const T* const a = product.a.matrix<const T>(batch) + product.a.offset(first_lines[0], 0);
    const T* const b = product.b.matrix<const T>(batch) + product.b.offset(first_lines[1], 0);
#pragma unroll 1
    for (int first = 0; first < unsettled_; first += kPrunedThreads / team) {
      const int slot = first + threadIdx.x / team;
      const int place = places_[min(slot, unsettled_ - 1)];
      const T* const x = a + product.a.offset(place / kSide, 0);
      const T* const y = b + product.b.offset(place % kSide, 0);
      const int length = slot < unsettled_ ? static_cast<int>(product.k) : 0;
      Winner<Score> best{lowest<T>(), member};
#pragma unroll 8
      for (int k = member; k < length; k += team) {
        const Score left = scoring.to_score(load_read_only(x + k));
        BestWithIndex<Scoring>::offer(
            best, scoring.term(left, scoring.to_score(load_read_only(y + k))), k);
      }
      best = best_of_lanes<kWarpSize>(best);
      if (threadIdx.x % kWarpSize == 0) of_warp_[warp] = best;
      __syncthreads();
      if (member == 0 && slot < unsettled_) {
#pragma unroll 1
        for (int i = 1; i < team / kWarpSize; ++i) best = better_of(best, of_warp_[warp + i]);
        store(pass, place / kSide, place % kSide, best);
      }
      __syncthreads();
    }
  }

  int rows_;
  int columns_;
  Size position_;
  const T* addends_;
  int unsettled_;
  unsigned dense_parts_;
  unsigned short places_[kMostToComplete];
  Winner<Score> of_warp_[kPrunedThreads / kWarpSize];
};

// A batch's number among the matrices that are not broadcast, which index lists and tensor maps.
__device__ __forceinline__ Size distinct_number(const BatchLayout& layout, Size batch) {
  Size number = 0;
  Size step = 1;
#pragma unroll 1
  for (int dim = 0; dim < layout.rank; batch /= layout.size(dim++)) {
    if (layout.stride(dim) == 0) continue;
    number += batch % layout.size(dim) * step;
    step *= layout.size(dim);
  }
  return number;
}

template <class Scoring>
class PrunedTile {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  using Bound = pruning::Bound<Scoring>;
  static constexpr int kLines = kBundleLines<T>;
  static constexpr int kSide = kLines * kWarpSize;

 public:
  struct Shared {
    typename ListReader<Score>::Window windows[kWarpSize];
    RingBarriers barriers[2];
    Bundle all[2];
    int matrices[2];
    int bundle_numbers[2][kWarpSize];
    Outcome<Scoring> outcome;
  };
  // One row of each warp's outputs, on the way from a sweep's threads to those that store them. It
  // shares its memory with the slabs.
  using Exchange = Winner<Score>[kWarpSize][kSide + 1];

  __device__ PrunedTile(const PrunedLaunch& launch, Shared& shared, void* slabs)
      : launch_(launch), shared_(shared), slabs_(slabs) {}

  __device__ void run() {
    // What the first sweep found waits in local memory.
    Vector<Winner<Score>, kLines> earlier[kLines];
    const auto [first_side, last_side] = prepare();
#pragma unroll 1
    for (int side = first_side; side <= last_side; ++side) {
      ListReader<Score> list(list_of(side), shared_.windows[warp_id()]);
      Sweep<Scoring> sweep(launch_.pass, list);
      run(sweep, side);
      __syncthreads();  // The slabs are no longer read.
#pragma unroll
      for (int row = 0; row < kLines; ++row) {
        Winner<Score> winners[kLines];
        exchange(sweep, side, row, winners);
        Winner<Score>* const kept = earlier[row + launch_.zero].entries;
        if (side > first_side) {
          unrolled<kLines>([&](int i) {
            // The sweeps drop NaN.
            const Winner<Score> rival = kept[i];
            const bool ties_earlier = (rival.score == winners[i].score) & (rival.k < winners[i].k);
            if ((rival.score > winners[i].score) | ties_earlier) winners[i] = rival;
          });
        }
        if (side < last_side) {
          unrolled<kLines>([&](int i) { kept[i] = winners[i]; });
        } else {
          shared_.outcome.take(launch_.pass, warp_id() * kLines + row, winners);
        }
      }
      __syncthreads();
    }
    shared_.outcome.finish(launch_.pass);
  }

 private:
  struct Sides {
    int first;
    int last;
  };

  // Loads the tile's cuts and bundles, and returns the sides to sweep. One is enough if its
  // candidates are all of its entries other than the semiring's zero, or are first maxima.
  __device__ Sides prepare() {
    if (threadIdx.x < 2) {
      const TileNumber tile = launch_.order.tile(0, blockIdx.x);
      shared_.all[threadIdx.x] = {0, kLongestPrunedPass, 0};
      shared_.matrices[threadIdx.x] =
          distinct_number(launch_.across[threadIdx.x].batch, tile.batch);
      if (threadIdx.x == 0) shared_.outcome.start(launch_.pass, tile);
    }
    __syncthreads();
    const int side = threadIdx.x / kSide;
    const int line = threadIdx.x % kSide;
    Score cut = Bound::zero();
    if (side < 2) {
      const Lists& lists = launch_.lists[side];
      // Bundles past the edge repeat the last one.
      const int in_matrix = (static_cast<int>(shared_.outcome.first_lines[side]) + line) / kLines;
      const int number = shared_.matrices[side] * lists.bundles_in_matrix +
                         min(in_matrix, lists.bundles_in_matrix - 1);
      if (line % kLines == 0) shared_.bundle_numbers[side][line / kLines] = number;
      const auto* const cuts = static_cast<const pruning::Cut<Score>*>(lists.cuts);
      cut = (shared_.outcome.cuts[side][line] = cuts[number * kLines + line % kLines]).all;
      if (const Bundle bundle = lists.bundles[number];
          line % kLines == 0 && bundle.candidates > 0) {
        atomicAdd(&shared_.all[side].candidates, bundle.candidates);
        atomicMin(&shared_.all[side].first_slab, bundle.first_slab);
        atomicMax(&shared_.all[side].end_slab, bundle.end_slab);
      }
    }
    const bool skips_entries = __syncthreads_or(side == 0 && cut != Bound::zero());
    if (!skips_entries || !launch_.control->sweeps_columns) return {0, 0};
    return {__syncthreads_or(side == 1 && cut != Bound::zero()) ? 0 : 1, 1};
  }

  __device__ const Candidate<Score>* list_of(int side) const {
    return static_cast<Candidate<Score>*>(launch_.lists[side].candidates) +
           Size{shared_.bundle_numbers[side][warp_id()]} * launch_.pitch;
  }

  __device__ void run(Sweep<Scoring>& sweep, int side) const {
    const int other = 1 - side;
    const Size first_line = shared_.outcome.first_lines[other];
#if __CUDA_ARCH__ >= 900
    const Bundle all = shared_.all[side];
    if (launch_.can_stage && all.candidates > 0 &&
        all.candidates >= (all.end_slab - all.first_slab) * kSlabTerms) {
      const SlabRing<slab_bytes(kDtypeOf<T>)> ring(
          {launch_.maps[other], static_cast<int>(first_line), shared_.matrices[other], all},
          shared_.barriers[side], slabs_);
      return sweep.run_staged(ring, slabs_);
    }
#endif
    sweep.run_in_place(launch_.across[other], shared_.outcome.batch, first_line,
                       launch_.lists[side].bundles[shared_.bundle_numbers[side][warp_id()]]);
  }

  // Gives this thread's outputs in a row of its warp. They lie a warp's width apart in the tile, so
  // that stores coalesce. A warp that swept the rows has them all, and needs no barrier.
  __device__ void exchange(const Sweep<Scoring>& sweep, int side, int row,
                           Winner<Score> (&winners)[kLines]) const {
    auto& rows = *static_cast<Exchange*>(slabs_);
    if (side == 0) {
      __syncwarp();
      unrolled<kLines>(
          [&](int i) { rows[warp_id()][i * kWarpSize + lane_id()] = sweep.winner(row, i); });
      __syncwarp();
    } else {
      if (row > 0) __syncthreads();
      unrolled<kLines>(
          [&](int i) { rows[lane_id()][i * kWarpSize + warp_id()] = sweep.winner(i, row); });
      __syncthreads();
    }
    const Winner<Score>* const own =
        &rows[warp_id()][lane_id() % kLines * kWarpSize + lane_id() / kLines];
    unrolled<kLines>([&](int i) { winners[i] = own[i * kWarpSize / kLines]; });
  }

  const PrunedLaunch& launch_;
  Shared& shared_;
  void* slabs_;
};

template <class Scoring>
__global__ void __launch_bounds__(kPrunedThreads, 1)
    pruned_product(const __grid_constant__ PrunedLaunch launch) {
  extern __shared__ __align__(128) unsigned char slabs[];
  __shared__ typename PrunedTile<Scoring>::Shared shared;
  trigger_dependent_launch();
  wait_for_prerequisite_grids();
  if (launch.control->verdict.prunes) PrunedTile<Scoring>(launch, shared, slabs).run();
}

}  // namespace tropical::cuda
