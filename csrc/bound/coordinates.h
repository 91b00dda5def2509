// Finds two directions in a graph from its distances alone, as rows and columns are in a lattice.
#pragma once

#include <optional>

#include "bound/model.h"
#include "bound/watch.h"
#include "network/planner/arithmetic.h"

namespace tropical::bound {

struct Coordinates {
  Labels order;         // Row by row, and so that the frontier stays small.
  Vector<int> columns;  // From 0. Those of neighbours differ by at most 1.
};

// Rows and columns are signed distances from two short cuts that cross. None if the graph
// is not connected, or too dense to have several columns.
std::optional<Coordinates> coordinates_of(const Graph& graph, planner::Random& random,
                                          Watch& watch);

}  // namespace tropical::bound
