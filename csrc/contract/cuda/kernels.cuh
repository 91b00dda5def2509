// The GPU's generic kernels: three that take any reduction, and a strided elementwise one.
#pragma once

#include "contract/cuda/merge_splits.cuh"
#include "contract/cuda/spread.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

constexpr int kShortThreads = 128;

template <class Reduction>
struct ShortLaunch {
  Reduction reduction;
  contract::Space<Reduction::kArrays> space;  // Its results are its columns.
  Spread<Reduction::kArrays> spread;
};

// Many memory-bound reductions of a few terms each, too few to need settling. A thread owns several
// results that lie far apart, and its neighbours own those next to them.
template <class Reduction>
__global__ void __launch_bounds__(kShortThreads)
    reduce_short(const __grid_constant__ ShortLaunch<Reduction> launch) {
  const auto& [reduction, space, spread] = launch;
  const Size thread = Size{blockIdx.x} * kShortThreads + threadIdx.x;
  if (thread >= spread.distance || !reduction.has_work()) return;
  const auto first = space.locate(contract::kColumns, thread);
  const int count = spread.count_for(thread);
  Offsets<Reduction::kArrays> origins[kSpreadPlaces];
  typename Reduction::Own owns[kSpreadPlaces];
  typename Reduction::Left lefts[kSpreadPlaces];
  typename Reduction::Right rights[kSpreadPlaces];
  typename Reduction::State totals[kSpreadPlaces];
  unrolled<kSpreadPlaces>([&](int i) {
    origins[i] = launch.spread.at(first, i, count);
    owns[i] = launch.reduction.own(origins[i]);
    lefts[i] = launch.reduction.left(origins[i]);
    rights[i] = launch.reduction.right(origins[i]);
  });
  unrolled<kSpreadPlaces>([&](int i) {
    totals[i] = contract::state_of_term(launch.reduction, owns[i], lefts[i], rights[i]);
  });
  const auto terms = static_cast<int>(space.counts[contract::kTerms]);
#pragma unroll 1
  for (int term = 1; term < terms; ++term) {
    const auto step = space.locate(contract::kTerms, term);
    unrolled<kSpreadPlaces>([&](int i) {
      lefts[i] = launch.reduction.left(origins[i].moved(step));
      rights[i] = launch.reduction.right(origins[i].moved(step));
    });
    unrolled<kSpreadPlaces>(
        [&](int i) { launch.reduction.add(totals[i], owns[i], lefts[i], rights[i]); });
  }
  unrolled<kSpreadPlaces>([&](int i) {
    if (i < count && launch.reduction.wants_result(origins[i]))
      launch.reduction.store(origins[i], totals[i]);
  });
}

template <class Reduction>
struct StridedLaunch {
  Reduction reduction;
  contract::Space<Reduction::kArrays> space;  // Its results are its columns.
  Teams teams;
  Size split_terms;
  typename Reduction::State* partials;  // Null, unless the terms are split.
};

template <class Reduction>
__device__ __forceinline__ void add_terms(const StridedLaunch<Reduction>& launch,
                                          const Offsets<Reduction::kArrays>& origin,
                                          typename Reduction::State& state) {
  const auto& [reduction, space, teams, split_terms, partials] = launch;
  const auto own = reduction.own(origin);
  const Size first = blockIdx.y * split_terms + teams.member();
  const Size end = min((blockIdx.y + 1) * split_terms, space.counts[contract::kTerms]);
  Size term = first;
  if (const int axis = space.starts[contract::kTerms];
      space.starts[contract::kGroups] == axis + 1) {
    constexpr int kInFlight = 4;
    const auto step = Offsets<Reduction::kArrays>{}.moved(space.axes[axis].stride, teams.size());
    auto at = origin.moved(space.axes[axis].stride, first);
    const int turns = ((end - first + teams.size() - 1) >> teams.size_bits) / kInFlight;
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn) {
      typename Reduction::Left lefts[kInFlight];
      typename Reduction::Right rights[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, at = at.moved(step)) {
        lefts[i] = reduction.left(at);
        rights[i] = reduction.right(at);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) reduction.add(state, own, lefts[i], rights[i]);
      settle(reduction.reducer, state);
    }
    term += Size{turns} * kInFlight << teams.size_bits;
  }
#pragma unroll 1
  for (; term < end; term += teams.size()) {
    const auto at = space.locate(contract::kTerms, term, origin);
    reduction.add(state, own, reduction.left(at), reduction.right(at));
    settle(reduction.reducer, state);
  }
}

// Long reductions that leave little to reuse. A team of threads owns one result, and each member
// takes every n-th term straight from global memory. Where results are few, the grid's y dimension
// splits the terms further, and merge_splits follows.
template <class Reduction>
__global__ void __launch_bounds__(kTeamBlockThreads)
    reduce_strided(const __grid_constant__ StridedLaunch<Reduction> launch) {
  const Reduction& reduction = launch.reduction;
  const Teams& teams = launch.teams;
  if (!reduction.has_work()) return;
  const Size results = launch.space.counts[contract::kColumns];
  const Size result = min(teams.item(), results - 1);
  const auto origin = launch.space.locate(contract::kColumns, result);
  const bool is_wanted = teams.item() < results && reduction.wants_result(origin);

  auto state = reduction.reducer.empty();
  if (is_wanted) add_terms(launch, origin, state);
  merge_team(teams, reduction.reducer, state);
  if (!is_wanted || teams.member() != 0) return;
  if (gridDim.y > 1) {
    launch.partials[blockIdx.y * results + result] = state;
  } else {
    reduction.store(origin, state);
  }
}

constexpr int kSquareSide = kWarpSize;
constexpr int kSquareThreads = 256;

template <class Reduction>
struct TilesLaunch {
  Reduction reduction;
  contract::Space<Reduction::kArrays> space;
  bool left_along_terms;
  bool right_along_terms;
  const bool* finished;  // Null, or the tiles that reduce_sifted has stored.
};

// Calls visit(line, term) for this thread's share of a slab.
template <int Depth, class Visitor>
__device__ __forceinline__ void each_in_slab(bool along_terms, const Visitor& visit) {
#pragma unroll
  for (int first = 0; first < Depth * kSquareSide; first += kSquareThreads) {
    const unsigned entry = first + threadIdx.x;
    const int term = along_terms ? entry % Depth : entry / kSquareSide;
    visit(along_terms ? entry / Depth : entry % kSquareSide, term);
  }
}

// Large reductions. A block owns a square of results and stages both operands in shared memory,
// reading each along its contiguous direction. A warp owns whole rows of the square, so it can skip
// the terms that the reduction does not want without diverging.
template <class Reduction>
__global__ void __launch_bounds__(kSquareThreads)
    reduce_in_tiles(const __grid_constant__ TilesLaunch<Reduction> launch) {
  using Left = typename Reduction::Left;
  using Right = typename Reduction::Right;
  using Offsets = tropical::Offsets<Reduction::kArrays>;
  constexpr int kDepth = kTermsBetweenSettling / (sizeof(Left) + sizeof(Right) >= 32 ? 2 : 1);
  constexpr int kRows = kSquareSide * kSquareSide / kSquareThreads;
  // A thread reads its rows as vectors.
  __shared__ alignas(kVectorBytes) Left lefts[kDepth][kSquareSide + max(kVectorWidth<Left>, 1)];
  __shared__ Right rights[kDepth][kSquareSide + 1];
  __shared__ Offsets row_starts[kSquareSide];  // Both starts include the batch's offset.
  __shared__ Offsets column_starts[kSquareSide];
  __shared__ Offsets term_steps[2][kDepth];  // Of this slab, and of the next.
  const Reduction& reduction = launch.reduction;
  const auto& space = launch.space;
  if (!reduction.has_work()) return;

  const Size rows = space.counts[contract::kRows];
  const Size columns = space.counts[contract::kColumns];
  const auto down = static_cast<unsigned>(ceil_div(rows, kSquareSide));
  const auto across = static_cast<unsigned>(ceil_div(columns, kSquareSide));
  if (launch.finished != nullptr) {
    constexpr int kInTile = kSiftedSide / kSquareSide;
    const Size row =
        blockIdx.x / across / down * ceil_div(down, kInTile) + blockIdx.x / across % down / kInTile;
    if (launch.finished[row * ceil_div(across, kInTile) + blockIdx.x % across / kInTile]) return;
  }
  const int lane = threadIdx.x % kWarpSize;
  const int own_row = threadIdx.x / kWarpSize * kRows;
  const Size first_row = Size{blockIdx.x / across % down} * kSquareSide;
  const Size column = Size{blockIdx.x % across} * kSquareSide + lane;
  const Offsets in_column = space.locate(contract::kColumns, min(column, columns - 1));
  // Terms past the last repeat it, and are read but not added.
  const auto locate_terms = [&](Size first) {
    if (const unsigned term = threadIdx.x - kWarpSize; term < kDepth) {
      term_steps[first / kDepth % 2][term] =
          space.locate(contract::kTerms, min(first + term, space.counts[contract::kTerms] - 1));
    }
  };
  locate_terms(0);
  if (threadIdx.x < kWarpSize) {
    const Offsets batch = space.locate(contract::kBatches, blockIdx.x / across / down);
    row_starts[lane] = space.locate(contract::kRows, min(first_row + lane, rows - 1), batch);
    column_starts[lane] = batch.moved(in_column);
  }
  __syncthreads();

  typename Reduction::Own owns[kRows];
  typename Reduction::State totals[kRows];
  unsigned wanted = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const Offsets at = row_starts[own_row + i].moved(in_column);
    owns[i] = reduction.own(at);
    totals[i] = reduction.reducer.empty();
    if (column < columns && first_row + own_row + i < rows && reduction.wants_result(at)) {
      wanted |= 1U << i;
    }
  }
  if (!__syncthreads_or(wanted)) return;
  const bool warp_has_work = __any_sync(kWholeWarp, wanted);

#pragma unroll 1
  for (Size first = 0; first < space.counts[contract::kTerms]; first += kDepth) {
    const int terms = min<Size>(kDepth, space.counts[contract::kTerms] - first);
    const Offsets* const steps = term_steps[first / kDepth % 2];
    locate_terms(first + kDepth);
    bool has_terms = false;
    each_in_slab<kDepth>(launch.left_along_terms, [&](int line, int term) {
      const Left left = reduction.left(row_starts[line].moved(steps[term]));
      has_terms |= Reduction::wants_terms_of(left);
      lefts[term][line] = left;
    });
    if (!__syncthreads_or(has_terms)) continue;
    each_in_slab<kDepth>(launch.right_along_terms, [&](int line, int term) {
      rights[term][line] = reduction.right(column_starts[line].moved(steps[term]));
    });
    __syncthreads();
    const auto add_term = [&](int term) {
      const Right right = rights[term][lane];
      Left own_lefts[kRows];
      bool any = false;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        own_lefts[i] = lefts[term][own_row + i];
        any |= Reduction::wants_term(totals[i], owns[i], own_lefts[i], right);
      }
      if (!any) return;
#pragma unroll
      for (int i = 0; i < kRows; ++i) reduction.add(totals[i], owns[i], own_lefts[i], right);
    };
    if (warp_has_work) {
#pragma unroll 4
      for (int term = 0; term < terms; ++term) add_term(term);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) settle(reduction.reducer, totals[i]);
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (wanted >> i & 1) reduction.store(row_starts[own_row + i].moved(in_column), totals[i]);
  }
}

template <class Body>
struct EntriesLaunch {
  Body body;
  contract::Space<kAllArrays> space;
  EntriesPlan plan;
};

// A block takes a patch of a space's columns and rows, so that even a transposing copy uses all of
// each memory sector that it touches.
template <class Body>
__global__ void __launch_bounds__(kTeamBlockThreads)
    visit_entries(const __grid_constant__ EntriesLaunch<Body> launch) {
  const auto& [body, space, plan] = launch;
  if (!contract::has_work(body)) return;
  const auto [down, across] = plan.patches_across.divide(blockIdx.x);
  const int width = 1 << plan.column_bits;
  const Size column = across * width + (threadIdx.x & (width - 1));
  const Size row =
      down * (kTeamBlockThreads >> plan.column_bits) + (threadIdx.x >> plan.column_bits);
  if (column >= plan.columns || row >= plan.rows) return;
  const auto origin = space.locate(contract::kRows, row, space.locate(contract::kColumns, column));
  const int count = plan.spread.count_for(plan.spreads_rows ? row : column);
  if (count == kEntriesInThread) {
    const auto at = [&](int i) { return launch.plan.spread.at(origin, i, kEntriesInThread); };
    using Input = decltype(body.read(origin));
    constexpr int kInFlight = kEntriesInThread / (sizeof(Input) > kVectorBytes ? 2 : 1);
#pragma unroll
    for (int first = 0; first < kEntriesInThread; first += kInFlight) {
      Input inputs[kInFlight];
      unrolled<kInFlight>([&](int i) { inputs[i] = launch.body.read(at(first + i)); });
      unrolled<kInFlight>([&](int i) { launch.body.write(at(first + i), inputs[i]); });
    }
    return;
  }
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    const auto at = plan.spread.at(origin, i, count);
    body.write(at, body.read(at));
  }
}

}  // namespace tropical::cuda
