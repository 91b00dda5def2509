// How the direct kernel shares the outputs among threads, and what the host tells it of a launch.
#pragma once

#include "core/index_space.h"
#include "matmul/cuda/pass.h"
#include "platform/cuda/device.h"

namespace tropical::cuda {

// A patch has this many outputs along its long side.
constexpr int kPatchSide = 4;

enum class Patch : unsigned char {
  kStrip,   // Four lines of one operand, with one of the other.
  kSquare,  // Four rows, with four columns.
  kStack,   // The same output of four batches: reuses nothing, but writes whole small matrices.
};

enum class Axis : unsigned char { kBatches, kRows, kColumns };

// The order in which threads are numbered, from the fastest digit to the slowest.
enum class Order : unsigned char {
  kByRows,     // Columns, rows, batches.
  kByColumns,  // A run of columns, rows, columns, batches: reads a wide `b` once.
  kByBatches,  // A run of batches, columns, rows, batches: for batches that are adjacent in memory.
};

// Along an axis with n teams, team t takes the places t, t + n, t + 2n and so on. That leaves
// neighbouring outputs to neighbouring threads.
struct DirectPlan {
  Patch patch;
  Axis long_side;
  // A team takes several patches in turn, which amortizes the cost of finding its place.
  Axis round_axis;
  int rounds;
  Size batch_teams;
  Size row_teams;
  Size column_teams;
  Order order;
  int run_bits;
  Teams teams;

  // How many places of an axis a patch covers.
  TT_INLINE int side(Axis axis) const {
    return axis == long_side || (patch == Patch::kSquare && axis == Axis::kColumns) ? kPatchSide
                                                                                    : 1;
  }

  // Includes the idle teams that pad a run.
  TT_INLINE Size all_teams() const {
    const Size run = Size{1} << run_bits;
    return round_up(batch_teams, order == Order::kByBatches ? run : 1) * row_teams *
           round_up(column_teams, order == Order::kByColumns ? run : 1);
  }
};

// How many places of an axis each team has.
struct Share {
  int fewest;
  Size teams_with_more;

  TT_INLINE int of(Size team) const { return fewest + (team < teams_with_more ? 1 : 0); }
};

// The offsets from one of a team's outputs to another. The operand `x` is b if the long side is the
// columns, and else a.
struct Step {
  Size x;
  Size y;
  Size addend;
  Size output;
};

// Counts of outputs: along a patch's long side, across a square, and on the remaining axis.
struct Places {
  int along;
  int across;
  int beyond;
};

TT_INLINE Places arrange(Axis long_side, int batches, int rows, int columns) {
  if (long_side == Axis::kRows) return {rows, columns, batches};
  return long_side == Axis::kColumns ? Places{columns, rows, batches}
                                     : Places{batches, columns, rows};
}

struct DirectLaunch {
  Pass pass;
  DirectPlan plan;
  Divisor inner;  // The radices of the two digits that follow the run.
  Divisor outer;
  Share batches;
  Share rows;
  Share columns;
  Step along;   // To the next output on the long side.
  Step across;  // To the next column of a square.
  Step round;   // To the next patch.
  Places in_round;
  Size x_k_step;  // To a member's next term.
  Size y_k_step;
};

}  // namespace tropical::cuda
