// Large sums, term by term. A block owns a square of results and takes both sides of their terms
// through shared memory, read in whichever direction they lie. A warp owns whole rows of the
// square, so that it skips as one what the rule declines.
#pragma once

#include "../../sums/rule.h"
#include "../hardware.h"

namespace tropical::cuda {

constexpr int kSquareSide = kWarpSize;
constexpr int kSquareThreads = 256;

template <class Rule>
struct TilesLaunch {
  Rule rule;
  sums::Space space;
  bool left_along_terms;
  bool right_along_terms;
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

template <class Rule>
__global__ void __launch_bounds__(kSquareThreads)
    sum_in_tiles(const __grid_constant__ TilesLaunch<Rule> launch) {
  using Left = typename Rule::Left;
  using Right = typename Rule::Right;
  using sums::Offsets;
  constexpr int kDepth = sums::kTermsBetweenSettling / (sizeof(Left) + sizeof(Right) >= 32 ? 2 : 1);
  constexpr int kRows = kSquareSide * kSquareSide / kSquareThreads;
  // A thread reads its rows as vectors.
  __shared__ alignas(kVectorBytes) Left lefts[kDepth][kSquareSide + greater(kVectorWidth<Left>, 1)];
  __shared__ Right rights[kDepth][kSquareSide + 1];
  __shared__ Offsets row_starts[kSquareSide];  // With the batch, as are those of the columns.
  __shared__ Offsets column_starts[kSquareSide];
  __shared__ Offsets term_steps[2][kDepth];  // Of this slab, and of the next.
  const Rule& rule = launch.rule;
  const sums::Space& space = launch.space;
  if (!rule.has_work()) return;

  const Size rows = space.counts[sums::kRows];
  const Size columns = space.counts[sums::kColumns];
  const auto down = static_cast<unsigned>(ceil_div(rows, kSquareSide));
  const auto across = static_cast<unsigned>(ceil_div(columns, kSquareSide));
  const int lane = threadIdx.x % kWarpSize;
  const int own_row = threadIdx.x / kWarpSize * kRows;
  const Size first_row = Size{blockIdx.x / across % down} * kSquareSide;
  const Size column = Size{blockIdx.x % across} * kSquareSide + lane;
  const Offsets in_column = space.locate(sums::kColumns, lesser(column, columns - 1));
  // Terms past the last repeat it, and are read but not added.
  const auto locate_terms = [&](Size first) {
    if (const unsigned term = threadIdx.x - kWarpSize; term < kDepth) {
      term_steps[first / kDepth % 2][term] =
          space.locate(sums::kTerms, lesser(first + term, space.counts[sums::kTerms] - 1));
    }
  };
  locate_terms(0);
  if (threadIdx.x < kWarpSize) {
    const Offsets batch = space.locate(sums::kBatches, blockIdx.x / across / down);
    row_starts[lane] = space.locate(sums::kRows, lesser(first_row + lane, rows - 1), batch);
    column_starts[lane] = batch.moved(in_column);
  }
  __syncthreads();

  typename Rule::Own owns[kRows];
  typename Rule::Sum totals[kRows];
  unsigned wanted = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const Offsets at = row_starts[own_row + i].moved(in_column);
    owns[i] = rule.own(at);
    totals[i] = Rule::empty();
    if (column < columns && first_row + own_row + i < rows && rule.wants_result(at)) {
      wanted |= 1U << i;
    }
  }
  if (!__syncthreads_or(wanted)) return;
  const bool warp_has_work = __any_sync(kWholeWarp, wanted);

#pragma unroll 1
  for (Size first = 0; first < space.counts[sums::kTerms]; first += kDepth) {
    const int terms = lesser<Size>(kDepth, space.counts[sums::kTerms] - first);
    const Offsets* const steps = term_steps[first / kDepth % 2];
    locate_terms(first + kDepth);
    bool has_terms = false;
    each_in_slab<kDepth>(launch.left_along_terms, [&](int line, int term) {
      const Left left = rule.left(row_starts[line].moved(steps[term]));
      has_terms |= Rule::wants_terms_of(left);
      lefts[term][line] = left;
    });
    if (!__syncthreads_or(has_terms)) continue;
    each_in_slab<kDepth>(launch.right_along_terms, [&](int line, int term) {
      rights[term][line] = rule.right(column_starts[line].moved(steps[term]));
    });
    __syncthreads();
    const auto add_term = [&](int term) {
      const Right right = rights[term][lane];
      Left own_lefts[kRows];
      bool any = false;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        own_lefts[i] = lefts[term][own_row + i];
        any |= Rule::wants_term(totals[i], owns[i], own_lefts[i], right);
      }
      if (!any) return;
#pragma unroll
      for (int i = 0; i < kRows; ++i) Rule::add(totals[i], owns[i], own_lefts[i], right);
    };
    if (warp_has_work) {
#pragma unroll 4
      for (int term = 0; term < terms; ++term) add_term(term);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) rule.settle(totals[i]);
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (wanted >> i & 1) rule.store(row_starts[own_row + i].moved(in_column), totals[i]);
  }
}

}  // namespace tropical::cuda
