// Work on single entries.
#pragma once

#include "../../sums/space.h"

namespace tropical::cuda {

constexpr int kEntryThreads = 256;

// A block takes a patch of a space's columns and rows. If one array runs along the columns and
// another along the rows, it thus uses all of each sector that it touches in either.
template <class Body>
struct EntriesLaunch {
  Body body;
  sums::Space space;
  int column_bits;  // Of a patch's width.
  Divisor patches_across;
};

constexpr int kEntriesInThread = 4;

template <class Body>
__global__ void __launch_bounds__(kEntryThreads)
    visit_entries(const __grid_constant__ EntriesLaunch<Body> launch) {
  const sums::Space& space = launch.space;
  const auto [down, across] = launch.patches_across.divide(blockIdx.x);
  const int width = 1 << launch.column_bits;
  const int rows_at_once = kEntryThreads >> launch.column_bits;
  const Size column = across * width + (threadIdx.x & (width - 1));
  if (column >= space.counts[sums::kColumns]) return;
  const sums::Offsets origin = space.locate(sums::kColumns, column);
  Size row = down * rows_at_once * kEntriesInThread + (threadIdx.x >> launch.column_bits);
#pragma unroll 1
  for (int i = 0; i < kEntriesInThread && row < space.counts[sums::kRows];
       ++i, row += rows_at_once) {
    launch.body(space.locate(sums::kRows, row, origin));
  }
}

template <class Body>
struct NumbersLaunch {
  Body body;
  Size count;
};

template <class Body>
__global__ void visit_numbers(const __grid_constant__ NumbersLaunch<Body> launch) {
  const Size number = Size{blockIdx.x} * kEntryThreads + threadIdx.x;
  if (number < launch.count) launch.body(number);
}

}  // namespace tropical::cuda
