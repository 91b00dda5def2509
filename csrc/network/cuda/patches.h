// What the host tells the kernel of narrow steps.
#pragma once

#include "network/narrow_step.h"

namespace tropical::cuda {

constexpr int kPatchBits = 4;
constexpr int kPatchOutputs = 1 << kPatchBits;
constexpr int kMostColumns = 4;

using StepOffsets = Offsets<kOutput + 1>;

// How the threads of a large step share its outputs.
struct Patches {
  // A patch is a grid of rows in `a` and this many columns in `b`, with its rows innermost. Where
  // there is no such grid this is 0, and each output has its own entries.
  int columns;
  StepOffsets offsets[kPatchOutputs];  // Patches overlap where a size is odd.
  int threads;
  IndexSpace<kOutput + 1, 31, BasicDivisor<int>> starts;  // Of each thread's patch.
};

}  // namespace tropical::cuda
