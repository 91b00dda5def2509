// Plain gradients without a whole trellis, whose fresh pages can take longer than its sums.
//
// The forward algorithm keeps only the alphas of every so many steps. From each such checkpoint the
// backward pass finds the trellis of one window of time again. The transitions are a band that is
// constant in time.
#pragma once

#include "chain/run.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {

struct Checkpoints {
  Size interval;
  double* alphas;  // Those of steps 0, interval, ..., laid out by Sequences::row.
};

// The task needs no values and no trellis.
void run(chain::Partition task, const Checkpoints& checkpoints, const Host& host);

// The task needs no adjoints, and its sequences have their scores. If it has `of_arcs`, so many
// zeros, the transitions are contiguous. The seeds are overwritten.
void run(chain::GradientResults task, Size arcs, double* seeds, const Checkpoints& checkpoints,
         const Host& host);

}  // namespace tropical::cpu
