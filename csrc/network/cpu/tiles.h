// What the host tells the kernels of fused steps, their gradients and small jobs.
#pragma once

#include "network/fused_steps.h"
#include "network/small_jobs.h"
#include "network/tile_gradients.h"
#include "platform/cpu/isa.h"

namespace tropical::cpu {

constexpr int kColumnsOfTile = 64;

struct Tiles {
  const network::FusedSteps& fused;
  network::TileTables tables;

  TT_INLINE Size across() const { return ceil_div(fused.column_count, kColumnsOfTile); }
};

// A thread's scratch memory and the tables, for fused steps with so many rows.
constexpr Size most_tile_bytes(Size rows, Size entry_bytes) {
  using network::FusedSteps;
  constexpr Size kTableBytes =  // Of TileTables, for each row.
      sizeof(Size) + 2 * sizeof(short) +
      FusedSteps::kMostSteps * sizeof(network::TileTables::Group);
  const Size lines = min<Size>(rows, FusedSteps::kMostLines);
  const Size factors = min<Size>(lines * FusedSteps::kMostTerms, FusedSteps::kMostFactors) + lines;
  return rows == 0 ? 0
                   : rows * (kColumnsOfTile * entry_bytes + kTableBytes) +
                         factors * max<Size>(entry_bytes, 4) + 64;
}

// The scratch memory holds a tile, and then the staged lines of one step.
using TileKernel = void(const Tiles& tiles, char* scratch, Size tile);

// Computes the results from `first` up to `end`.
using SmallKernel = void(const network::SmallJobs& all, const network::SmallJob& job, int first,
                         int end);

// Takes the units from `first` up to `end`, and writes their sums for one block of the small input.
using GradientKernel = void(const network::TileGradients& job, Size kept, Size first, Size end,
                            double* partials);

template <Isa>
GradientKernel* gradient_kernel(Dtype dtype);

template <Isa>
TileKernel* tile_kernel(const network::ChosenReducer& reducer, bool with_indices);

template <Isa>
SmallKernel* small_log_kernel(Dtype dtype);

}  // namespace tropical::cpu
