// Exact answers for models too wide to contract: reductions, then a bound and sweeps for each part.
#pragma once

#include "bound/part_search.h"

namespace tropical::bound {

enum class Outcome : unsigned char { kProved, kStopped, kOutOfMemory };

struct Findings {
  Outcome outcome;
  Score best;
  Score bound;
  // The best first. Unless it is proved there is at most one, and there are no levels.
  Vector<Assignment> assignments;
  Vector<Level> levels;
};

// Takes the best value so far, and the bound.
using Report = std::function<void(Score, Score)>;

// With a goal of one level it also lists all its assignments, if there are at most `most_listed`.
Findings search(GivenModel model, const Goal& goal, Size most_listed, const Options& options,
                const Machine& machine, Watch& watch, const Report& report);

}  // namespace tropical::bound
