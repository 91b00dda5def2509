// Work on single entries.
#pragma once

#include "../teams.h"
#include "spread.h"

namespace tropical::cuda {

constexpr int kEntryThreads = kTeamBlockThreads;

// A block takes a patch of a space's columns and rows. If one array runs along the columns and
// another along the rows, it thus uses all of each sector that it touches in either.
template <class Body>
struct EntriesLaunch {
  Body body;
  sums::Space space;
  EntriesPlan plan;
};

template <class Body>
__global__ void __launch_bounds__(kEntryThreads)
    visit_entries(const __grid_constant__ EntriesLaunch<Body> launch) {
  const auto& [body, space, plan] = launch;
  const auto [down, across] = plan.patches_across.divide(blockIdx.x);
  const int width = 1 << plan.column_bits;
  const Size column = across * width + (threadIdx.x & (width - 1));
  const Size row = down * (kEntryThreads >> plan.column_bits) + (threadIdx.x >> plan.column_bits);
  if (column >= plan.columns || row >= plan.rows) return;
  const sums::Offsets origin = space.locate(sums::kRows, row, space.locate(sums::kColumns, column));
  const int count = plan.spread.count_for(plan.spreads_rows ? row : column);
  decltype(body.read(origin)) inputs[Spread::kPlaces];
#pragma unroll
  for (int i = 0; i < Spread::kPlaces; ++i) inputs[i] = body.read(plan.spread.at(origin, i, count));
#pragma unroll
  for (int i = 0; i < Spread::kPlaces; ++i) {
    if (i < count) body.write(plan.spread.at(origin, i, count), inputs[i]);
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
