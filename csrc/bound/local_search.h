// Quick ways to a good assignment. A better one raises the floor of the sweeps, and is all that a
// model which defeats the bound can be given.
#pragma once

#include "bound/losses.h"
#include "bound/watch.h"
#include "network/planner/arithmetic.h"

namespace tropical::bound {

// Each variable in turn takes the state that is best for the tables that it completes.
template <class AnyTable>
Assignment greedy_assignment(const SumOf<AnyTable>& model, Watch& watch);

// Simulated annealing with heat-bath moves, for about that much work. The result may be infeasible.
Assignment annealed_assignment(const Model& model, Assignment start, const Losses& losses,
                               double work, planner::Random& random, Watch& watch);

}  // namespace tropical::bound
